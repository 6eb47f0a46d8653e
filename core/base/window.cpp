#include "core/base/window.h"

#include "core/base/layout.h"

namespace tutti {

Shape spatial_shape(const Shape& shape) { return {shape.begin() + 2, shape.end()}; }

Shape window_places(const Window& window, const Shape& spatial) {
  Shape places(spatial.size());
  for (size_t axis = 0; axis < spatial.size(); ++axis) {
    const int64_t reach = (window.dilation[axis] * (window.size[axis] - 1)) + 1;
    const int64_t room = window.pad_before[axis] + spatial[axis] + window.pad_after[axis] - reach;
    places[axis] = room < 0 ? 0 : (room / window.stride[axis]) + 1;
  }
  return places;
}

std::vector<int32_t> window_taps(const Window& window, const Shape& spatial) {
  std::vector<int32_t> taps;
  for_each_index(window_places(window, spatial), [&](const Shape& place) {
    for_each_index(window.size, [&](const Shape& tap) {
      int64_t position = 0;
      for (size_t axis = 0; axis < spatial.size() && position >= 0; ++axis) {
        const int64_t at = (place[axis] * window.stride[axis]) +
                           (tap[axis] * window.dilation[axis]) - window.pad_before[axis];
        position = at < 0 || at >= spatial[axis] ? -1 : (position * spatial[axis]) + at;
      }
      taps.push_back(static_cast<int32_t>(position));
    });
  });
  return taps;
}

}  // namespace tutti
