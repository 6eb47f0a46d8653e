#pragma once

// Geometric augmentation without touching pixels: transforms edit a `Framing`, and render.h applies
// it.

#include <cstdint>

#pragma GCC visibility push(default)
namespace tutti {

/// A rectangle of an image, in pixels.
struct Region {
  int64_t top = 0;
  int64_t left = 0;
  int64_t height = 0;
  int64_t width = 0;
};

/// How a change of size blends pixels, as Pillow's filters of these names do.
enum class Filter : uint8_t { bilinear, bicubic };

/// Which part of a stored image is shown, at what size and which way round. Crops, flips and
/// changes of size only edit this, so together they cost one pass over the pixels that remain.
class Framing {
 public:
  /// A range of one of the stored image's axes, on which pixel i runs from i to i + 1.
  struct Range {
    double low;
    double high;
  };
  /// How one axis of the result maps to the stored image.
  struct Axis {
    int64_t size;
    double start;   ///< Where the first pixel begins.
    double step;    ///< From one pixel to the next. It is negative in a mirror image.
    Range visible;  ///< A pixel whose centre is outside is padding.
    Range blended;  ///< What a filter may draw on.
    Filter filter = Filter::bilinear;

    double centre(int64_t pixel) const {
      return start + ((static_cast<double>(pixel) + 0.5) * step);
    }
    bool shows(double place) const { return place >= visible.low && place < visible.high; }
  };

  /// The whole image, as it is stored.
  Framing(int64_t height, int64_t width);

  int64_t height() const { return rows_.size; }
  int64_t width() const { return columns_.size; }

  /// What of the region lies outside is padding: 0 in an image, and `mask_fill` in a mask.
  void crop(const Region& region, int64_t mask_fill = 0);
  void resize(int64_t height, int64_t width, Filter filter = Filter::bilinear);
  void flip_horizontally();
  void flip_vertically();
  void transpose();

  /// The result's axis that runs down the stored image. If it is transposed, that is its width.
  const Axis& down() const { return is_transposed_ ? columns_ : rows_; }
  const Axis& across() const { return is_transposed_ ? rows_ : columns_; }
  bool is_transposed() const { return is_transposed_; }
  /// Whether pixels have to be blended, and not only picked.
  bool is_scaled() const;
  /// How many times its size was changed. One pass would leave out the blur of all but the last.
  int scalings() const { return scalings_; }
  int64_t mask_fill() const { return mask_fill_; }

 private:
  Axis rows_;
  Axis columns_;
  bool is_transposed_ = false;
  int scalings_ = 0;
  int64_t mask_fill_ = 0;
};

}  // namespace tutti
#pragma GCC visibility pop
