#include "io/onnx/import/roles.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <sstream>

#include "core/error.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

constexpr int64_t kMaxFollowed = 4'000'000;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

struct Use {
  const OnnxNode* node;
  size_t input;
  bool is_transposed = false;

  bool is(std::initializer_list<std::string_view> types) const {
    return is_among(node->type, types);
  }
  bool is_norm() const { return node->type.ends_with("Normalization") && input > 0; }
  bool is_statistic() const { return is({"BatchNormalization"}) && input >= 3; }
  bool is_layer() const { return is({"Conv", "ConvTranspose", "Gemm", "MatMul"}); }
  bool is_setting() const {
    const Operator& row = *find_operator(node->type);
    return row.gradient == kNoGradient || std::ranges::count(row.settings, input) > 0;
  }
  bool flag(std::string_view name) const {
    const auto found = node->attributes.find(name);
    const auto* number =
        found != node->attributes.end() ? std::get_if<int64_t>(&found->second) : nullptr;
    return number != nullptr && *number != 0;
  }
};

class Analysis {
 public:
  explicit Analysis(const OnnxGraph& graph) {
    for (const OnnxNode& node : graph.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i)
        readers_[node.inputs[i]].push_back({&node, i});
      for (const std::string& name : node.captures)
        readers_[name].push_back({&node, node.inputs.size()});
      for (const std::string& name : node.outputs) makers_[name] = &node;
    }
    for (const Stored& stored : graph.initializers) {
      if (const auto* data = std::get_if<Tensor>(&stored.content))
        shapes_[stored.name] = data->shape();
    }
  }

  /// All the nodes that compute with a value, behind those that only rearrange it, nearest first.
  std::vector<Use> uses_of(const std::string& name) {
    std::vector<Use> open = readers_of(name);
    std::set<const OnnxNode*> passed;
    std::vector<Use> uses;
    for (size_t i = 0; i < open.size(); ++i) {
      if (++followed_ > kMaxFollowed) {
        throw InputError(fmt::format(
            "the initialisers have over {} uses, counting those behind reshapes and joins",
            kMaxFollowed));
      }
      const Use use = open[i];
      const bool passes =
          use.is({"Concat"}) ||
          (use.input == 0 && use.is({"Identity", "Cast", "CastLike", "Transpose", "Reshape",
                                     "Unsqueeze", "Squeeze", "Slice", "Expand"}));
      if (!passes) uses.push_back(use);
      if (!passes || !passed.insert(use.node).second) continue;
      for (Use next : readers_of(use.node->outputs[0])) {
        next.is_transposed = use.is_transposed != use.is({"Transpose"});
        open.push_back(next);
      }
    }
    return uses;
  }

  /// The use of the weight that goes with a layer's bias, if this is one.
  std::optional<Use> weight_beside(const Use& bias) const {
    if (bias.is_layer() && bias.input == 2) return Use{bias.node, 1};
    if (!bias.is({"Add"}) || bias.node->inputs.size() != 2) return std::nullopt;
    const OnnxNode* product = maker_of(bias.node->inputs[1 - bias.input]);
    return product != nullptr && product->type == "MatMul" && product->inputs.size() == 2
               ? std::optional(Use{product, 1})
               : std::nullopt;
  }

  /// How many inputs each output of a layer sums, or 0 if that is not plain.
  int64_t fan_in(Use weight) const {
    std::string name = weight.node->inputs[weight.input];
    weight.is_transposed = false;
    if (const OnnxNode* maker = maker_of(name); maker != nullptr && !maker->inputs.empty()) {
      weight.is_transposed = maker->type == "Transpose";
      name = maker->inputs[0];
    }
    const auto shape = shapes_.find(name);
    if (shape == shapes_.end() || shape->second.size() < 2) return 0;
    const Shape& sizes = shape->second;
    if (weight.is({"Conv", "ConvTranspose"}))
      return element_count({sizes.begin() + 1, sizes.end()});
    return lies_outputs_first(weight) ? sizes.back() : sizes[sizes.size() - 2];
  }

  static bool lies_outputs_first(const Use& weight) {
    const bool is_flipped =
        weight.is_transposed != weight.flag(weight.input == 0 ? "transA" : "transB");
    return (weight.input == 0) != is_flipped;
  }

 private:
  std::vector<Use> readers_of(const std::string& name) const {
    const auto found = readers_.find(name);
    return found != readers_.end() && !name.empty() ? found->second : std::vector<Use>();
  }
  const OnnxNode* maker_of(const std::string& name) const {
    const auto found = makers_.find(name);
    return found != makers_.end() ? found->second : nullptr;
  }

  std::map<std::string, std::vector<Use>> readers_;
  std::map<std::string, const OnnxNode*> makers_;
  std::map<std::string, Shape> shapes_;
  int64_t followed_ = 0;
};

bool is_mask(const Tensor& data) {
  const double largest = data.dtype() == DType::float16 ? 65504 : 3.38e38;
  return min(data).item().real() <= -largest || std::isinf(max(data).item().real());
}

bool is_zeros_and_ones(const Tensor& data) {
  return data.rank() > 1 && min(data).item().real() == 0 && max(data).item().real() == 1 &&
         std::ranges::all_of(data.values(), [](double x) { return x == 0 || x == 1; });
}

bool is_in_layer(const std::vector<Use>& uses, const Analysis& analysis) {
  return std::ranges::any_of(uses, [&](const Use& use) {
    return use.is_layer() || use.is_norm() || use.is({"PRelu", "RNN", "GRU", "LSTM"}) ||
           analysis.weight_beside(use);
  });
}

Role::Kind kind_of(const Stored& stored, const std::vector<Use>& uses, const Analysis& analysis) {
  const Tensor& data = stored.tensor();
  if (std::ranges::all_of(uses, &Use::is_statistic)) return Role::Kind::statistic;
  if (std::ranges::any_of(uses, &Use::is_statistic)) {
    throw InputError(fmt::format(
        "'{}' is both a running statistic and something else; export with optimize=False",
        stored.name));
  }
  if (data.count() == 0 || std::ranges::all_of(uses, &Use::is_setting)) return Role::Kind::setting;
  if (is_mask(data)) return Role::Kind::mask;
  const bool is_layers = is_in_layer(uses, analysis);
  if (!is_layers && is_zeros_and_ones(data)) return Role::Kind::mask;
  // A layer with one output has a bias of one element.
  const bool is_weight = data.count() > 1 || (data.rank() > 0 && is_layers);
  return is_weight ? Role::Kind::weight : Role::Kind::scalar;
}

/// The exporter's word on a tensor counts for more than its looks.
Role::Kind corrected(Role::Kind kind, Origin origin, const std::vector<Use>& uses) {
  // A number that several nodes read may be a parameter and a constant that were stored once.
  if (origin == Origin::parameter)
    return kind == Role::Kind::scalar && uses.size() == 1 ? Role::Kind::weight : kind;
  // The exporter's notes lose track of the weights that it fuses.
  const auto multiplies = [](const Use& use) {
    return use.is_layer() || use.is({"RNN", "GRU", "LSTM"});
  };
  if (origin == Origin::folded && std::ranges::any_of(uses, multiplies)) return kind;
  return kind == Role::Kind::weight ? Role::Kind::setting : kind;
}

Initializer constant(double value) {
  return [value](const TensorType& type) { return full(type, value); };
}

Initializer within_root_of(int64_t count) {
  const double bound = count > 0 ? 1 / std::sqrt(static_cast<double>(count)) : 0;
  return [bound](const TensorType& type) { return uniform(type, -bound, bound); };
}

Initializer fresh_value(const Use& use, const Shape& shape, const Analysis& analysis) {
  if (use.is_norm()) return constant(use.input == 1 || use.input == 4 ? 1 : 0);
  if (const std::optional<Use> weight = analysis.weight_beside(use))
    return within_root_of(analysis.fan_in(*weight));
  if (use.is_layer() && analysis.fan_in(use) > 0) return within_root_of(analysis.fan_in(use));
  if (use.is({"RNN", "GRU", "LSTM"})) {
    const auto units = use.node->attributes.find("hidden_size");
    const auto* count =
        units != use.node->attributes.end() ? std::get_if<int64_t>(&units->second) : nullptr;
    if (count != nullptr) return within_root_of(*count);
  }
  if (use.is({"Gather"})) return [](const TensorType& type) { return normal(type); };
  if (use.is({"PRelu"})) return constant(0.25);
  if (use.is({"Mul", "Div"})) return constant(1);
  return within_root_of(shape.size() > 1 ? shape.back() : 0);
}

/// "layer1.0.conv" for the node "/layer1/layer1.0/conv/Conv".
std::string module_of(const OnnxNode& node) {
  if (!node.name.starts_with('/')) return "";
  std::istringstream steps(node.name.substr(1, node.name.rfind('/')));
  std::string path;
  std::string outer;
  for (std::string step; std::getline(steps, step, '/'); outer = step) {
    path += step.starts_with(outer + ".") ? step.substr(outer.size())
                                          : (path.empty() ? "" : ".") + step;
  }
  return path;
}

bool is_computed_by_exporter(const std::string& name) {
  return name.starts_with("onnx::") || name.starts_with("val_");
}

/// Whether all its elements are equal, as biases and the scales of norms start.
bool is_untrained(const Tensor& data) {
  return data.count() > 1 && min(data).item() == max(data).item();
}

}  // namespace

std::vector<Role> roles_of(const OnnxModel& model) {
  const OnnxGraph& graph = model.graph;
  const std::map<std::string, Origin> origins = provenance_of(model).origins;
  Analysis analysis(graph);
  std::set<std::string> names;
  for (const Stored& stored : graph.initializers) names.insert(stored.name);
  std::vector<Role> roles;
  for (size_t i = 0; i < graph.initializers.size(); ++i) {
    const Stored& stored = graph.initializers[i];
    const std::vector<Use> uses = analysis.uses_of(stored.name);
    if (uses.empty() || !is_floating(stored.tensor().dtype())) continue;
    const Use& use = uses[0];
    const Shape& shape = stored.tensor().shape();
    Role& role = roles.emplace_back(Role{i, stored.name, kind_of(stored, uses, analysis)});
    if (const auto origin = origins.find(stored.name); origin != origins.end()) {
      role.kind = corrected(role.kind, origin->second, uses);
    } else {
      role.may_be_buffer = role.kind == Role::Kind::weight && !is_in_layer(uses, analysis) &&
                           !stored.name.ends_with("weight") && !stored.name.ends_with("bias");
    }
    role.fresh = fresh_value(use, shape, analysis);
    const bool is_factor = use.is_layer() && use.input < 2;
    if (is_factor && use.is({"Conv", "ConvTranspose"}) && shape.size() > 2)
      role.matrix = Role::Matrix::outputs_first;
    if (is_factor && use.is({"Gemm", "MatMul"}) && shape.size() == 2) {
      role.matrix = Analysis::lies_outputs_first(use) ? Role::Matrix::outputs_first
                                                      : Role::Matrix::inputs_first;
    }
    if (const std::string path = module_of(*use.node);
        stored.name.starts_with("onnx::") && use.is_layer() && !path.empty()) {
      const std::string name = path + (is_factor ? ".weight" : ".bias");
      if (names.insert(name).second) role.name = name;
    }
  }
  return roles;
}

Names signs_of_folding(const OnnxGraph& graph) {
  Analysis analysis(graph);
  Names norms;
  Names computed;
  Names merged;
  for (const Stored& stored : graph.initializers) {
    const std::vector<Use> uses = analysis.uses_of(stored.name);
    if (uses.empty() || !is_floating(stored.tensor().dtype())) continue;
    const OnnxNode& node = *uses[0].node;
    const bool is_computed = is_computed_by_exporter(stored.name);
    if (uses[0].is({"Conv", "ConvTranspose"}) && uses[0].input == 1) {
      // The newer exporter gives the convolution the name of the batch norm's result.
      if (is_computed || node.outputs[0].starts_with("getitem")) norms.push_back(node.label());
    } else if (is_computed && uses[0].is({"MatMul", "Gemm", "RNN", "GRU", "LSTM"}) &&
               uses[0].input == 1) {
      computed.push_back(stored.name);
    } else if (uses.size() > 1 && node.name.starts_with("node_") && is_untrained(stored.tensor()) &&
               kind_of(stored, uses, analysis) == Role::Kind::weight) {
      merged.push_back(stored.name);
    }
  }
  Names warnings;
  const auto warn = [&](const Names& found, fmt::format_string<size_t, const std::string&> what) {
    if (found.empty()) return;
    warnings.push_back(fmt::format(what, found.size(), found[0]) +
                       "; export with optimize=False, or do_constant_folding=False");
  };
  warn(norms,
       "the exporter has folded batch norm into {} convolutions, such as '{}', so they train "
       "without it");
  warn(computed,
       "the exporter has folded {} weights into constants, such as '{}', so any that were tied "
       "train apart");
  warn(merged,
       "the exporter may have folded equal weights into one: {} serve several layers, such as "
       "'{}', and train as tied");
  return warnings;
}

}  // namespace tutti::onnx_import
