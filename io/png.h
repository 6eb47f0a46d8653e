#pragma once

#include <string>

#include "core/tensor.h"

namespace tutti {

/// The bytes of a PNG file that shows images [N, C, H, W] with values in 0..1 as a square grid.
/// Three channels are colours, and of any other number the first is shown in grey.
std::string image_grid_png(const Tensor& images);

}  // namespace tutti
