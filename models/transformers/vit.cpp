// Dosovitskiy et al. (2021), "An Image is Worth 16x16 Words".

#include "models/transformers/patch_embeddings.h"

namespace tutti::hf {
namespace {

class VitBlock final : public EncoderPart {
 public:
  VitBlock(const EncoderOptions& o, int64_t inner, Bias qkv_bias)
      : EncoderPart(o),
        norm1_(add_norm("layernorm_before")),
        attention_(add<SelfAttention>("attention.attention", o, qkv_bias)),
        out_(add_linear("attention.output.dense", o.width, o.width)),
        norm2_(add_norm("layernorm_after")),
        up_(add_linear("intermediate.dense", o.width, inner)),
        down_(add_linear("output.dense", inner, o.width)) {}

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor y = x + dropped(out_(attention_(norm1_(x))));
    return y + dropped(down_(options().activation(up_(norm2_(y)))));
  }

  LayerNorm& norm1_;
  SelfAttention& attention_;
  Linear& out_;
  LayerNorm& norm2_;
  Linear& up_;
  Linear& down_;
};

class Vit final : public HfModel {
 public:
  explicit Vit(const Blueprint& blueprint)
      : HfModel(blueprint, {"ViT", "vit", "classifier", true}) {
    HfConfig& config = blueprint.config;
    config.ignore({"encoder_stride", "pooler_output_size", "pooler_act"});
    const EncoderOptions o = encoder_options(config, 0, 1e-12);
    body_.add<PatchEmbeddings>("embeddings", o, config, PatchEmbeddings::Traits{16, false, false});
    auto& blocks = body_.add<Sequential>("encoder.layer");
    for (int64_t i = 0; i < o.depth; ++i) {
      blocks.append<VitBlock>(o, config.size("intermediate_size", 3072),
                              config.flag("qkv_bias", true) ? Bias::yes : Bias::no);
    }
    body_.add<Lambda>("class_token", [](const Tensor& x) { return select(x, 1, 0); });
    body_.add<LayerNorm>("layernorm", Shape{o.width}, o.epsilon);
    head_ = &add<Linear>("classifier", o.width, classifier().value().outputs, Bias::yes, o.initial);
  }

  std::vector<std::string> input_names() const override { return {"pixel_values"}; }
  std::vector<std::string> output_names() const override { return {"logits"}; }

 private:
  Tensor forward(const Tensor& x) override { return (*head_)(body_(x)); }

  Sequential& body_ = add<Sequential>("vit");
  Linear* head_;
};

}  // namespace

std::unique_ptr<HfModel> make_vit(const HfModel::Blueprint& blueprint) {
  return std::make_unique<Vit>(blueprint);
}

}  // namespace tutti::hf
