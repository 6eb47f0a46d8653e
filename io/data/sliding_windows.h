#pragma once

// Sliding-window inference: a model that takes crops covers a whole image, one window at a time,
// each at the scale at which evaluation would show it.

#include <functional>
#include <optional>

#include "io/data/pipeline.h"

namespace tutti {

class SlidingWindows {
 public:
  /// Whether a pipeline's samples begin with an image, which it could crop or scale.
  static bool suit(const Pipeline& data);
  /// Whether they are arrays, of which its transforms crop something away.
  static bool are_needed(const Pipeline& data);

  /// Decodes a sample's image. A `BadSample` leaves the place to the caller. The pipeline must
  /// outlive this.
  SlidingWindows(const Pipeline& data, int64_t sample);

  /// The windows as the model takes them.
  const Pipeline& windows() const { return *windows_; }
  /// The image's height and width, upright.
  Shape shape() const { return {down_.size, across_.size}; }
  /// Visits the pixels to which this window's centre is the nearest, each with its place in a
  /// result of the window that has some height and width.
  void for_each_pixel(int64_t window, int64_t height, int64_t width,
                      const std::function<void(int64_t pixel, int64_t place)>& visit) const;

 private:
  /// The fewest evenly spaced windows that cover one axis.
  struct Cover {
    int64_t size = 0;
    int64_t window = 0;

    int64_t count() const { return ceil_div(size, window); }
    /// It is negative if the window is larger than the image, and so padded.
    int64_t start(int64_t i) const;
    /// The first pixel that window `i` is nearest to.
    int64_t border(int64_t i) const;
  };
  class Crops;

  static std::pair<Cover, Cover> covers(const Pipeline& data, const Region& image);

  Cover down_;
  Cover across_;
  std::optional<Pipeline> windows_;
};

}  // namespace tutti
