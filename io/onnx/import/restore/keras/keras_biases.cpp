#include "io/onnx/import/restore/keras/keras_biases.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <regex>
#include <set>

#include "core/ops/ops.h"
#include "io/onnx/import/restore/buffers.h"
#include "io/onnx/import/restore/keras/keras_layers.h"
#include "io/onnx/import/restore/keras/keras_norms.h"

namespace tutti::onnx_import {
namespace {

bool is_simple_cell(const OnnxNode& node) {
  static const std::regex cell("(^|/)simple_rnn_cell(_[0-9]+)*/");
  return is_named(node, cell);
}

/// Whether it is an unrolled cell's product with its state.
bool is_recurrent_half(const OnnxNode& node) {
  static const std::regex second("_cell(_[0-9]+)*/MatMul_1$");
  return is_named(node, second);
}

/// Of a layer's two products, only one may have a bias. An LSTM's is never zeros, and so is kept.
bool has_no_bias_of_its_own(const OnnxNode& node) {
  static const std::regex half("separable_conv2d(_[0-9]+)?/depthwise$|(^|/)lstm_cell(_[0-9]+)*/");
  return is_named(node, half) || (is_simple_cell(node) && is_recurrent_half(node));
}

int64_t channels_of(const OnnxNode& layer, const LazyTensor& kernel) {
  return layer.is({"MatMul"}) ? kernel.shape().back() : outputs_of(layer, kernel.shape());
}

/// Of a kernel whose elements were drawn up to a bound, the largest lies this close below it.
bool just_fills(const LazyTensor& kernel, double bound, double thinness = 1) {
  const auto [least, most] = bounds_of(kernel);
  const double filled = std::max(-least, most) / bound;
  // So few may all be small.
  constexpr int64_t kFew = 4;
  const double gap = std::min(0.001 + (10 * thinness / static_cast<double>(kernel.count())),
                              kernel.count() <= kFew ? 1 : 0.5);
  return filled <= 1 && filled > 1 - gap;
}

/// The sum of a kernel's fan-in and fan-out.
double fans_of(const LazyTensor& kernel) {
  const Shape& shape = kernel.shape();
  const int64_t window = kernel.count() / shape[0] / shape[1];
  return static_cast<double>((shape[0] + shape[1]) * window);
}

/// Whether a kernel is as Glorot's uniform initialiser, which is Keras's default, leaves one.
bool is_glorot(const LazyTensor& kernel) {
  return kernel.rank() > 1 && just_fills(kernel, std::sqrt(6 / fans_of(kernel)));
}

/// The same, for any of the usual initialisers that have a bound.
bool is_untrained(const LazyTensor& kernel, const OnnxNode& layer) {
  // Among so many bounds, a small kernel would fill one by chance.
  constexpr int64_t kLeastTelling = 128;
  if (kernel.rank() < 2 || kernel.count() < kLeastTelling) return is_glorot(kernel);
  const int64_t outputs = channels_of(layer, kernel);
  const auto fan_in = static_cast<double>(kernel.count()) / static_cast<double>(outputs);
  // A normal is cut at two deviations, where it is thinner than a uniform is. Variance scaling
  // makes up for the cut.
  constexpr double kThinness = 4.5;
  constexpr double kCutDeviation = 0.8796256610342398;
  const auto fills_normal = [&](double deviation) {
    return just_fills(kernel, 2 * deviation, kThinness);
  };
  const auto fills_scaled = [&](double variance) {
    return just_fills(kernel, std::sqrt(3 * variance)) ||
           fills_normal(std::sqrt(variance) / kCutDeviation);
  };
  return std::ranges::any_of(std::array{2 / fans_of(kernel), 2 / fan_in, 1 / fan_in},
                             fills_scaled) ||
         std::ranges::any_of(std::array{0.02, 0.05}, fills_normal) || just_fills(kernel, 0.05);
}

class BiasRestorer {
 public:
  explicit BiasRestorer(Restorer& restorer)
      : restorer_(restorer), index_(restorer.graph()), calls_(restorer), norms_(restorer, calls_) {}

  void run() {
    const Survey found = survey();
    // Where nothing shows training and one kernel shows none, all layers are fresh.
    const bool is_all_fresh = !found.has_learnt && found.has_untrained;
    Names doubtful;
    for (const Edge& edge : found.unbiased) {
      const LazyTensor kernel = restorer_.data_of(edge.value());
      if (!is_keras_layer(edge.node)) {
        if (!found.has_stepped && is_glorot(kernel)) refuse(edge.node, edge.value());
      } else if (is_all_fresh || (!found.has_stepped && is_untrained(kernel, edge.node))) {
        restore_bias(edge);
      } else {
        doubtful.push_back(own_scope(edge.node));
      }
    }
    const bool is_some_fresh = is_all_fresh || (found.has_untrained && !found.has_stepped);
    if (is_some_fresh) restore_einsum_biases();
    norms_.restore(is_all_fresh, is_some_fresh, restored_);
    warn(restored_,
         "were given Keras's default biases or scales, which tf2onnx drops from an untrained "
         "layer; name in model.freeze those that the model had not");
    warn(doubtful,
         "train without a bias; if the model has one of zeros there, which tf2onnx drops, train it "
         "for a step before converting it");
  }

 private:
  struct Survey {
    std::vector<Edge> unbiased;  ///< The kernels of layers that may have lost a bias.
    bool has_learnt = false;     ///< Whether any bias or scale has moved.
    bool has_untrained = false;
    bool has_stepped = false;  ///< Whether a bias has moved, though its kernel hardly has.
  };

  Survey survey() {
    Survey found{.has_learnt = norms_.have_learnt()};
    for (const Edge& edge : restorer_.stored_edges()) {
      const LazyTensor data = restorer_.data_of(edge.value());
      const std::string scope = own_scope(edge.node);
      const bool is_kernel = Use{&edge.node, edge.input}.is_layer() && edge.input == 1;
      if (is_kernel || data.count() > 1) weights_[scope].insert(edge.value());
      if (!is_kernel) continue;
      const std::vector<LazyTensor> biases = biases_of(edge.node);
      if (biases.empty() && is_layers_scope(scope, edge.value()) &&
          !is_normalized(edge.node, data) && !has_no_bias_of_its_own(edge.node))
        found.unbiased.push_back(edge);
      found.has_untrained = found.has_untrained || is_untrained(data, edge.node);
      // A lone bias may have been set to the classes' prior.
      const bool has_lone_bias = biases.size() == 1 && biases[0].count() == 1;
      if (std::ranges::none_of(biases, is_learnt) &&
          (!has_lone_bias || is_untrained(data, edge.node)))
        continue;
      found.has_learnt = true;
      found.has_stepped = found.has_stepped || is_glorot(data);
    }
    return found;
  }

  void warn(const Names& names, std::string_view what) const {
    if (names.empty()) return;
    restorer_.result().warnings.push_back(
        fmt::format("{} layers, such as '{}', {}", names.size(), names[0], what));
  }

  /// A batch norm takes any bias away again, if it has the layer's channels.
  bool is_normalized(const OnnxNode& layer, const LazyTensor& kernel) {
    static const std::regex arithmetic("/batchnorm(_[0-9]+)?/");
    const auto is_batch_norm = [this](const OnnxNode& node) {
      return (node.is({"BatchNormalization"}) || is_named(node, arithmetic)) &&
             !norms_.has(own_scope(node));
    };
    const auto has_channels = [&](const std::string& name) {
      const LazyTensor data = restorer_.data_of(name);
      return data.defined() && data.count() == channels_of(layer, kernel);
    };
    return is_batch_norm(layer) ||
           std::ranges::any_of(index_.uses_of(layer.outputs[0]), [&](const Use& use) {
             return is_batch_norm(*use.node) && std::ranges::any_of(use.node->inputs, has_channels);
           });
  }

  /// Whether what is added to a layer's result is stored, and neither a literal nor a table of
  /// positions.
  bool may_be_bias(const Use& added, const OnnxNode& layer) const {
    const std::string& name = added.node->inputs.at(added.input);
    const LazyTensor data = restorer_.data_of(name);
    if (!data.defined() || data.rank() == 0 || is_mean_pixel(data) ||
        is_added_literal(added, data, index_))
      return false;
    const std::string scope = own_scope(layer);
    if (scope.empty() || scope == own_scope(*added.node) || name.starts_with(scope)) return true;
    return data.count() == std::ranges::max(data.shape()) && !is_operand_of_op(name);
  }

  std::vector<LazyTensor> biases_of(const OnnxNode& layer) {
    Names operands(layer.inputs.begin() + 2, layer.inputs.end());
    for (const Use& next : index_.uses_of(layer.outputs[0])) {
      if (!next.is({"Add"})) continue;
      const Use other{next.node, 1 - next.input};
      if (may_be_bias(other, layer)) operands.push_back(next.node->inputs.at(other.input));
    }
    std::vector<LazyTensor> biases;
    for (const std::string& name : operands) {
      const LazyTensor data = restorer_.data_of(name);
      if (data.defined() && data.rank() > 0) biases.push_back(data);
    }
    return biases;
  }

  /// Each of Keras's layers has one kernel, but for a separable convolution and a GRU's cell.
  bool is_keras_layer(const OnnxNode& node) {
    static const std::regex with_two("(^|/)gru_cell(_[0-9]+)*/MatMul|/separable_conv2d(_[0-9]+)?$");
    static const std::regex with_one(
        "/(MatMul|Einsum|convolution|Conv[123]D|depthwise|conv([123]d)?_transpose)(_[0-9]+)?$");
    return is_named(node, with_two) || is_simple_cell(node) ||
           (is_named(node, with_one) && weights_[own_scope(node)].size() == 1);
  }

  /// Each call of a layer has a scope of its own, but reads the one weight.
  std::string bias_for(const std::string& weight, const std::string& scope, const char* leaf,
                       const TensorType& type) {
    std::string& bias = biases_[weight];
    if (bias.empty())
      restored_.push_back(bias =
                              store_filled(restorer_, calls_.in_first_call(scope) + leaf, type, 0));
    return bias;
  }

  void restore_bias(const Edge& edge) {
    OnnxNode& node = edge.node;
    const LazyTensor weight = restorer_.data_of(edge.value());
    const int64_t outputs = channels_of(node, weight);
    const std::string bias =
        bias_for(edge.value(), own_scope(node), is_recurrent_half(node) ? "recurrent_bias" : "bias",
                 {weight.dtype(), {outputs}});
    if (node.is({"MatMul"})) {
      restorer_.append(node, "Add", {bias});
    } else {
      node.inputs.push_back(bias);
    }
  }

  /// Keras 2's attention projects by einsums, which tf2onnx rewrites as products without a scope.
  /// Where they sum over two axes, the kernel is left as [1, 1, outputs, heads, size].
  void restore_einsum_biases() {
    const auto is_of_einsum = [](const Stored& stored) {
      return stored.name.starts_with("einsum");
    };
    if (std::ranges::none_of(restorer_.graph().initializers, is_of_einsum)) return;
    for (OnnxNode& node : restorer_.graph().nodes) {
      if (!node.name.starts_with("Gemm__") || node.inputs.size() != 2 || !biases_of(node).empty())
        continue;
      const OnnxNode* view = index_.maker_of(node.inputs[1]);
      const std::string name =
          view != nullptr && view->is({"Reshape"}) ? view->inputs[0] : node.inputs[1];
      const LazyTensor kernel = restorer_.data_of(name);
      if (!kernel.defined() || (kernel.rank() != 2 && kernel.rank() != 5)) continue;
      const int64_t outputs =
          kernel.rank() == 2 ? outputs_of(node, kernel.shape()) : kernel.shape()[2];
      restorer_.append(node, "Add",
                       {bias_for(name, name + "/", "bias", {kernel.dtype(), {outputs}})});
    }
  }

  void refuse(const OnnxNode& node, const std::string& weight) {
    if (!refused_.insert(weight).second) return;
    restorer_.result().obstacles.push_back(
        {node.outputs[0],
         {weight},
         fmt::format("'{}' seems never to have been trained, so tf2onnx may have dropped its "
                     "biases of zeros and scales of ones; if it has any, train the model for a "
                     "step before converting it",
                     own_scope(node))});
  }

  Restorer& restorer_;
  UseIndex index_;
  CallScopes calls_;
  KerasNorms norms_;
  std::map<std::string, std::set<std::string>> weights_;  ///< That each layer's scope reads.
  std::map<std::string, std::string> biases_;             ///< By their weights.
  std::set<std::string> refused_;
  Names restored_;
};

}  // namespace

void restore_keras_biases(Restorer& restorer) { BiasRestorer(restorer).run(); }

}  // namespace tutti::onnx_import
