#include "io/onnx/import/restore/keras_biases.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <regex>

#include "core/ops/ops.h"

namespace tutti::onnx_import {
namespace {

/// A node's name up to the end of the first match, or else nothing.
std::string scope_of(const OnnxNode& node, const std::regex& layer) {
  constexpr size_t kLongestName = 1000;
  std::smatch found;
  if (node.name.size() > kLongestName || !std::regex_search(node.name, found, layer)) return "";
  return found.prefix().str() + found.str();
}

/// Whether a weight just fills the bounds of Glorot's initialisation, which Keras starts from.
bool is_untrained(const LazyTensor& weight) {
  if (weight.rank() < 2) return false;
  const Shape& shape = weight.shape();
  const int64_t window = weight.count() / shape[0] / shape[1];
  const auto [least, most] = bounds_of(weight);
  const double filled =
      std::max(-least, most) / std::sqrt(6 / static_cast<double>((shape[0] + shape[1]) * window));
  return filled <= 1 && filled > 0.999 - (10 / static_cast<double>(weight.count()));
}

class BiasRestorer {
 public:
  explicit BiasRestorer(Restorer& restorer) : restorer_(restorer), index_(restorer.graph()) {}

  void run() {
    std::vector<Edge> unbiased;
    bool has_biases = false;
    bool has_stepped = false;  // Its kernels have hardly moved, but its biases are no longer zeros.
    for (const Edge& edge : restorer_.stored_edges()) {
      if (!Use{&edge.node, edge.input}.is_layer() || edge.input != 1) continue;
      const std::vector<LazyTensor> biases = biases_of(edge.node);
      // A separable convolution is two, and the second has the bias.
      const bool is_first_half = edge.node.name.ends_with("separable_conv2d/depthwise");
      if (biases.empty() && !is_normalized(edge.node) && !is_first_half) unbiased.push_back(edge);
      const auto is_learnt = [](const LazyTensor& x) { return x.count() > 1 && !is_uniform(x); };
      if (std::ranges::none_of(biases, is_learnt)) continue;
      has_biases = true;
      has_stepped = has_stepped || has_fresh_kernel(edge);
    }
    // Where no layer has a bias, all are taken to be fresh, whatever their initialisers.
    for (const Edge& edge : unbiased) {
      const bool is_fresh = !has_biases || (!has_stepped && has_fresh_kernel(edge));
      if (!is_fresh || !restore_bias(edge)) lacking_.push_back(edge.node.label());
    }
    restore_shifts();
    warn(
        restored_,
        "were given Keras's default of zeros, which tf2onnx drops; name in model.freeze those that "
        "the model had not");
    warn(lacking_,
         "may have been dropped by tf2onnx, as zeros and ones are; if the model has them, train it "
         "for a step before converting it");
  }

 private:
  bool has_fresh_kernel(const Edge& edge) const {
    return is_untrained(restorer_.data_of(edge.value()));
  }

  /// A batch norm takes any bias away again.
  bool is_normalized(const OnnxNode& layer) {
    const auto normalizes = [](const Use& use) {
      return use.is({"BatchNormalization"}) ||
             use.node->name.find("/batchnorm/") != std::string::npos;
    };
    return normalizes({&layer, 0}) ||
           std::ranges::any_of(index_.uses_of(layer.outputs[0]), normalizes);
  }

  std::vector<LazyTensor> biases_of(const OnnxNode& layer) {
    Names operands(layer.inputs.begin() + 2, layer.inputs.end());
    for (const Use& next : index_.uses_of(layer.outputs[0])) {
      if (next.is({"Add"})) std::ranges::copy(next.node->inputs, std::back_inserter(operands));
    }
    std::vector<LazyTensor> biases;
    for (const std::string& name : operands) {
      const LazyTensor data = restorer_.data_of(name);
      if (data.defined() && data.rank() > 0) biases.push_back(data);
    }
    return biases;
  }

  std::string store_zeros(const std::string& name, const TensorType& type) {
    return restored_.emplace_back(restorer_.store(name, zeros(type).clone(), Finding::parameter));
  }

  /// Returns false for a layer that is not known to be one of Keras's own.
  bool restore_bias(const Edge& edge) {
    static const std::regex layer(
        "(^|/)(dense|(separable_|depthwise_)?conv[123]d(_transpose)?|"
        "multi_head_attention(_[0-9]+)*/(query|key|value|attention_output))(_[0-9]+)*/");
    OnnxNode& node = edge.node;
    const std::string scope = scope_of(node, layer);
    if (scope.empty()) return false;
    const LazyTensor weight = restorer_.data_of(edge.value());
    const int64_t outputs =
        node.is({"MatMul"}) ? weight.shape().back() : outputs_of(node, weight.shape());
    // Each call of a layer has a scope of its own, but reads the one weight.
    std::string& bias = biases_[edge.value()];
    if (bias.empty()) bias = store_zeros(scope + "bias", {weight.dtype(), {outputs}});
    if (node.is({"MatMul"})) {
      restorer_.append(node, "Add", {bias});
    } else {
      node.inputs.push_back(bias);
    }
    return true;
  }

  /// A norm's scale of ones is read in its scope, and its shift is added to the scope's result.
  void restore_shifts() {
    static const std::regex norm("(^|/)(layer|group|rms)_normalization(_[0-9]+)*/");
    struct Parts {
      std::vector<LazyTensor> weights;
      OnnxNode* last_product = nullptr;
    };
    std::map<std::string, Parts> norms;
    for (OnnxNode& node : restorer_.graph().nodes) {
      const std::string scope = scope_of(node, norm);
      if (scope.empty()) continue;
      Parts& own = norms[scope];
      if (node.is({"Mul", "Add"})) own.last_product = &node;
      for (const std::string& input : node.inputs) {
        if (const LazyTensor data = restorer_.data_of(input); data.defined() && data.count() > 1)
          own.weights.push_back(data);
      }
    }
    for (const auto& [scope, own] : norms) {
      const bool has_shift = scope.find("rms_normalization") == std::string::npos;
      if (own.weights.empty()) {
        lacking_.push_back(scope.substr(0, scope.size() - 1));
      } else if (has_shift && own.weights.size() == 1 && is_uniform(own.weights[0]) &&
                 own.last_product != nullptr) {
        restorer_.append(*own.last_product, "Add",
                         {store_zeros(scope + "beta", own.weights[0].type())});
      }
    }
  }

  void warn(const Names& names, std::string_view what) const {
    if (names.empty()) return;
    restorer_.result().warnings.push_back(fmt::format(
        "the biases or scales of {} layers, such as '{}', {}", names.size(), names[0], what));
  }

  Restorer& restorer_;
  UseIndex index_;
  std::map<std::string, std::string> biases_;  ///< By their weights.
  Names restored_;
  Names lacking_;
};

}  // namespace

void restore_keras_biases(Restorer& restorer) { BiasRestorer(restorer).run(); }

}  // namespace tutti::onnx_import
