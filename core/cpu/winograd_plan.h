#pragma once

#include <array>

#include "core/op.h"

namespace tutti::cpu {

/// A 3x3 correlation, cut into tiles of 2x2 results that each see 4x4 pixels. Its *source* is what
/// the windows slide over, and its *target* has one pixel for each window: x and y, or for the
/// input's gradient dy and dx.
struct WinogradPlan {
  static constexpr int64_t kPoints = 16;  ///< Of a transformed tile.
  static constexpr int64_t kBlockTiles = 36;
  static constexpr int64_t kChannelMultiple = 16;

  struct Image {
    int64_t channels;
    int64_t height;
    int64_t width;

    /// The distance between two points' matrices [tiles, channels]. The gap staggers cache sets.
    int64_t point_stride() const { return (kBlockTiles * channels) + kChannelMultiple; }
  };

  /// Whether a convolution or its gradient has the right window, and channels for which this is
  /// faster than oneDNN's direct kernels.
  static bool suits(const Call& call);
  explicit WinogradPlan(const Call& call);

  int64_t tiles() const { return images * tile_rows * tile_columns; }
  int64_t blocks() const { return ceil_div(tiles(), kBlockTiles); }
  int64_t weight_floats() const { return kPoints * source.channels * target.channels; }
  /// Where the 3x3 weights between two channels start.
  int64_t weight_offset(int64_t source_channel, int64_t target_channel) const;

  /// The offsets of a tile's pixels in the source or the target, or -1 for those outside it.
  std::array<int64_t, 16> source_pixels(int64_t tile) const {
    return pixels<4>(source, tile, padding);
  }
  std::array<int64_t, 4> target_pixels(int64_t tile) const {
    return pixels<2>(target, tile, {0, 0});
  }

  Image source;
  Image target;
  int64_t images;
  int64_t tile_rows;
  int64_t tile_columns;
  std::array<int64_t, 2> padding;
  bool is_transposed;  ///< For the input's gradient: the window is turned, and channels swap roles.

 private:
  template <int kSide>
  std::array<int64_t, kSide * kSide> pixels(const Image& image, int64_t tile,
                                            std::array<int64_t, 2> shift) const {
    const int64_t number = tile / (tile_rows * tile_columns);
    const int64_t top = (2 * (tile / tile_columns % tile_rows)) - shift[0];
    const int64_t left = (2 * (tile % tile_columns)) - shift[1];
    std::array<int64_t, kSide * kSide> offsets;
    for (int i = 0; i < kSide * kSide; ++i) {
      const int64_t row = top + (i / kSide);
      const int64_t column = left + (i % kSide);
      const bool is_inside =
          number < images && row >= 0 && row < image.height && column >= 0 && column < image.width;
      offsets[i] = is_inside
                       ? ((((number * image.height) + row) * image.width) + column) * image.channels
                       : -1;
    }
    return offsets;
  }
};

}  // namespace tutti::cpu
