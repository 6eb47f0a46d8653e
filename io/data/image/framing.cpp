#include "io/data/image/framing.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tutti {
namespace {

using Axis = Framing::Axis;

Axis whole(int64_t size) {
  const Framing::Range all{0, static_cast<double>(size)};
  return {.size = size, .start = 0, .step = 1, .visible = all, .blended = all};
}

double end_of(const Axis& axis) {
  return axis.start + (static_cast<double>(axis.size) * axis.step);
}

void cut(Axis& axis, int64_t first, int64_t size) {
  axis.start += static_cast<double>(first) * axis.step;
  axis.size = size;
  axis.visible = {std::max(axis.visible.low, std::min(axis.start, end_of(axis))),
                  std::min(axis.visible.high, std::max(axis.start, end_of(axis)))};
}

void scale(Axis& axis, int64_t size, Filter filter) {
  if (size != axis.size) axis.filter = filter;
  axis.step *= static_cast<double>(axis.size) / static_cast<double>(size);
  axis.size = size;
  axis.blended = axis.visible;
}

void mirror(Axis& axis) {
  axis.start = end_of(axis);
  axis.step = -axis.step;
}

}  // namespace

Framing::Framing(int64_t height, int64_t width) : rows_(whole(height)), columns_(whole(width)) {}

void Framing::crop(const Region& region, int64_t mask_fill) {
  if (region.top < 0 || region.left < 0 || region.top + region.height > height() ||
      region.left + region.width > width()) {
    mask_fill_ = mask_fill;
  }
  cut(rows_, region.top, region.height);
  cut(columns_, region.left, region.width);
}

void Framing::resize(int64_t height, int64_t width, Filter filter) {
  if (height != rows_.size || width != columns_.size) ++scalings_;
  scale(rows_, height, filter);
  scale(columns_, width, filter);
}

void Framing::flip_horizontally() { mirror(columns_); }

void Framing::flip_vertically() { mirror(rows_); }

void Framing::transpose() {
  std::swap(rows_, columns_);
  is_transposed_ = !is_transposed_;
}

bool Framing::is_scaled() const {
  return std::abs(rows_.step) != 1 || std::abs(columns_.step) != 1;
}

}  // namespace tutti
