#pragma once

// The architectures that `build_hf_model` chooses from, and what they share.

#include <array>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/transformers/hf_model.h"

namespace tutti::hf {

std::unique_ptr<HfModel> make_llama(const HfModel::Blueprint& blueprint);
std::unique_ptr<HfModel> make_gpt2(const HfModel::Blueprint& blueprint);
std::unique_ptr<HfModel> make_bert(const HfModel::Blueprint& blueprint);
std::unique_ptr<HfModel> make_distilbert(const HfModel::Blueprint& blueprint);
std::unique_ptr<HfModel> make_vit(const HfModel::Blueprint& blueprint);
std::unique_ptr<HfModel> make_dinov2(const HfModel::Blueprint& blueprint);

/// How transformers starts a linear layer or an embedding.
inline Initial usual_initial(HfConfig& config) {
  return {init::normal(config.number("initializer_range", 0.02)), init::constant(0)};
}

/// What the blocks of the encoders are sized by.
struct EncoderOptions {
  int64_t width;
  int64_t depth;
  HeadOptions heads;
  std::function<Tensor(const Tensor&)> activation;
  double dropout;
  double epsilon;
  Initial initial;
};

/// From the keys that BERT, ViT and DINOv2 have in common.
inline EncoderOptions encoder_options(HfConfig& config, double dropout, double epsilon) {
  const int64_t width = config.size("hidden_size", 768);
  return {.width = width,
          .depth = config.depth("num_hidden_layers", 12),
          .heads = {.heads = config.divisor("num_attention_heads", 12, width),
                    .dropout = config.rate("attention_probs_dropout_prob", dropout)},
          .activation = config.activation("hidden_act", "gelu"),
          .dropout = config.rate("hidden_dropout_prob", dropout),
          .epsilon = config.number("layer_norm_eps", epsilon),
          .initial = usual_initial(config)};
}

/// Self-attention up to its output layer. A second input is true where a token is padding.
class SelfAttention final : public Module {
 public:
  using Projections = std::array<const char*, 3>;

  explicit SelfAttention(const EncoderOptions& options, Bias bias = Bias::yes,
                         const Projections& names = {"query", "key", "value"})
      : heads_(options.heads),
        query_(add<Linear>(names[0], options.width, options.width, bias, options.initial)),
        key_(add<Linear>(names[1], options.width, options.width, bias, options.initial)),
        value_(add<Linear>(names[2], options.width, options.width, bias, options.initial)) {}

 private:
  Tensors forward_all(const Tensors& inputs) override {
    const Tensor& x = inputs[0];
    const Tensor queries = query_(x);
    const Tensor keys = key_(x);
    return {attend_in_heads(queries, keys, value_(x), heads_,
                            inputs.size() > 1 ? inputs[1] : Tensor())};
  }

  HeadOptions heads_;
  Linear& query_;
  Linear& key_;
  Linear& value_;
};

/// A module with the options of an encoder.
class EncoderPart : public Module {
 protected:
  explicit EncoderPart(EncoderOptions options) : options_(std::move(options)) {}

  const EncoderOptions& options() const { return options_; }
  Linear& add_linear(const std::string& name, int64_t inputs, int64_t outputs) {
    return add<Linear>(name, inputs, outputs, Bias::yes, options_.initial);
  }
  LayerNorm& add_norm(const std::string& name) {
    return add<LayerNorm>(name, Shape{options_.width}, options_.epsilon);
  }
  Tensor dropped(const Tensor& x) const { return dropout(x, options_.dropout); }

 private:
  EncoderOptions options_;
};

}  // namespace tutti::hf
