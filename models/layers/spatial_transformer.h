#pragma once

// The layer of a spatial transformer network (STN), built on `affine_grid` and `grid_sample`.

#include "models/layers/linear.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Warps each image [N, C, H, W] by an affine map that it predicts from that image, after Jaderberg
/// et al. (2015). It starts as the identity.
class SpatialTransformer : public Module {
 public:
  /// `localization` makes `features` numbers of each image, in any shape. `size` is the result's
  /// {H, W}, or empty for the input's.
  SpatialTransformer(std::unique_ptr<Module> localization, int64_t features, Shape size = {});

 private:
  Tensor forward(const Tensor& x) override;

  Module& localization_;
  Linear& theta_;
  Shape size_;
};

}  // namespace tutti
#pragma GCC visibility pop
