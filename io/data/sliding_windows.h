#pragma once

// Sliding-window inference: a model that takes crops labels a whole image, one window at a time,
// each at the scale at which evaluation would show it.

#include <span>
#include <vector>

#include "io/data/pipeline.h"

namespace tutti {

class SlidingWindows {
 public:
  /// Whether a pipeline's samples are one image each, which it could crop or scale.
  static bool suit(const Pipeline& data);

  /// Decodes a sample's image. A `BadSample` leaves the place to the caller.
  SlidingWindows(const Pipeline& data, int64_t sample);

  /// The windows as the model takes them.
  const Pipeline& windows() const { return *windows_; }
  /// Enters a window's labels, at whatever resolution the model gives them.
  void enter(int64_t window, std::span<const int64_t> labels, int64_t height, int64_t width);

  /// The image's height and width, upright.
  Shape shape() const { return {down_.size, across_.size}; }
  /// For each of its pixels, the label from the window whose centre is nearest.
  const std::vector<int64_t>& labels() const { return labels_; }

 private:
  /// The fewest evenly spaced windows that cover one axis.
  struct Cover {
    int64_t size = 0;
    int64_t window = 0;

    int64_t count() const { return ceil_div(size, window); }
    /// It is negative if the window is larger than the image, and so padded.
    int64_t start(int64_t i) const;
    /// The first pixel that window `i` labels.
    int64_t border(int64_t i) const;
  };
  class Crops;

  Cover down_;
  Cover across_;
  std::optional<Pipeline> windows_;
  std::vector<int64_t> labels_;
};

}  // namespace tutti
