#include "io/onnx/import/restore/batch_norms.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "io/onnx/import/restore/call_arguments.h"
#include "io/onnx/import/restore/call_scopes.h"
#include "io/onnx/import/restore/rewritten_layers.h"

namespace tutti::onnx_import {
namespace {

constexpr std::string_view kFusedSuffix = "_fused_bn";  ///< Of tensors that tf2onnx has folded.

/// Where a name has the scope of Keras's arithmetic, which later calls of a norm number.
size_t keras_scope_in(const std::string& name) {
  const size_t start = name.rfind("/batchnorm");
  const size_t end = start == name.npos ? start : name.find('/', start + 1);
  return end != name.npos && without_number(name.substr(start, end - start)) == "/batchnorm"
             ? start
             : name.npos;
}

bool is_in_keras_norm(const std::string& name) { return keras_scope_in(name) != name.npos; }

/// A batch norm that starts as the identity. The defaults are PyTorch's.
struct FreshNorm {
  std::string prefix;  ///< Of its tensors' names.
  double epsilon = 1e-5;
  double momentum = 0.9;  ///< ONNX's and Keras's, which is 1 less PyTorch's.
  bool has_scale = true;
  bool has_shift = true;
};

/// Keras's batch norm is a multiplication and an addition, where no convolution takes it in.
/// Keras 2's layer norm has the same scope, but multiplies its scale by a root that it computes.
bool is_folded_scale(const OnnxNode& node, const OnnxGraph& graph) {
  return node.is({"Mul"}) && node.inputs.size() == 2 &&
         !(is_in_keras_norm(node.inputs[0]) &&
           node.inputs[0].find("/Rsqrt") != std::string::npos) &&
         (is_in_keras_norm(node.name) ||
          (is_in_keras_norm(node.inputs[1]) && node.inputs[1].ends_with("/mul:0"))) &&
         std::ranges::count(graph.initializers, node.inputs[1], &Stored::name) > 0;
}

bool is_folded_layer(const OnnxNode& node, const OnnxGraph& graph, const Provenance& provenance) {
  if (!node.is({"Conv", "ConvTranspose", "Gemm"}) || node.inputs.size() < 2) return false;
  // PyTorch's newer exporter gives the layer the call of the batch norm, or only its result's name.
  if (is_batch_norm(aten_call_of(node)) || hides_batch_norm(node, graph, provenance)) return true;
  return !node.is({"Gemm"}) && (has_folded_bias(node) || node.inputs[1].ends_with(kFusedSuffix) ||
                                is_in_keras_norm(node.name) ||
                                (node.inputs.size() > 2 && is_in_keras_norm(node.inputs[2])) ||
                                node.outputs[0].starts_with("getitem"));
}

double largest_of(const LazyTensor& data) {
  const auto [least, most] = bounds_of(data);
  return std::max(-least, most);
}

class Unfolder {
 public:
  Unfolder(Restorer& restorer, const Provenance& provenance)
      : restorer_(restorer), provenance_(provenance), index_(restorer.graph()), scopes_(restorer) {}

  void run() {
    std::vector<OnnxNode*> layers;
    for (OnnxNode& node : restorer_.graph().nodes) {
      if (is_folded_scale(node, restorer_.graph())) unfold_scale(node);
      if (is_folded_layer(node, restorer_.graph(), provenance_) && weight_of(node).defined())
        layers.push_back(&node);
    }
    std::map<std::string, std::vector<OnnxNode*>> calls;  // By their weight.
    for (OnnxNode* layer : layers) calls[layer->inputs[1]].push_back(layer);
    for (OnnxNode* layer : layers) {
      const auto own = calls.extract(layer->inputs[1]);
      if (own.empty() || !is_fresh(*layer)) continue;
      if (const std::optional<FreshNorm> norm = norm_after(*layer))
        unfold_layer(own.mapped(), *norm);
    }
    if (restored_.empty()) return;
    restorer_.result().warnings.push_back(fmt::format(
        "{} untrained batch norms that the exporter folded, such as '{}', are put back with {}{}",
        restored_.size(), restored_[0], lacks_settings_ ? "default settings" : "a scale of 1",
        provenance_.is_from_pytorch()
            ? "; if yours differ, export with optimize=False, or do_constant_folding=False"
            : ""));
  }

 private:
  LazyTensor weight_of(const OnnxNode& layer) const { return restorer_.data_of(layer.inputs[1]); }
  LazyTensor bias_of(const OnnxNode& layer) const {
    return layer.inputs.size() > 2 ? restorer_.data_of(layer.inputs[2]) : LazyTensor();
  }

  FreshNorm keras_norm(const OnnxNode& node) const {
    return keras_norm_in(node.name.substr(0, keras_scope_in(node.name) + 1));
  }
  FreshNorm keras_norm_in(const std::string& scope) const {
    return {scopes_.in_first_call(scope), 1e-3, 0.99};
  }

  /// The addition that ends a Keras norm, unless tf2onnx has dropped it.
  OnnxNode* shift_after(const OnnxNode& node) const {
    for (const Use& next : index_.readers_of(node.outputs[0])) {
      if (next.is({"Add"}) && next.input == 0 && is_in_keras_norm(next.node->name))
        return &restorer_.graph().nodes[next.node - restorer_.graph().nodes.data()];
    }
    return nullptr;
  }

  bool is_shifted(const OnnxNode& node) const {
    const OnnxNode* shift = shift_after(node);
    return shift != nullptr && (!weight_of(*shift).defined() || largest_of(weight_of(*shift)) != 0);
  }

  void remove_shift_after(const OnnxNode& node) {
    OnnxNode* shift = shift_after(node);
    if (shift == nullptr) return;
    restorer_.drop({*shift, 1});
    shift->type = "Identity";
  }

  /// A norm that has seen any data leaves a bias. So the layer has none, or has the weight and the
  /// bias that PyTorch draws, which are uniform within one bound. He's or Glorot's variance would
  /// show nothing, since a trained norm scales a weight to about the same.
  bool is_fresh(const OnnxNode& layer) const {
    const LazyTensor weight = weight_of(layer);
    const LazyTensor bias = bias_of(layer);
    // A scale that starts at zero has wiped the weight out.
    if (weight.rank() < 2 || largest_of(weight) == 0 || is_shifted(layer)) return false;
    if (layer.inputs.size() == 2) return true;
    if (!bias.defined()) return false;
    if (largest_of(bias) == 0) return true;
    const auto count = static_cast<double>(weight.count());
    const double bound = std::sqrt(static_cast<double>(weight.shape()[0]) / count);
    const double filled = largest_of(weight) / bound;
    return provenance_.is_from_pytorch() && largest_of(bias) <= bound && filled <= 1 &&
           filled > 0.999 - (10 / count);
  }

  std::optional<FreshNorm> norm_after(const OnnxNode& layer) {
    if (is_in_keras_norm(layer.name)) {
      FreshNorm norm = keras_norm(layer);
      // With a scale, the first product is that of the scale, and the input's is the second.
      norm.has_scale = !layer.name.ends_with("/mul");
      return norm;
    }
    // Keras 2 has one op for it, whose name the result may have kept.
    if (layer.inputs[1].ends_with(kFusedSuffix)) {
      const size_t op = layer.outputs[0].rfind("/FusedBatchNorm");
      return keras_norm_in(op != std::string::npos ? layer.outputs[0].substr(0, op + 1)
                                                   : layer.name + "/batch_norm/");
    }
    if (provenance_.exporter == Exporter::dynamo) return noted_norm(layer);
    if (provenance_.exporter != Exporter::torchscript || !layer.name.starts_with('/')) return {};
    // It is no member of the layer, so that freezing that leaves it alone.
    const std::string module = module_of(layer);
    FreshNorm norm{module + (module.empty() ? "" : "_") + "batch_norm."};
    restorer_.result().guessed.push_back(norm.prefix + "weight");
    return norm;
  }

  std::optional<FreshNorm> noted_norm(const OnnxNode& layer) const {
    const std::vector<Attached>& all = provenance_.signature;
    const auto weight = std::ranges::find(all, layer.inputs[1], &Attached::name);
    if (weight == all.end()) return {};
    // Its arguments are the input, the weight, the bias, the mean, the variance, the momentum and
    // the epsilon.
    if (const AtenCall call = aten_call_of(layer); !call.result.empty()) {
      if (call.arguments.size() != 7) return {};
      const auto mean = std::ranges::find(all, call.arguments[3].substr(1), &Attached::placeholder);
      if (mean == all.end()) return {};
      return FreshNorm{member_of(owner_of(mean->name), ""),
                       std::strtod(call.arguments[6].c_str(), nullptr),
                       1 - std::strtod(call.arguments[5].c_str(), nullptr),
                       call.arguments[1] != "None", call.arguments[2] != "None"};
    }
    // Without notes it is the module that was made next, if that is a batch norm that is gone.
    const auto next = std::find_if(weight, all.end(), [&](const Attached& other) {
      return owner_of(other.name) != owner_of(weight->name);
    });
    if (next == all.end() || !next->is_parameter) return {};
    const std::string prefix = member_of(owner_of(next->name), "");
    if (!is_held(prefix + "running_mean") || restorer_.data_of(prefix + "running_mean").defined())
      return {};
    return FreshNorm{prefix};
  }

  bool is_held(const std::string& name) const {
    return std::ranges::count(provenance_.signature, name, &Attached::name) > 0;
  }

  /// A fixed filter, such as Sobel's, is folded as a weight is.
  Finding finding_of_kernel(const std::string& name) const {
    if (provenance_.exporter == Exporter::torchscript && looks_designed(restorer_.data_of(name)))
      return Finding::undecided;
    const auto& findings = restorer_.result().findings;
    const auto known = findings.find(name);
    return known != findings.end() ? known->second : Finding::parameter;
  }

  void unfold_layer(const std::vector<OnnxNode*>& calls, const FreshNorm& norm) {
    OnnxNode& layer = *calls.front();
    const LazyTensor weight = weight_of(layer);
    const int64_t channels = outputs_of(layer, weight.shape());
    const std::string bias = member_of(owner_of(layer.inputs[1]), "bias");
    if (layer.inputs.size() == 2 && is_held(bias))
      layer.inputs.push_back(
          restorer_.store(bias, zeros({weight.dtype(), {channels}}).clone(), {}));
    const double deviation = std::sqrt(1 + norm.epsilon);
    for (size_t input = 1; input < layer.inputs.size(); ++input) {
      const Edge edge{layer, input};
      const std::string name = provenance_.exporter == Exporter::torchscript
                                   ? member_of(module_of(layer), input == 1 ? "weight" : "bias")
                                   : edge.value().substr(0, edge.value().rfind(kFusedSuffix));
      restorer_.replace(
          edge, name,
          restorer_.data_of(edge.value())
              .map(weight.dtype(),
                   [deviation](int64_t /*first*/, const Tensor& x) { return x * deviation; }),
          input == 1 ? finding_of_kernel(edge.value()) : Finding::parameter);
    }
    lacks_settings_ = lacks_settings_ || aten_call_of(layer).result.empty();
    const Names weights(layer.inputs.begin() + 1, layer.inputs.end());
    for (OnnxNode* call : calls) {
      remove_shift_after(*call);
      call->inputs.resize(1);
      call->inputs.insert(call->inputs.end(), weights.begin(), weights.end());
      if (is_in_keras_norm(call->name)) call->name.clear();
      call->source.clear();  // Its notes are those of the norm.
      append_norm(*call, norm, {weight.dtype(), {channels}});
    }
  }

  /// A fresh norm multiplies by 1 / sqrt(1 + epsilon), and adds nothing.
  void unfold_scale(OnnxNode& node) {
    const LazyTensor scale = weight_of(node);
    const auto [least, most] = bounds_of(scale);
    const int64_t channels = scale.count();
    const bool is_last = scale.rank() > 0 && scale.shape().back() == channels;
    if (least != most || least < 0.9 || most >= 1 || is_shifted(node) ||
        !is_in_keras_norm(node.name) ||
        !(is_last || (scale.rank() > 2 && scale.shape()[1] == channels)))
      return;
    lacks_settings_ = true;
    FreshNorm norm = keras_norm(node);
    norm.has_scale = !node.inputs[1].ends_with("/Rsqrt:0");
    if (const double epsilon = (1 / (most * most)) - 1; std::abs(epsilon - norm.epsilon) > 1e-6)
      norm.epsilon = epsilon;
    remove_shift_after(node);
    restorer_.drop({node, 1});
    node.source.clear();
    node.type = is_last ? "Reshape" : "Identity";
    if (is_last) {
      node.inputs.push_back(restorer_.integers({-1, channels}));
      restorer_.append(node, "Reshape", {restorer_.derive("Shape", {node.inputs[0]})});
    }
    append_norm(node, norm, {scale.dtype(), {channels}});
  }

  void append_norm(OnnxNode& node, const FreshNorm& norm, const TensorType& type) {
    restored_.push_back(norm.prefix.substr(0, norm.prefix.size() - 1));
    const bool is_keras = provenance_.exporter == Exporter::tensorflow;
    const auto filled = [&](const char* torch, const char* keras, double value, Finding finding) {
      return restorer_.store(norm.prefix + (is_keras ? keras : torch), full(type, value).clone(),
                             finding);
    };
    const auto learnt_if = [](bool is_there) {
      return is_there ? Finding::parameter : Finding::constant;
    };
    restorer_.append(node, "BatchNormalization",
                     {filled("weight", "gamma", 1, learnt_if(norm.has_scale)),
                      filled("bias", "beta", 0, learnt_if(norm.has_shift)),
                      filled("running_mean", "moving_mean", 0, Finding::constant),
                      filled("running_var", "moving_variance", 1, Finding::constant)},
                     {{"epsilon", norm.epsilon}, {"momentum", norm.momentum}});
  }

  Restorer& restorer_;
  const Provenance& provenance_;
  UseIndex index_;
  CallScopes scopes_;
  Names restored_;
  bool lacks_settings_ = false;
};

}  // namespace

Names folded_batch_norms(const OnnxModel& model) {
  const Provenance provenance = provenance_of(model);
  Names labels;
  for (const OnnxNode& node : model.graph.nodes) {
    if (is_folded_scale(node, model.graph) || is_folded_layer(node, model.graph, provenance))
      labels.push_back(node.label());
  }
  return labels;
}

void unfold_fresh_batch_norms(Restorer& restorer, const Provenance& provenance) {
  Unfolder(restorer, provenance).run();
}

}  // namespace tutti::onnx_import
