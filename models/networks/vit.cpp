// Dosovitskiy et al. (2021), "An Image is Worth 16x16 Words", with timm's names and initial
// weights.

#include <fmt/core.h>

#include "core/ops/ops.h"
#include "models/layers/layers.h"
#include "models/networks/families.h"

namespace tutti::families {
namespace {

constexpr double kEpsilon = 1e-6;
constexpr double kVitInitStd = 0.02;

std::unique_ptr<Module> dense(int64_t inputs, int64_t outputs) {
  return std::make_unique<Linear>(inputs, outputs, Bias::yes,
                                  Initial{init::normal(kVitInitStd), init::constant(0)});
}

class EncoderBlock : public Module {
 public:
  EncoderBlock(int64_t width, int64_t heads, int64_t inner, double rate)
      : norm1_(add<LayerNorm>("norm1", Shape{width}, kEpsilon)),
        attention_(add<Sequential>("attn")),
        norm2_(add<LayerNorm>("norm2", Shape{width}, kEpsilon)),
        mlp_(add<Sequential>("mlp")) {
    attention_.add("qkv", dense(width, 3 * width));
    attention_.add<Lambda>("heads",
                           [heads](const Tensor& x) { return attend_in_heads(x, {heads}); });
    attention_.add("proj", dense(width, width));
    attention_.add<Dropout>("proj_drop", rate);
    mlp_.add("fc1", dense(width, inner));
    mlp_.add<Lambda>("act", gelu);
    mlp_.add<Dropout>("drop1", rate);
    mlp_.add("fc2", dense(inner, width));
    mlp_.add<Dropout>("drop2", rate);
  }

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor y = x + attention_(norm1_(x));
    return y + mlp_(norm2_(y));
  }

  LayerNorm& norm1_;
  Sequential& attention_;
  LayerNorm& norm2_;
  Sequential& mlp_;
};

class VisionTransformer : public Module {
 public:
  VisionTransformer(const Setting& settings, const Shape& image)
      : width_(settings["width"].integer()),
        rate_(settings["dropout"].real()),
        head_(add("head", dense(width_, settings["outputs"].integer()))) {
    const int64_t patch = settings["patch"].integer();
    if (image[1] % patch != 0 || image[2] % patch != 0) {
      settings.reject(
          fmt::format("patches of {0} x {0} do not tile images of {1} x {2}; change 'patch'", patch,
                      image[1], image[2]));
    }
    const int64_t tokens = 1 + ((image[1] / patch) * (image[2] / patch));
    class_token_ = parameter("cls_token", {1, 1, width_}, init::normal(1e-6));
    positions_ = parameter("pos_embed", {1, tokens, width_}, init::normal(kVitInitStd));
    patches_.add<Conv>("proj", image[0], width_, Shape{patch, patch},
                       ConvOptions{.stride = {patch}});
    const auto inner =
        static_cast<int64_t>(static_cast<double>(width_) * settings["mlp_ratio"].real());
    for (int64_t i = 0; i < settings["depth"].integer(); ++i) {
      blocks_.append<EncoderBlock>(width_, head_count(settings), inner, rate_);
    }
  }

 private:
  Tensor forward(const Tensor& x) override {
    const Tensor patches = transpose(flatten(patches_(as_images(x)), 2));
    const Tensor tokens = concat({broadcast_to(class_token_, {x.size(0), 1, width_}), patches}, 1);
    return head_(norm_(select(blocks_(dropout(tokens + positions_, rate_)), 1, 0)));
  }

  int64_t width_;
  double rate_;
  Variable class_token_;
  Variable positions_;
  Sequential& patches_ = add<Sequential>("patch_embed");
  Sequential& blocks_ = add<Sequential>("blocks");
  LayerNorm& norm_ = add<LayerNorm>("norm", Shape{width_}, kEpsilon);
  Module& head_;
};

}  // namespace

void add_vit(Networks& known) {
  known.add({"vit",
             "A vision transformer, with timm's names. The defaults are ViT-B/16.",
             {width("patch", "The side of a patch, in pixels.").defaults_to(16),
              width("width", "The embedding size.").defaults_to(768),
              depth("Transformer blocks.").defaults_to(12),
              width("heads", "Attention heads.").defaults_to(12),
              option::real("mlp_ratio", "How much wider a block's hidden layer is.")
                  .defaults_to(4)
                  .at_least(1)
                  .at_most(64),
              dropout_rate(
                  "Dropout rate after the positions and each linear layer of a block but `qkv`."),
              outputs()}},
            on_images<VisionTransformer>);
}

}  // namespace tutti::families
