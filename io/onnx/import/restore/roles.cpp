#include "io/onnx/import/restore/roles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <regex>
#include <set>

#include "core/base/error.h"
#include "core/ops/ops.h"

namespace tutti::onnx_import {
namespace {

bool is_additive_mask(const LazyTensor& data) {
  const double largest = data.dtype() == DType::float16 ? 65504 : 3.38e38;
  const auto [least, most] = bounds_of(data);
  return least <= -largest || std::isinf(most);
}

Role::Kind kind_by_looks(const Stored& stored, const Uses& uses, const UseIndex& index) {
  const LazyTensor& data = stored.data();
  if (std::ranges::all_of(uses, &Use::is_statistic)) return Role::Kind::statistic;
  if (std::ranges::any_of(uses, &Use::is_statistic)) {
    throw InputError(fmt::format(
        "'{}' is both a running statistic and something else; export with optimize=False",
        stored.name));
  }
  if (data.count() == 0 || std::ranges::all_of(uses, &Use::is_setting)) return Role::Kind::setting;
  if (is_additive_mask(data)) return Role::Kind::mask;
  const bool is_layers = index.is_in_layer(uses);
  if (!is_layers && is_zeros_and_ones(data)) return Role::Kind::mask;
  // A layer with one output has a bias of one element.
  const bool is_weight = data.count() > 1 || (data.rank() > 0 && is_layers);
  return is_weight ? Role::Kind::weight : Role::Kind::scalar;
}

/// Corrects a kind by a note on the initialiser, which may stand for several merged tensors.
Role::Kind kind_by_note(Role::Kind kind, Origin origin, const Uses& uses) {
  // A number that several nodes read may be a parameter and a constant that were stored once.
  if (origin == Origin::parameter)
    return kind == Role::Kind::scalar && uses.size() == 1 ? Role::Kind::weight : kind;
  // The exporter's notes lose track of the weights that it fuses.
  const auto multiplies = [](const Use& use) { return use.is_layer() || use.is_recurrent(); };
  if (origin == Origin::folded && std::ranges::any_of(uses, multiplies)) return kind;
  return kind == Role::Kind::weight ? Role::Kind::setting : kind;
}

/// What the exporter recorded counts for more than a tensor's name, and that for more than its
/// looks.
void apply_finding(Role& role, const Stored& stored, const Uses& uses, const UseIndex& index,
                   const Restoration& restoration) {
  const LazyTensor& data = stored.data();
  const auto recorded = restoration.findings.find(stored.name);
  const bool is_recorded = recorded != restoration.findings.end();
  if (role.kind == Role::Kind::statistic || data.count() == 0) return;
  const bool looks_like_mask = role.kind == Role::Kind::mask;
  if (looks_like_mask &&
      (is_additive_mask(data) || (!is_recorded && is_plain_mask(stored, restoration.exporter))))
    return;
  Finding finding =
      is_recorded ? recorded->second : infer_finding(stored, uses, index, restoration.exporter);
  // An identity or an adjacency matrix may be where a parameter starts, or may be frozen.
  if (looks_like_mask && !is_recorded && finding == Finding::parameter)
    finding = Finding::undecided;
  if (finding != Finding::constant && !std::ranges::all_of(uses, &Use::is_inert)) {
    role.kind = Role::Kind::weight;
    role.may_be_buffer = finding == Finding::undecided;
  } else if (role.kind == Role::Kind::weight) {
    role.kind = Role::Kind::setting;
  }
}

WeightLayout layout_of(const Use& use, const Shape& shape) {
  if (!use.is_layer() || use.input > 1) return WeightLayout::none;
  if (use.is({"Conv", "ConvTranspose"}))
    return shape.size() > 2 ? WeightLayout::outputs_first : WeightLayout::none;
  if (shape.size() != 2) return WeightLayout::none;
  return use.lies_outputs_first() ? WeightLayout::outputs_first : WeightLayout::inputs_first;
}

Initializer constant(double value) {
  return [value](const TensorType& type) { return full(type, value); };
}

Initializer within_root_of(int64_t count) {
  const double bound = count > 0 ? 1 / std::sqrt(static_cast<double>(count)) : 0;
  return [bound](const TensorType& type) { return uniform(type, -bound, bound); };
}

Initializer fresh_value(const Use& use, const Shape& shape, const UseIndex& index) {
  if (use.is_norm()) return constant(use.input == 1 || use.input == 4 ? 1 : 0);
  if (const std::optional<Use> weight = index.weight_beside(use))
    return within_root_of(index.fan_in(*weight));
  if (use.is_layer() && index.fan_in(use) > 0) return within_root_of(index.fan_in(use));
  if (const int64_t units = use.node->attribute("hidden_size", int64_t{0}); units > 0)
    return within_root_of(units);
  if (use.is({"Gather"})) return [](const TensorType& type) { return normal(type); };
  if (use.is({"PRelu"})) return constant(0.25);
  if (use.is({"Mul", "Div"})) return constant(1);
  return within_root_of(shape.size() > 1 ? shape.back() : 0);
}

/// The path of the Keras layer that a node belongs to, with its last slash. tf2onnx's own nodes
/// have none, and go by their other weights, or else by what reads them.
std::string keras_layer_of(const OnnxNode* node, const UseIndex& index) {
  while (node->name.find('/') == std::string::npos) {
    for (const std::string& weight : node->inputs) {
      if (index.maker_of(weight) == nullptr && weight.find('/') != std::string::npos)
        return weight.substr(0, weight.rfind('/') + 1);
    }
    const auto is_read = [&](const std::string& name) { return !index.readers_of(name).empty(); };
    const auto result = std::ranges::find_if(node->outputs, is_read);
    if (result == node->outputs.end()) return {};
    node = index.readers_of(*result)[0].node;
  }
  return node->name.substr(0, node->name.rfind('/') + 1);
}

/// Whether tf2onnx has only numbered it, and no message or key of the restoration goes by that.
bool may_take_layers_name(const Role& role, const Restoration& restoration) {
  static const std::regex numbered(R"(^(const_fold_opt|[WRB]\d*)__\d+)");
  const auto names_it = [&](const Obstacle& obstacle) {
    return obstacle.value == role.name || std::ranges::count(obstacle.tensors, role.name) > 0;
  };
  return restoration.exporter == Exporter::tensorflow && role.kind == Role::Kind::weight &&
         !role.may_be_buffer && std::regex_search(role.name, numbered) &&
         std::ranges::count(restoration.frozen, role.name) == 0 &&
         !restoration.zero_rows.contains(role.name) &&
         std::ranges::none_of(restoration.obstacles, names_it);
}

}  // namespace

std::vector<Role> roles_of(const OnnxModel& model, const Restoration* restoration) {
  const OnnxGraph& graph = model.graph;
  const std::map<std::string, Origin> origins = provenance_of(model).origins;
  UseIndex index(graph);
  std::set<std::string> names;
  for (const Stored& stored : graph.initializers) names.insert(stored.name);
  std::vector<Role> roles;
  for (size_t i = 0; i < graph.initializers.size(); ++i) {
    const Stored& stored = graph.initializers[i];
    const Uses uses = index.uses_of(stored.name);
    if (uses.empty() || !is_floating(stored.data().dtype())) continue;
    const Use& use = uses[0];
    const Shape& shape = stored.data().shape();
    Role& role = roles.emplace_back(Role{.initializer = i,
                                         .name = stored.name,
                                         .kind = kind_by_looks(stored, uses, index),
                                         .layout = layout_of(use, shape),
                                         .fresh = fresh_value(use, shape, index)});
    // A stored run of a verbatim file has no adapter for a weight that is split.
    if (restoration == nullptr && index.readers_of(stored.name)[0].is({"Split"}))
      role.layout = WeightLayout::none;
    if (restoration != nullptr) {
      apply_finding(role, stored, uses, index, *restoration);
    } else if (const auto origin = origins.find(stored.name); origin != origins.end()) {
      role.kind = kind_by_note(role.kind, origin->second, uses);
    }
    if (restoration != nullptr && may_take_layers_name(role, *restoration))
      role.name = keras_layer_of(use.node, index) + role.name;
    const std::string module = module_of(*use.node);
    if (!stored.name.starts_with("onnx::") || module.empty()) continue;
    // A restored matmul that is still anonymous is no Linear's, and must not pass for one.
    const bool is_own = use.is_layer() && (restoration == nullptr || !use.is({"MatMul", "Gemm"}));
    if (!is_own && restoration == nullptr) continue;
    const std::string leaf = !is_own ? stored.name : use.input < 2 ? "weight" : "bias";
    if (names.insert(module + "." + leaf).second) role.name = module + "." + leaf;
  }
  return roles;
}

}  // namespace tutti::onnx_import
