#include "models/transformers/patch_embeddings.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/base/cubic.h"
#include "core/graph/context.h"

namespace tutti::hf {
namespace {

/// The matrix [to, from] of PyTorch's bicubic interpolation.
Tensor bicubic_weights(int64_t from, int64_t to) {
  constexpr double kSharpness = -0.75;
  std::vector<float> weights(to * from);
  for (int64_t i = 0; i < to; ++i) {
    const double centre =
        ((static_cast<double>(i) + 0.5) * static_cast<double>(from) / static_cast<double>(to)) -
        0.5;
    const auto left = static_cast<int64_t>(std::floor(centre));
    for (int64_t tap = left - 1; tap <= left + 2; ++tap) {
      const double distance = std::abs(centre - static_cast<double>(tap));
      weights[(i * from) + std::clamp<int64_t>(tap, 0, from - 1)] += static_cast<float>(
          distance <= 1 ? near_cubic(distance, kSharpness) : far_cubic(distance, kSharpness));
    }
  }
  return Tensor::from({to, from}, weights);
}

}  // namespace

PatchEmbeddings::PatchEmbeddings(const EncoderOptions& o, HfConfig& config, const Traits& traits)
    : EncoderPart(o),
      interpolates_(traits.interpolates),
      patch_(config.size("patch_size", traits.usual_patch)),
      side_(config.size("image_size", 224) / patch_),
      class_token_(parameter("cls_token", {1, 1, o.width}, o.initial.weight)),
      positions_(
          parameter("position_embeddings", {1, 1 + (side_ * side_), o.width}, o.initial.weight)),
      projection_(add<Conv>("patch_embeddings.projection", config.size("num_channels", 3), o.width,
                            Shape{patch_, patch_}, ConvOptions{.stride = {patch_}}, Bias::yes,
                            o.initial)) {
  // Only pretraining reads it, but a checkpoint is not whole without it.
  if (traits.has_mask_token) parameter("mask_token", {1, o.width}, zeros).set_frozen(true);
}

Tensor PatchEmbeddings::positions_for(int64_t rows, int64_t columns) const {
  if (rows == side_ && columns == side_) return positions_;
  if (!interpolates_)
    refuse("embeddings", fmt::format("it takes images of {0} x {0}; resize them", side_ * patch_));
  const int64_t width = options().width;
  const Tensor grid = reshape(slice(positions_, 1, 1, INT64_MAX), {side_, side_ * width});
  const Tensor taller = reshape(matmul(bicubic_weights(side_, rows), grid), {rows, side_, width});
  const Tensor resized = matmul(bicubic_weights(side_, columns), taller);
  return concat({slice(positions_, 1, 0, 1), reshape(resized, {1, rows * columns, width})}, 1);
}

Tensor PatchEmbeddings::forward(const Tensor& x) {
  const Tensor patches = projection_(cast(x, DType::float32));
  const Tensor first = broadcast_to(class_token_, {x.size(0), 1, options().width});
  return dropped(concat({first, transpose(flatten(patches, 2))}, 1) +
                 positions_for(patches.size(2), patches.size(3)));
}

}  // namespace tutti::hf
