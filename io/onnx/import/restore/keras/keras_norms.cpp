#include "io/onnx/import/restore/keras/keras_norms.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/onnx/import/restore/keras/keras_layers.h"

namespace tutti::onnx_import {
namespace {

bool is_fused_layer_norm(const OnnxNode& node) {
  return node.is({"BatchNormalization"}) && node.inputs.size() > 1 &&
         node.inputs[1].ends_with("/ones:0");
}

}  // namespace

// A norm is known by the root that it divides by, or by statistics that it computes.
KerasNorms::KerasNorms(Restorer& restorer, const CallScopes& calls)
    : restorer_(restorer), calls_(calls), index_(restorer.graph()) {
  static const std::regex root("/Rsqrt$");
  static const std::regex statistics("[/_]moments/");
  for (const OnnxNode& node : restorer_.graph().nodes) {
    if ((is_named(node, root) && node.name.find("/batchnorm") == std::string::npos) ||
        is_named(node, statistics) || is_fused_layer_norm(node))
      norms_[own_scope(node)];
  }
  for (OnnxNode& node : restorer_.graph().nodes) {
    const auto found = norms_.find(own_scope(node));
    if (found == norms_.end()) continue;
    NormCall& own = found->second;
    own.is_centred = own.is_centred || is_named(node, statistics) || is_fused_layer_norm(node);
    if (is_fused_layer_norm(node)) own.fused.push_back(&node);
    if (node.is({"Sqrt"})) ++own.calls;
    if (node.is({"Mul", "Add"})) own.last_product = &node;
    for (const std::string& input : node.inputs) {
      if (const LazyTensor data = restorer_.data_of(input); data.defined() && data.count() > 1)
        own.weights.push_back(data);
    }
  }
}

bool KerasNorms::have_learnt() const {
  return std::ranges::any_of(
      norms_, [](const auto& norm) { return std::ranges::any_of(norm.second.weights, is_learnt); });
}

void KerasNorms::restore(bool is_all_fresh, bool is_some_fresh, Names& restored) {
  for (const auto& [scope, norm] : norms_) {
    if (norm.last_product != nullptr) {
      restore_norm(scope, norm, is_all_fresh, restored);
    } else if (is_some_fresh) {
      for (OnnxNode* call : norm.fused) restore_fused_norm(scope, *call, restored);
    }
  }
}

std::string KerasNorms::add(const std::string& scope, const char* leaf, const TensorType& type,
                            double value) {
  return store_filled(restorer_, calls_.in_first_call(scope) + leaf, type, value);
}

// By the shape that its input is given, or else by the convolution that makes that.
std::optional<int64_t> KerasNorms::features_of_fused_norm(const OnnxNode& norm) const {
  const OnnxNode* maker = index_.maker_of(norm.inputs[0]);
  if (maker == nullptr || !maker->is({"Reshape"})) return std::nullopt;
  const auto& stored = restorer_.graph().initializers;
  if (const auto shape = std::ranges::find(stored, maker->inputs.at(1), &Stored::name);
      shape != stored.end()) {
    const std::vector<double> sizes = shape->data().load().values();
    if (sizes.size() == 4 && sizes[2] >= 1) return static_cast<int64_t>(sizes[2]);
  }
  maker = index_.maker_of(maker->inputs[0]);
  while (maker != nullptr && maker->is({"Transpose", "Relu", "Tanh", "Add"}))
    maker = index_.maker_of(maker->inputs.at(0));
  if (maker == nullptr || !maker->is({"Conv"})) return std::nullopt;
  const LazyTensor kernel = restorer_.data_of(maker->inputs.at(1));
  return kernel.defined() ? std::optional(outputs_of(*maker, kernel.shape())) : std::nullopt;
}

void KerasNorms::restore_fused_norm(const std::string& scope, OnnxNode& node, Names& restored) {
  const std::optional<int64_t> features = features_of_fused_norm(node);
  if (!features) return refuse_norm(scope, node);
  const TensorType type{DType::float32, {*features, 1}};
  // Each goes straight after the node, so the last comes first.
  restored.push_back(add(scope, "beta", type, 0));
  restorer_.append(node, "Add", {restored.back()});
  restorer_.append(node, "Mul", {add(scope, "gamma", type, 1)});
}

void KerasNorms::refuse_norm(const std::string& scope, const OnnxNode& node) {
  restorer_.result().obstacles.push_back(
      {node.outputs[0],
       {},
       fmt::format(
           "tf2onnx has dropped the untrained scale or shift of '{}'; train the model for a "
           "step before converting it",
           scope)});
}

// A centred norm keeps its scale of ones and loses its shift. An RMS norm loses its scale.
void KerasNorms::restore_norm(const std::string& scope, const NormCall& norm, bool is_model_fresh,
                              Names& restored) {
  if (!is_layers_scope(scope, scope)) return;
  // `TimeDistributed` calls a norm many times within one scope.
  if (norm.calls > 1 && !norm.weights.empty() && std::ranges::all_of(norm.weights, is_uniform))
    return refuse_norm(scope, *norm.last_product);
  if (norm.is_centred && norm.weights.size() == 1 && is_uniform(norm.weights[0])) {
    restored.push_back(add(scope, "beta", norm.weights[0].type(), 0));
    restorer_.append(*norm.last_product, "Add", {restored.back()});
  }
  const bool is_keras_own = scope.find("rms_normalization") != std::string::npos;
  if (norm.is_centred || !norm.weights.empty() || !(is_model_fresh || is_keras_own) ||
      !norm.last_product->name.ends_with("/Mul"))
    return;
  const Uses next = index_.uses_of(norm.last_product->outputs[0]);
  const auto is_dense = [&](const Use& use) {
    return use.is({"MatMul"}) && restorer_.data_of(use.node->inputs[1]).defined();
  };
  const auto dense = std::ranges::find_if(next, is_dense);
  if (dense == next.end()) return refuse_norm(scope, *norm.last_product);
  const LazyTensor kernel = restorer_.data_of(dense->node->inputs[1]);
  restored.push_back(add(scope, "scale", {kernel.dtype(), {kernel.shape()[0]}}, 1));
  restorer_.append(*norm.last_product, "Mul", {restored.back()});
}

}  // namespace tutti::onnx_import
