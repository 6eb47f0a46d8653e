#include "io/onnx/import/uses.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/base/error.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

constexpr int64_t kMaxFollowed = 4'000'000;

bool holds_everywhere(const Tensor& condition) {
  return condition.count() == 0 || min(cast(condition, DType::uint8)).item().integer() != 0;
}

}  // namespace

bool Use::is_inert() const { return find_operator(node->type)->gradient == kNoGradient; }

bool Use::is_setting() const {
  return is_inert() || std::ranges::count(find_operator(node->type)->settings, input) > 0;
}

bool Use::lies_outputs_first() const {
  const bool is_flagged = node->attribute(input == 0 ? "transA" : "transB", int64_t{0}) != 0;
  return (input == 0) != (is_transposed != is_flagged);
}

UseIndex::UseIndex(const OnnxGraph& graph) {
  for (const OnnxNode& node : graph.nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) readers_[node.inputs[i]].push_back({&node, i});
    for (const std::string& name : node.captures)
      readers_[name].push_back({&node, node.inputs.size()});
    for (const std::string& name : node.outputs) makers_[name] = &node;
  }
  readers_.erase("");
  makers_.erase("");
  for (const Stored& stored : graph.initializers) {
    if (const auto* data = std::get_if<LazyTensor>(&stored.content))
      shapes_[stored.name] = data->shape();
  }
}

const Uses& UseIndex::readers_of(const std::string& name) const {
  static const Uses none;
  const auto found = readers_.find(name);
  return found != readers_.end() ? found->second : none;
}

const OnnxNode* UseIndex::maker_of(const std::string& name) const {
  const auto found = makers_.find(name);
  return found != makers_.end() ? found->second : nullptr;
}

Uses UseIndex::uses_of(const std::string& name) {
  Uses open = readers_of(name);
  std::set<const OnnxNode*> passed;
  Uses uses;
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
                                   "Unsqueeze", "Squeeze", "Slice", "Split", "Expand"}));
    if (!passes) uses.push_back(use);
    if (!passes || !passed.insert(use.node).second) continue;
    for (const std::string& result : use.node->outputs) {
      for (Use next : readers_of(result)) {
        next.is_transposed = use.is_transposed != use.is({"Transpose"});
        open.push_back(next);
      }
    }
  }
  return uses;
}

std::optional<Use> UseIndex::weight_beside(const Use& bias) const {
  if (bias.is_layer() && bias.input == 2) return Use{bias.node, 1};
  if (!bias.is({"Add"}) || bias.node->inputs.size() != 2 || bias.input > 1) return std::nullopt;
  const OnnxNode* product = maker_of(bias.node->inputs[1 - bias.input]);
  return product != nullptr && product->type == "MatMul" && product->inputs.size() == 2
             ? std::optional(Use{product, 1})
             : std::nullopt;
}

bool UseIndex::is_in_layer(const Uses& uses) const {
  return std::ranges::any_of(uses, [&](const Use& use) {
    return use.is_layer() || use.is_norm() || use.is_recurrent() || use.is({"PRelu"}) ||
           weight_beside(use);
  });
}

int64_t UseIndex::fan_in(Use weight) const {
  std::string name = weight.node->inputs[weight.input];
  weight.is_transposed = false;
  if (const OnnxNode* maker = maker_of(name); maker != nullptr && !maker->inputs.empty()) {
    weight.is_transposed = maker->type == "Transpose";
    name = maker->inputs[0];
  }
  const auto shape = shapes_.find(name);
  if (shape == shapes_.end() || shape->second.size() < 2) return 0;
  const Shape& sizes = shape->second;
  if (weight.is({"Conv", "ConvTranspose"})) return element_count({sizes.begin() + 1, sizes.end()});
  return weight.lies_outputs_first() ? sizes.back() : sizes[sizes.size() - 2];
}

std::pair<double, double> bounds_of(const LazyTensor& data) {
  std::vector<double> ends;
  data.for_each_chunk([&](int64_t /*first*/, const Tensor& chunk) {
    ends.insert(ends.end(), {min(chunk).item().real(), max(chunk).item().real()});
  });
  const Tensor all = Tensor::from({std::ssize(ends)}, ends);
  return {min(all).item().real(), max(all).item().real()};
}

LazyTensor transpose_of(const LazyTensor& data) {
  if (data.is_in_memory()) return transpose(data.load());
  return LazyTensor::computed({data.dtype(), {data.shape()[1], data.shape()[0]}},
                              [data] { return transpose(data.load()); });
}

// Most tensors show in their first elements that they are not what these look for, which saves a
// pass over them.

bool is_uniform(const LazyTensor& data) {
  const auto is_level = [](const LazyTensor& part) {
    const auto [least, most] = bounds_of(part);
    return least == most;
  };
  return data.count() > 1 && is_level(data.part(0, {2})) && is_level(data);
}

bool looks_designed(const LazyTensor& data) {
  if (data.count() < 2 || is_uniform(data)) return false;
  // From all over it, since a trained weight may have rows of zeros.
  constexpr int64_t kPiece = 64;
  const int64_t stride = std::max(kPiece, (data.count() / kPiece) | 1);
  std::vector<double> values;
  for (int64_t first = 0; first < data.count(); first += stride) {
    for (const double value : data.read(first, std::min(kPiece, data.count() - first)).values())
      values.push_back(std::abs(value));
  }
  constexpr size_t kMostMagnitudes = 16;
  const size_t magnitudes = std::set(values.begin(), values.end()).size();
  const auto zeros = static_cast<size_t>(std::ranges::count(values, 0));
  if (zeros > 0 && magnitudes <= 2) return false;  // It may have started as an identity.
  return magnitudes <= std::min(kMostMagnitudes, values.size() / 2) ||
         (data.rank() == 2 && 5 * zeros >= 2 * values.size());
}

bool are_equal(const LazyTensor& a, const LazyTensor& b) {
  if (a.type() != b.type()) return false;
  if (a.count() == 0) return true;
  bool is_same = a.read(0, 1).item().real() == b.read(0, 1).item().real();
  if (!is_same) return false;
  const Tensor other = flatten(b.load());
  a.for_each_chunk([&](int64_t first, const Tensor& chunk) {
    is_same =
        is_same && holds_everywhere(equal(chunk, slice(other, 0, first, first + chunk.count())));
  });
  return is_same;
}

bool is_zeros_and_ones(const LazyTensor& data) {
  const auto is_binary = [](const Tensor& x) {
    return holds_everywhere(logical_or(equal(x, 0), equal(x, 1)));
  };
  return data.rank() > 1 && data.count() > 0 && is_binary(data.read(0, 1)) &&
         bounds_of(data) == std::pair(0.0, 1.0) && is_binary(data.load());
}

}  // namespace tutti::onnx_import
