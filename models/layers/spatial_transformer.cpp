#include "models/layers/spatial_transformer.h"

#include "core/graph/context.h"
#include "core/ops/arrangement.h"
#include "core/ops/grid_sample.h"

namespace tutti {
namespace {

Tensor identity_map(const TensorType& type) {
  return Tensor::from<float>(type.shape, {1, 0, 0, 0, 1, 0});
}

}  // namespace

SpatialTransformer::SpatialTransformer(std::unique_ptr<Module> localization, int64_t features,
                                       Shape size)
    : localization_(add("localization", std::move(localization))),
      theta_(
          add<Linear>("theta", features, 6, Bias::yes, Initial{init::constant(0), identity_map})),
      size_(std::move(size)) {}

Tensor SpatialTransformer::forward(const Tensor& x) {
  if (x.rank() != 4)
    refuse("spatial_transformer", "it takes images [N, C, H, W], not " + to_string(x.shape()));
  const Tensor theta = reshape(theta_(flatten(localization_(x), 1)), {x.size(0), 2, 3});
  return grid_sample(x, affine_grid(theta, size_.empty() ? Shape{x.size(2), x.size(3)} : size_));
}

}  // namespace tutti
