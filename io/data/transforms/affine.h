#pragma once

// Affine maps of an image about its centre, as torchvision's `affine` defines them.

#include "io/data/image/render.h"

namespace tutti {

struct AffineMap {
  double degrees = 0;  ///< Clockwise.
  double shift_x = 0;  ///< In pixels.
  double shift_y = 0;
  double scale = 1;
  double shear_x = 0;  ///< In degrees.
  double shear_y = 0;
  bool keeps_corner = false;  ///< Whether the top left corner stays in place, and not the centre.
};

enum class Interpolation : bool { nearest, bilinear };

/// Writes an image of uint8 or float32 in the same form. What comes from outside it is 0.
void warp(const Raster& image, const AffineMap& map, Interpolation interpolation, std::byte* out);
/// In place, with the nearest label.
void warp_labels(int64_t* labels, const Region& size, const AffineMap& map, int64_t fill);

}  // namespace tutti
