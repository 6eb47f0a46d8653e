// 3x3 convolutions by Winograd's F(4x4, 3x3), which needs 36 multiplications for a tile instead of
// 144:
//
//   y = A^T [(G w G^T) . (B^T x B)] A        dw = G^T [sum over tiles of (B^T x B) . (A dy A^T)] G
//
// Over channels, each of the 36 elementwise products is a matmul. The *source* is what the windows
// slide over, and the *target* has a pixel for each window: x and y, or dy and dx.
//
// Transforms are four times the size of weights, so only the smaller side is ever whole. With many
// tiles, the weights' transform is, and the tiles pass in blocks. With few, the tiles' transforms
// are, and the weights pass in blocks, so that main memory sees only the plain ones.
//
// The matmuls stay in float32 under mixed precision, since the way back amplifies their rounding.

#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "core/backends/cpu/convolution/convolution.h"
#include "core/backends/cpu/convolution/winograd_transforms.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {
namespace {

using Result = Convolution::Result;
constexpr int64_t kPoints = WinogradTransforms::kPoints;

// Sizes of blocks, from bench/convolutions.cpp.
constexpr int64_t kFewestChannels = 8;
constexpr int64_t kFewTiles = 192;
constexpr int64_t kManyWeights = int64_t{128} * 128;
struct Block {
  int64_t tiles;
  int64_t sources;
  int64_t targets;
};
constexpr Block kMostToConvolve{48, 128, 16};
constexpr Block kMostToDifferentiate{96, 48, 32};

struct Range {
  int64_t first = 0;
  int64_t count = 0;
};

/// Calls `visit` with each block of a range.
template <typename Visit>
void for_each_block(int64_t begin, int64_t end, int64_t size, const Visit& visit) {
  for (int64_t first = begin; first < end; first += size)
    visit(Range{first, std::min(size, end - first)});
}

/// An odd number of cache lines, so that this stride spreads over all the sets of a cache.
int64_t staggered(int64_t floats) { return (ceil_div(floats, kLineFloats) | 1) * kLineFloats; }

/// For each point, a matrix whose rows are contiguous, with room for whole vectors.
struct Points {
  Points() = default;
  Points(int64_t rows, int64_t columns)
      : row_stride(round_up(columns, kLineFloats) % 128 == 0 ? staggered(columns)
                                                             : round_up(columns, kLineFloats)),
        point_stride(staggered(rows * row_stride)),
        floats(kPoints * point_stride) {}

  /// Prefetches the next point's matrix.
  Lookahead after(const float* matrix, int64_t steps) const {
    return lookahead_along(matrix + point_stride, point_stride, steps);
  }

  int64_t row_stride = 0;
  int64_t point_stride = 0;
  int64_t floats = 0;
};

/// The source or the target, cut into tiles.
class Tiles {
 public:
  /// `corner` is how far the first tile starts outside the image.
  Tiles(const Shape& shape, int64_t stride, int64_t side, const Shape& corner, const Shape& grid)
      : channels_(shape[1]),
        image_floats_(stride * shape[2] * shape[3]),
        area_(side * side),
        per_image_(grid[0] * grid[1]) {
    for_each_index({grid[0], grid[1], side, side}, [&](const Shape& at) {
      const int64_t row = (4 * at[0]) + at[2] - corner[0];
      const int64_t column = (4 * at[1]) + at[3] - corner[1];
      const bool is_inside = row >= 0 && row < shape[2] && column >= 0 && column < shape[3];
      offsets_.push_back(is_inside ? ((row * shape[3]) + column) * stride : -1);
    });
  }

  int64_t channels() const { return channels_; }

  /// Transforms some channels of some tiles. `outside` stands for every pixel beyond the edges.
  void transform(WinogradTransforms::Transform function, float* images, Range tiles, Range channels,
                 float* outside, float* points, const Points& layout) const {
    std::array<std::array<float*, kPoints>, 2> squares;
    const auto locate = [&](int64_t tile) {
      float* image = images + (tile / per_image_ * image_floats_) + channels.first;
      const int64_t* offsets = &offsets_[tile % per_image_ * area_];
      float** square = squares[tile % 2].data();
      for (int64_t i = 0; i < area_; ++i) square[i] = offsets[i] < 0 ? outside : image + offsets[i];
      return square;
    };
    float** next = locate(tiles.first);
    for (int64_t tile = tiles.first; tile < tiles.first + tiles.count; ++tile) {
      float** square = std::exchange(next, locate(tile + 1));
      function(square, next, points, layout.point_stride, channels.count);
      points += layout.row_stride;
    }
  }

 private:
  int64_t channels_;
  int64_t image_floats_;
  int64_t area_;
  int64_t per_image_;
  std::vector<int64_t> offsets_;  ///< Of each pixel of each tile of an image, or -1.
};

const Shape& source_shape(const Convolution& conv) {
  return conv.result == Result::input_gradient ? conv.y_shape : conv.x_shape;
}
const Shape& target_shape(const Convolution& conv) {
  return conv.result == Result::input_gradient ? conv.x_shape : conv.y_shape;
}
Shape grid_of(const Convolution& conv) {
  return {ceil_div(target_shape(conv)[2], 4), ceil_div(target_shape(conv)[3], 4)};
}
Shape corner_of(const Convolution& conv) {
  const Shape& before = conv.window.pad_before;
  return conv.result == Result::input_gradient ? Shape{2 - before[0], 2 - before[1]} : before;
}

class Winograd {
 public:
  explicit Winograd(const Convolution& conv)
      : conv_(conv),
        source_(source_shape(conv),
                conv.result == Result::input_gradient ? conv.y_stride : conv.x_stride, 6,
                corner_of(conv), grid_of(conv)),
        target_(target_shape(conv),
                conv.result == Result::input_gradient ? conv.x_stride : conv.y_stride, 4, {0, 0},
                grid_of(conv)),
        tiles_(conv.images * element_count(grid_of(conv))),
        passes_weights_(tiles_ <= kFewTiles && conv.inputs * conv.outputs >= kManyWeights) {
    const int64_t sources = source_.channels();
    const int64_t targets = target_.channels();
    const Block most =
        conv.result == Result::weight_gradient ? kMostToDifferentiate : kMostToConvolve;
    if (passes_weights_) {
      block_ = {tiles_, std::min(sources, most.sources),
                std::min(targets, std::max(kernels_.width, most.targets))};
    } else {
      // A block must amortise reading the transformed weights, which do not fit the caches if
      // large.
      block_ = {std::min(tiles_, most.tiles), sources, targets};
    }
    const int64_t tasks =
        passes_weights_ ? ceil_div(targets, block_.targets) : ceil_div(tiles_, block_.tiles);
    parts_ = static_cast<int>(std::min<int64_t>(thread_count(), tasks));
    source_points_ = {block_.tiles, sources};
    target_points_ = {block_.tiles, block_.targets};
    weight_points_ = {block_.sources, block_.targets};
  }

  size_t workspace_bytes() const {
    return ((weight_copies() * weight_points_.floats) + (parts_ * part_floats())) * sizeof(float);
  }

  void operator()(const Launch& launch) const {
    if (conv_.result == Result::weight_gradient) {
      passes_weights_ ? differentiate_passing_weights(launch) : differentiate_passing_tiles(launch);
    } else {
      passes_weights_ ? convolve_passing_weights(launch) : convolve_passing_tiles(launch);
    }
  }

 private:
  /// One thread's scratch buffers.
  struct ThreadBuffers {
    float* source;
    float* target;
    float* weight;
    float* weight_points;
    float* source_points;
    float* target_points;
    float* windows;  ///< Plain weights, transposed so that the targets are innermost.
    float* zeros;
    float* waste;
  };

  static constexpr int64_t kWindowSources = 16;  ///< How many are transposed at a time.

  int64_t weight_copies() const {
    return passes_weights_ || conv_.result == Result::weight_gradient ? parts_ : 1;
  }
  int64_t widest() const { return std::max(conv_.inputs, conv_.outputs); }
  int64_t window_floats() const { return kWindowSources * 9 * block_.targets; }
  int64_t part_floats() const {
    return source_points_.floats + target_points_.floats + window_floats() +
           round_up(2 * widest(), kLineFloats);
  }

  ThreadBuffers buffers_of(const Launch& launch, int part) const {
    ThreadBuffers buffers{conv_.x(launch), conv_.y(launch), conv_.weight(launch)};
    if (conv_.result == Result::input_gradient) std::swap(buffers.source, buffers.target);
    buffers.weight_points = floats_of(launch) + (part % weight_copies() * weight_points_.floats);
    buffers.source_points =
        floats_of(launch) + (weight_copies() * weight_points_.floats) + (part * part_floats());
    buffers.target_points = buffers.source_points + source_points_.floats;
    buffers.windows = buffers.target_points + target_points_.floats;
    buffers.zeros = buffers.windows + window_floats();
    buffers.waste = std::fill_n(buffers.zeros, widest(), 0.0F);
    return buffers;
  }

  /// Calls `work(buffers, begin, end)` with each thread's part of so many blocks of a range.
  template <typename Work>
  void share(const Launch& launch, int64_t size, int64_t block, const Work& work) const {
    parallel_for(parts_, ceil_div(size, block), [&](int64_t begin, int64_t end, int part) {
      work(buffers_of(launch, part), begin * block, std::min(end * block, size));
    });
  }

  /// Transforms each source's window in the thread's scratch buffers, to or from its row of
  /// `points`.
  void transform_windows(WinogradTransforms::Transform function, const ThreadBuffers& buffers,
                         int64_t sources, int64_t targets, float* points) const {
    // The input's gradient sees the window flipped.
    const bool is_turned = conv_.result == Result::input_gradient;
    std::array<float*, 9> square;
    for (int64_t source = 0; source < sources; ++source) {
      for (int64_t i = 0; i < 9; ++i)
        square[is_turned ? 8 - i : i] = buffers.windows + (((source * 9) + i) * targets);
      function(square.data(), nullptr, points + (source * weight_points_.row_stride),
               weight_points_.point_stride, targets);
    }
  }

  /// `points` is the row of the first source.
  void spread_weights(const ThreadBuffers& buffers, Range sources, Range targets,
                      float* points) const {
    const int64_t stride = 9 * conv_.inputs;
    for_each_block(sources.first, sources.first + sources.count, kWindowSources, [&](Range some) {
      if (conv_.result == Result::output) {
        transpose(buffers.weight + (targets.first * stride) + (9 * some.first), stride,
                  buffers.windows, targets.count, targets.count, 9 * some.count);
      }
      for (int64_t i = 0; conv_.result == Result::input_gradient && i < some.count; ++i) {
        transpose(buffers.weight + ((some.first + i) * stride) + (9 * targets.first), 9,
                  buffers.windows + (i * 9 * targets.count), targets.count, targets.count, 9);
      }
      transform_windows(transforms_.spread_weight, buffers, some.count, targets.count,
                        points + ((some.first - sources.first) * weight_points_.row_stride));
    });
  }

  void collect_weights(const ThreadBuffers& buffers, Range sources, Range targets,
                       float* points) const {
    const int64_t stride = 9 * conv_.inputs;
    for_each_block(sources.first, sources.first + sources.count, kWindowSources, [&](Range some) {
      transform_windows(transforms_.collect_weight, buffers, some.count, targets.count,
                        points + ((some.first - sources.first) * weight_points_.row_stride));
      transpose(buffers.windows, targets.count,
                buffers.weight + (targets.first * stride) + (9 * some.first), stride,
                9 * some.count, targets.count);
    });
  }

  void spread_source(const ThreadBuffers& buffers, Range tiles) const {
    source_.transform(transforms_.spread_input, buffers.source, tiles, all_sources(), buffers.zeros,
                      buffers.source_points, source_points_);
  }
  void spread_target(const ThreadBuffers& buffers, Range tiles, Range targets) const {
    target_.transform(transforms_.spread_gradient, buffers.target, tiles, targets, buffers.zeros,
                      buffers.target_points, target_points_);
  }
  void collect_target(const ThreadBuffers& buffers, Range tiles, Range targets) const {
    target_.transform(transforms_.collect_output, buffers.target, tiles, targets, buffers.waste,
                      buffers.target_points, target_points_);
  }

  /// Multiplies the matrices of each point. `between(point)` is for prefetching what comes next.
  void multiply_points(const ThreadBuffers& buffers, int64_t tiles, Range sources, int64_t targets,
                       bool adds, const std::function<void(int64_t)>& between = {}) const {
    for (int64_t point = 0; point < kPoints; ++point) {
      if (between) between(point);
      const Matrix source{
          buffers.source_points + (point * source_points_.point_stride) + sources.first,
          source_points_.row_stride};
      float* target = buffers.target_points + (point * target_points_.point_stride);
      float* weight = buffers.weight_points + (point * weight_points_.point_stride);
      const int64_t target_stride = target_points_.row_stride;
      const int64_t weight_stride = weight_points_.row_stride;
      const Matrix targets_matrix{target, target_stride};
      const Matrix weights_matrix{weight, weight_stride};
      const Gemm of_weights{source.transposed(), targets_matrix, weight, weight_stride,
                            sources.count,       targets,        tiles,  adds};
      const Gemm of_targets{source, weights_matrix, target,        target_stride,
                            tiles,  targets,        sources.count, adds};
      const Gemm& gemm = conv_.result == Result::weight_gradient ? of_weights : of_targets;
      std::array next{weight_points_.after(weight, gemm.depth),
                      source_points_.after(source.data, gemm.depth),
                      target_points_.after(target, gemm.depth)};
      kernels_.multiply(gemm, kernels_.width, next);
    }
  }

  /// The memory bus would idle during the matmuls, so each prefetches some of the `wanted` weights.
  void multiply_block_of_weights(const ThreadBuffers& buffers, Range sources, Range targets,
                                 Range wanted, bool adds) const {
    const bool by_source = conv_.result == Result::input_gradient;
    const Range rows = by_source ? wanted : targets;
    const Range columns = by_source ? targets : wanted;
    multiply_points(buffers, tiles_, sources, targets.count, adds, [&](int64_t point) {
      const int64_t lines = ceil_div(9 * columns.count, kLineFloats);
      const int64_t share = ceil_div(rows.count * lines, kPoints);
      int64_t row = point * share / lines;
      for (int64_t i = 0, line = point * share % lines; i < share && row < rows.count; ++i) {
        __builtin_prefetch(buffers.weight +
                               (9 * (((rows.first + row) * conv_.inputs) + columns.first)) +
                               (line * kLineFloats),
                           0, 2);
        if (++line == lines) line = 0, ++row;
      }
    });
  }

  Range all_sources() const { return {0, source_.channels()}; }
  Range all_targets() const { return {0, target_.channels()}; }

  void convolve_passing_tiles(const Launch& launch) const {
    share(launch, source_.channels(), kWindowSources,
          [&](const ThreadBuffers& buffers, int64_t begin, int64_t end) {
            spread_weights(buffers, {begin, end - begin}, all_targets(),
                           buffers.weight_points + (begin * weight_points_.row_stride));
          });
    share(launch, tiles_, block_.tiles,
          [&](const ThreadBuffers& buffers, int64_t begin, int64_t end) {
            for_each_block(begin, end, block_.tiles, [&](Range tiles) {
              spread_source(buffers, tiles);
              multiply_points(buffers, tiles.count, all_sources(), target_.channels(), false);
              collect_target(buffers, tiles, all_targets());
            });
          });
  }

  void convolve_passing_weights(const Launch& launch) const {
    share(launch, target_.channels(), block_.targets,
          [&](const ThreadBuffers& buffers, int64_t begin, int64_t end) {
            spread_source(buffers, {0, tiles_});
            for_each_block(begin, end, block_.targets, [&](Range targets) {
              for_each_block(0, source_.channels(), block_.sources, [&](Range sources) {
                spread_weights(buffers, sources, targets, buffers.weight_points);
                multiply_block_of_weights(buffers, sources, targets,
                                          {sources.first + sources.count, sources.count},
                                          sources.first > 0);
              });
              collect_target(buffers, {0, tiles_}, targets);
            });
          });
  }

  void differentiate_passing_tiles(const Launch& launch) const {
    share(launch, tiles_, block_.tiles,
          [&](const ThreadBuffers& buffers, int64_t begin, int64_t end) {
            for_each_block(begin, end, block_.tiles, [&](Range tiles) {
              spread_source(buffers, tiles);
              spread_target(buffers, tiles, all_targets());
              multiply_points(buffers, tiles.count, all_sources(), target_.channels(),
                              tiles.first > begin);
            });
          });
    float* sums = floats_of(launch);
    add_up(sums, sums + weight_points_.floats, parts_ - 1, weight_points_.floats,
           weight_points_.floats);
    share(launch, source_.channels(), kWindowSources,
          [&](const ThreadBuffers& buffers, int64_t begin, int64_t end) {
            collect_weights(buffers, {begin, end - begin}, all_targets(),
                            sums + (begin * weight_points_.row_stride));
          });
  }

  void differentiate_passing_weights(const Launch& launch) const {
    share(launch, target_.channels(), block_.targets,
          [&](const ThreadBuffers& buffers, int64_t begin, int64_t end) {
            spread_source(buffers, {0, tiles_});
            for_each_block(begin, end, block_.targets, [&](Range targets) {
              spread_target(buffers, {0, tiles_}, targets);
              for_each_block(0, source_.channels(), block_.sources, [&](Range sources) {
                multiply_block_of_weights(buffers, sources, targets, sources, false);
                collect_weights(buffers, sources, targets, buffers.weight_points);
              });
            });
          });
  }

  Convolution conv_;
  Tiles source_;
  Tiles target_;
  int64_t tiles_;
  bool passes_weights_;
  Microkernels kernels_ = microkernels();
  WinogradTransforms transforms_ = winograd_transforms();
  Block block_;
  int parts_;
  Points source_points_;
  Points target_points_;
  Points weight_points_;
};

}  // namespace

bool suits_winograd(const Convolution& convolution) {
  const Window& window = convolution.window;
  if (window.size != Shape{3, 3} || window.stride != Shape{1, 1} ||
      window.dilation != Shape{1, 1} ||
      std::min(convolution.inputs, convolution.outputs) < kFewestChannels) {
    return false;
  }
  // Tiles overhang a small image, and transforming a pair of channels' weights costs as much as
  // their matmuls for several tiles.
  constexpr int64_t kTilesPerTransform = 8;
  const int64_t tiles = convolution.images * element_count(grid_of(convolution));
  return 2 * kPoints * (tiles + kTilesPerTransform) <=
         9 * convolution.images * convolution.y_pixels;
}

Kernel bind_winograd(const Convolution& convolution) {
  Winograd winograd(convolution);
  const size_t workspace_bytes = winograd.workspace_bytes();
  return {std::move(winograd), workspace_bytes, "winograd"};
}

}  // namespace tutti::cpu
