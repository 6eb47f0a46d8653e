#pragma once

// Encodes PNG files: grids of images for previews and generated samples, and segmentation masks.

#include <string>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The bytes of a PNG file that shows images [N, C, H, W] with values in 0..1 as a square grid.
/// Three channels are colours, and of any other number the first is shown in grey.
std::string image_grid_png(const Tensor& images);

/// The bytes of a PNG file whose palette indices are the labels [H, W], from 0 to 255. The
/// first `colours`, as 0xRRGGBB, replace those of Pascal VOC.
std::string mask_png(const Tensor& labels, const std::vector<uint32_t>& colours = {});
/// That palette's colours for integer labels [N, H, W], as images.
Tensor mask_colours(const Tensor& labels);

}  // namespace tutti
#pragma GCC visibility pop
