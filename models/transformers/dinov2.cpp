// Oquab et al. (2023), "DINOv2: Learning Robust Visual Features without Supervision": a ViT with
// layer scale and stochastic depth, whose largest size has SwiGLU.

#include "models/transformers/patch_embeddings.h"

namespace tutti::hf {
namespace {

class Dinov2Block final : public EncoderPart {
 public:
  Dinov2Block(const EncoderOptions& o, HfConfig& config)
      : EncoderPart(o),
        is_gated_(config.flag("use_swiglu_ffn", false)),
        inner_(static_cast<int64_t>(static_cast<double>(o.width) * config.number("mlp_ratio", 4))),
        drop_path_(config.rate("drop_path_rate", 0)),
        norm1_(add_norm("norm1")),
        attention_(add<SelfAttention>("attention.attention", o,
                                      config.flag("qkv_bias", true) ? Bias::yes : Bias::no)),
        out_(add_linear("attention.output.dense", o.width, o.width)),
        norm2_(add_norm("norm2")) {
    if (is_gated_) inner_ = round_up(inner_ * 2 / 3, 8);
    up_ = &add_linear(is_gated_ ? "mlp.weights_in" : "mlp.fc1", o.width,
                      is_gated_ ? 2 * inner_ : inner_);
    down_ = &add_linear(is_gated_ ? "mlp.weights_out" : "mlp.fc2", inner_, o.width);
    const Initializer first_scale = init::constant(config.number("layerscale_value", 1));
    scale1_ = parameter("layer_scale1.lambda1", {o.width}, first_scale);
    scale2_ = parameter("layer_scale2.lambda1", {o.width}, first_scale);
  }

 private:
  /// Stochastic depth leaves a branch out for whole samples.
  Tensor branch(const Tensor& x) const {
    if (drop_path_ == 0) return x;
    return x * dropout(ones({x.dtype(), {x.size(0), 1, 1}}), drop_path_);
  }

  Tensor activated(const Tensor& x) const {
    if (!is_gated_) return options().activation(x);
    const Tensor gate = silu(slice(x, -1, 0, inner_));
    return gate * slice(x, -1, inner_, 2 * inner_);
  }

  Tensor forward(const Tensor& x) override {
    const Tensor y = x + branch(dropped(out_(attention_(norm1_(x)))) * scale1_);
    return y + branch((*down_)(activated((*up_)(norm2_(y))))*scale2_);
  }

  bool is_gated_;
  int64_t inner_;
  double drop_path_;
  LayerNorm& norm1_;
  SelfAttention& attention_;
  Linear& out_;
  LayerNorm& norm2_;
  Linear* up_;
  Linear* down_;
  Variable scale1_;
  Variable scale2_;
};

class Dinov2 final : public HfModel {
 public:
  explicit Dinov2(const Blueprint& blueprint)
      : HfModel(blueprint, {"Dinov2", "dinov2", "classifier", true}) {
    HfConfig& config = blueprint.config;
    config.ignore({"apply_layernorm", "out_features", "out_indices", "reshape_hidden_states",
                   "stage_names", "intermediate_size"});
    const EncoderOptions o = encoder_options(config, 0, 1e-6);
    body_.add<PatchEmbeddings>(
        "embeddings", o, config,
        PatchEmbeddings::Traits{14, true, config.flag("use_mask_token", true)});
    auto& blocks = body_.add<Sequential>("encoder.layer");
    for (int64_t i = 0; i < o.depth; ++i) blocks.append<Dinov2Block>(o, config);
    body_.add<LayerNorm>("layernorm", Shape{o.width}, o.epsilon);
    head_ =
        &add<Linear>("classifier", 2 * o.width, classifier().value().outputs, Bias::yes, o.initial);
  }

  std::vector<std::string> input_names() const override { return {"pixel_values"}; }
  std::vector<std::string> output_names() const override { return {"logits"}; }

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor tokens = body_(x);
    return (*head_)(concat({select(tokens, 1, 0), mean(slice(tokens, 1, 1, INT64_MAX), {1})}, 1));
  }

  Sequential& body_ = add<Sequential>("dinov2");
  Linear* head_;
};

}  // namespace

std::unique_ptr<HfModel> make_dinov2(const HfModel::Blueprint& blueprint) {
  return std::make_unique<Dinov2>(blueprint);
}

}  // namespace tutti::hf
