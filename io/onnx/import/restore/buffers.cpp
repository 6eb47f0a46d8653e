#include "io/onnx/import/restore/buffers.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <regex>
#include <set>

#include "core/ops/ops.h"
#include "io/onnx/import/restore/copies.h"
#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {
namespace {

constexpr int64_t kColours = 3;

bool mentions(std::string_view text, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(
      words, [&](std::string_view word) { return text.find(word) != std::string_view::npos; });
}

/// Position encodings by sines and cosines go by the same names as learned ones.
bool is_table_of_sines(const LazyTensor& data) {
  if (data.rank() < 2) return false;
  const auto [least, most] = bounds_of(data);
  return std::abs(std::max(most, -least) - 1) < 0.01 &&
         std::abs(mean(square(data.cast(DType::float32).load())).item().real() - 0.5) < 0.02;
}

/// Whether the last part of its name is one that people give to parameters and not to buffers.
bool is_named_as_parameter(const Stored& stored) {
  std::string leaf = stored.name.substr(stored.name.find_last_of("./") + 1);
  std::ranges::transform(leaf, leaf.begin(), [](unsigned char c) { return std::tolower(c); });
  // As in the weights of a loss, or DDPM's `betas`.
  if (mentions(leaf, {"class_weight", "pos_weight", "loss_weight", "_weights", "betas", "mask"}))
    return false;
  // These are as often fixed, as ALiBi's are, or a prior over classes.
  if (leaf.ends_with("attn_bias") || mentions(leaf, {"causal", "correction_bias"}) ||
      leaf == "attention_bias" || leaf.starts_with("alibi") || leaf.starts_with("prior"))
    return false;
  // What another model has made of the classes' names, for a zero-shot head.
  if (mentions(leaf, {"text_emb", "label_emb", "class_embeddings", "class_embeds"})) return false;
  const bool is_letter = !leaf.empty() &&
                         (leaf[0] == 'w' || (leaf[0] == 'b' && stored.data().rank() < 2)) &&
                         (leaf.size() == 1 || std::isalpha(static_cast<uint8_t>(leaf[1])) == 0);
  if (is_letter || leaf == "proj" ||
      mentions(leaf, {"weight", "bias", "gamma", "beta", "lambda", "token", "in_proj", "text_proj",
                      "layer_scale", "logit_scale"})) {
    return true;
  }
  return mentions(leaf, {"emb"}) && !is_table_of_sines(stored.data());
}

bool is_layer_weight(const Uses& uses, const UseIndex& index) {
  const auto is_weight = [&](const Use& use) {
    const OnnxNode* before = use.is({"Add"}) && use.input < 2
                                 ? index.maker_of(use.node->inputs[1 - use.input])
                                 : nullptr;
    return use.is({"Einsum"}) || (use.is({"Gather"}) && use.input == 0) ||
           (before != nullptr && before->is({"Conv", "ConvTranspose", "Gemm", "Einsum"}));
  };
  return index.is_in_layer(uses) || std::ranges::any_of(uses, is_weight);
}

/// PyTorch's losses and torchvision's FrozenBatchNorm2d have buffers that are called `weight`.
bool is_in_module_of_buffers(const Stored& stored, const UseIndex& index) {
  const std::string owner = owner_of(stored.name);
  const Uses& of_mean = index.readers_of(member_of(owner, "running_mean"));
  if (!of_mean.empty() && std::ranges::none_of(of_mean, &Use::is_norm)) return true;
  // It is looked up by a label, or multiplies a negated logarithm.
  const auto weighs_losses = [&](const Use& use) {
    const OnnxNode* other =
        use.is({"Mul"}) ? index.maker_of(use.node->inputs.at(1 - use.input)) : nullptr;
    return use.is({"Gather"}) || (other != nullptr && other->is({"Neg"}));
  };
  return leaf_of(stored.name) == "weight" && stored.data().rank() == 1 &&
         (mentions(leaf_of(owner), {"crit", "loss", "bce"}) ||
          std::ranges::any_of(index.readers_of(stored.name), weighs_losses));
}

/// This exporter writes constants as nodes, so an initialiser is a parameter or a buffer, or was
/// folded from those.
Finding in_torchscript(const Stored& stored, const Uses& uses, const UseIndex& index) {
  const auto weighs_classes = [](const Use& use) {
    return use.is({"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"}) && use.input == 2;
  };
  if (std::ranges::all_of(uses, weighs_classes)) return Finding::constant;
  if (leaf_of(stored.name) == "final_logits_bias") return Finding::constant;  // In transformers.
  if (!is_anonymous(stored.name)) {
    return is_named_as_parameter(stored) && !is_in_module_of_buffers(stored, index)
               ? Finding::parameter
               : Finding::undecided;
  }
  // An exponent or a clamp's bound may be learnt.
  const auto is_fixed = [](const Use& use) { return use.is_setting() && !use.is({"Pow", "Clip"}); };
  if (std::ranges::all_of(uses, is_fixed)) return Finding::constant;
  // A folded Linear has its name back by now, so what is left of a module's matmul needs a bias.
  const auto is_weight = [&](const Use& use) {
    // These keep their tensors' names, unless those were computed, as pruned ones are.
    if (use.is({"Gemm", "ConvTranspose"}) && use.input > 0) return false;
    if (use.is({"Conv"}) && use.input > 0)
      return has_folded_bias(*use.node) && is_anonymous(use.node->inputs[1]) &&
             (use.input > 1 || !looks_designed(stored.data()));
    // A bias keeps its name. What is added to attention's scores may be a buffer, as in ALiBi.
    if (use.is({"Add"})) return false;
    if (!use.is({"MatMul"}) || !use.node->name.starts_with('/')) return index.is_in_layer({use});
    return std::ranges::any_of(index.readers_of(use.node->outputs[0]), [&](const Use& next) {
      return next.is({"Add"}) && index.maker_of(next.node->inputs[1 - next.input]) == nullptr;
    });
  };
  return std::ranges::any_of(uses, is_weight) ? Finding::parameter : Finding::undecided;
}

/// Whether tf2onnx may have folded it from a function of a variable, whose own values are then
/// lost. An array is, unless its last op only rearranges. A single number is rather a constant if
/// it is a product, quotient or power, such as attention's scale.
bool is_computed_in_tensorflow(const Stored& stored) {
  const auto made_by = [](const std::string& ops) {
    return std::regex("(^|/)(" + ops + ")(_[0-9]+)?(-folded-[0-9]+)?:0$", std::regex::icase);
  };
  static const std::regex function = made_by(
      "add|sub|neg|abs|square|clip_by_value|exp|log|sign|sigmoid|softplus|tanh|relu|elu|maximum|"
      "minimum|strided_slice|unstack|gatherv2|selectv2|sum|mean");
  // The last five name a frozen graph's variables.
  static const std::regex rearrangement = made_by(
      "reshape|squeeze|expanddims|cast|identity|split|unstack|concat|stack|gatherv2|"
      "[0-9]+|read|variable|[a-z_]*kernel|embeddings");
  if (stored.data().count() == 1) return std::regex_search(stored.name, function);
  // These only sound like parameters. Grappler adds an array to a bias before the layer's result.
  static const std::regex misnamed = made_by("biasadd|[a-z_]*(weight|bias)[a-z]*_[a-z_]*[a-z]");
  if (std::regex_search(stored.name, misnamed)) return true;
  // A variable may have been joined to itself, or to zeros.
  static const std::regex join = made_by("concat|stack");
  if (std::regex_search(stored.name, join) && !is_uniform(stored.data()) &&
      (has_copies(stored.data()) || min(abs(stored.data().load())).item().real() == 0))
    return true;
  return stored.name.ends_with(":0") && !std::regex_search(stored.name, rearrangement) &&
         !is_named_as_parameter(stored);
}

/// An array that is given to an op is named after that op's argument.
bool is_literal_in_tensorflow(const std::string& name) {
  static const std::regex literal(
      "(^|/"
      ")(Const(_[0-9]+)?|(Conv[23]D|conv[123]d_transpose|convolution|depthwise|MatMul|BiasAdd|"
      "GatherV2|"
      "embedding_lookup|Einsum)(_[0-9]+)?/(filter|filter_in|a|b|bias|params|inputs_[0-9])):0$",
      std::regex::icase);
  return std::regex_search(name, literal);
}

bool comes_after_layer(const OnnxNode& node, const UseIndex& index) {
  std::set<const OnnxNode*> seen;
  for (std::vector open{&node}; !open.empty();) {
    const OnnxNode* next = open.back();
    open.pop_back();
    if (next == nullptr || !seen.insert(next).second) continue;
    if (const Use use{next, 1}; use.is_layer() || use.is_recurrent() || use.is({"Einsum", "Loop"}))
      return true;
    for (const std::string& input : next->inputs) open.push_back(index.maker_of(input));
  }
  return false;
}

/// TensorFlow names a value after the op that made it, within the scope of its Keras layer.
std::optional<Finding> in_tensorflow(const Stored& stored, const Uses& uses,
                                     const UseIndex& index) {
  const std::string& reader = uses[0].node->name;
  static const std::regex preprocessing("(^|/)(normalization|rescaling)(_[0-9]+)*/");
  const std::string scope = reader.substr(0, reader.rfind('/') + 1);
  // Keras 3's norms are known by the root that they divide by.
  const bool is_in_norm = index.maker_of(scope + "Rsqrt:0") != nullptr;
  const bool is_learnt_norm =
      is_in_norm || uses[0].is_norm() || mentions(reader, {"/batchnorm"}) ||
      (uses[0].is({"Mul", "Add"}) && mentions(stored.name, {"ReadVariableOp"}));
  // A convolution that has taken in such a layer's factor has its name too.
  if (std::regex_search(reader, preprocessing) && !is_learnt_norm)
    return uses[0].is_layer() ? Finding::undecided : Finding::constant;
  if (mentions(stored.name, {"ReadVariableOp"})) return Finding::parameter;
  // One that is all one number may also stand for a variable that starts so.
  if (is_literal_in_tensorflow(stored.name) && !is_uniform(stored.data())) return Finding::constant;
  // `preprocess_input` subtracts the colours' means as a bias, and divides by their deviations.
  const bool is_bias = mentions(reader, {"BiasAdd"});
  if (is_bias || (stored.data().count() == kColours && stored.name.ends_with("_recip:0"))) {
    if (is_mean_pixel(stored.data()) || !comes_after_layer(*uses[0].node, index))
      return Finding::constant;
    if (is_bias) return Finding::parameter;
  }
  if (is_added_literal(uses[0], stored.data(), index)) return Finding::constant;
  if (stored.data().count() > 1 && mentions(reader, {"batchnorm", "layer_norm"}))
    return Finding::parameter;
  // A convolution that has taken in a batch norm has that one's shift for its bias.
  if (const Names& read = uses[0].node->inputs;
      uses[0].is({"Conv"}) && read.size() > 2 && mentions(read[2], {"/batchnorm"}))
    return Finding::parameter;
  const bool is_of_norm =
      is_in_norm && stored.data().count() > 1 &&
      (stored.name.starts_with(scope + "Reshape") || stored.name.starts_with("const_fold_opt"));
  // These layers negate, reshape or transpose their variables first, and tf2onnx keeps only the
  // result.
  if (stored.data().rank() > 0 && uses[0].is({"Mul", "Add"}) &&
      (is_of_norm || mentions("/" + reader, {"/p_re_lu", "/group_normalization"}))) {
    return Finding::parameter;
  }
  if (is_operand_of_op(stored.name)) return Finding::constant;
  if (is_computed_in_tensorflow(stored)) return Finding::undecided;
  return std::nullopt;
}

}  // namespace

bool is_operand_of_op(const std::string& name) {
  return mentions(name, {"/x:0", "/y:0", "/Const"});
}

bool is_mean_pixel(const LazyTensor& data) {
  constexpr double kDarkest = 64;
  return data.count() == kColours && bounds_of(data).second < -kDarkest;
}

bool is_trial_step(const Use& use, const UseIndex& index) {
  const auto is_loop = [](const Use& other) { return other.is({"Loop"}); };
  return !is_loop(use) && mentions(use.node->name, {"_cell"}) &&
         std::ranges::any_of(index.readers_of(use.node->inputs.at(use.input)), is_loop);
}

bool is_round(double number) {
  return static_cast<float>(std::stod(fmt::format("{:.3g}", number))) == static_cast<float>(number);
}

bool is_added_literal(const Use& use, const LazyTensor& data, const UseIndex& index) {
  if (!use.is({"Add"}) || data.count() != 1 || mentions(use.node->name, {"BiasAdd"}) ||
      !use.node->inputs[use.input].starts_with("const_fold_opt"))
    return false;
  const OnnxNode* before = index.maker_of(use.node->inputs.at(1 - use.input));
  return is_round(data.read(0, 1).item().real()) ||
         (before != nullptr && Use{before, 2}.is_layer() && before->inputs.size() > 2);
}

bool has_folded_bias(const OnnxNode& convolution) {
  return convolution.inputs.size() > 2 && convolution.inputs[2].starts_with("onnx::Conv");
}

bool is_plain_mask(const Stored& stored, Exporter exporter) {
  const bool was_held =
      exporter == Exporter::torchscript
          ? !is_anonymous(stored.name) && !stored.name.starts_with('/')
          : exporter == Exporter::tensorflow && mentions(stored.name, {"ReadVariableOp"});
  if (!was_held || mentions(stored.name, {"mask", "Mask"})) return true;
  // GPT's causal mask is called `bias`.
  const Tensor data = stored.data().load();
  const Tensor is_below = reshape(iota(data.size(-2)), {-1, 1}) >= iota(data.size(-1));
  const auto fills = [&](const Tensor& part) {
    return are_equal(broadcast_to(cast(part, data.dtype()), data.shape()).clone(), data);
  };
  return fills(is_below) || fills(logical_not(is_below));
}

Finding infer_finding(const Stored& stored, const Uses& uses, const UseIndex& index,
                      Exporter exporter) {
  // What an edit has added under such a name, as for a head's mean, is a literal.
  if (stored.name.starts_with("/tutti/") || std::ranges::all_of(uses, &Use::is_inert))
    return Finding::constant;
  if (exporter == Exporter::torchscript) return in_torchscript(stored, uses, index);
  // A variable may be an exponent or a bound.
  const auto may_learn = [&](const Use& use) {
    return exporter == Exporter::tensorflow && use.is({"Pow", "Clip"}) &&
           (mentions(stored.name, {"ReadVariableOp"}) || is_computed_in_tensorflow(stored));
  };
  if (std::ranges::all_of(uses, &Use::is_setting) && std::ranges::none_of(uses, may_learn))
    return Finding::constant;
  if (exporter == Exporter::tutti)
    return stored.name.starts_with("/constant") ? Finding::constant : Finding::parameter;
  const LazyTensor& data = stored.data();
  if (exporter == Exporter::tensorflow) {
    if (const std::optional<Finding> told = in_tensorflow(stored, uses, index)) return *told;
  }
  // A layer with one output has a bias of one element. Other single numbers are literals.
  if (data.rank() > 0 && is_layer_weight(uses, index)) return Finding::parameter;
  if (data.count() == 1) return Finding::constant;
  return is_named_as_parameter(stored) ? Finding::parameter : Finding::undecided;
}

}  // namespace tutti::onnx_import
