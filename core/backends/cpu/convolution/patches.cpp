// Convolution by im2col. A patch is what the window covers at one output position (a *place*): a
// row [taps, channels]. With the weights as a matrix W [outputs, taps * channels],
//
//   y = patches W^T        dpatches = dy W        dW = dy^T patches
//
// Patches exist only for a block of places at a time, so they stay in the cache. A table says which
// pixels each one covers, so this serves every window and dimension.

#include <algorithm>
#include <cstring>

#include "core/backends/cpu/convolution/convolution.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {
namespace {

using Result = Convolution::Result;

/// Floats of a patch that are contiguous in the image too.
struct Run {
  int32_t to;
  int32_t count;
  int64_t from;  ///< Or -1 in the padding.
};

/// Short runs move as one piece of this many floats, of which the next run overwrites the excess.
constexpr int64_t kPiece = 16;

class Patches {
 public:
  explicit Patches(const Convolution& conv)
      : conv_(conv), size_(conv.taps * conv.inputs), places_(conv.images * conv.y_pixels) {
    // Each block must amortise packing the weights into panels, so it cannot be short.
    constexpr int64_t kBlockFloats = 32 * 1024;
    block_ = std::min(places_, std::clamp<int64_t>(kBlockFloats / size_ / 6 * 6, 288, 1536));
    // Places of one image add to the same pixels of its gradient.
    const int64_t tasks = conv.result == Result::input_gradient ? conv.images : places_;
    parts_ = static_cast<int>(std::min<int64_t>(threads_for(places_ * size_), tasks));

    const std::vector<int32_t> taps = window_taps(conv.window, spatial_shape(conv.x_shape));
    for (int64_t i = 0; i < std::ssize(taps); ++i) {
      const int64_t tap = i % conv.taps;
      if (tap == 0) starts_.push_back(runs_.size());
      const bool goes_on =
          tap > 0 && (taps[i - 1] < 0 ? taps[i] < 0 : is_dense() && taps[i] == taps[i - 1] + 1);
      if (!goes_on) {
        runs_.push_back({static_cast<int32_t>(tap * conv.inputs), 0,
                         taps[i] < 0 ? -1 : taps[i] * conv.x_stride});
      }
      runs_.back().count += static_cast<int32_t>(conv.inputs);
    }
    starts_.push_back(runs_.size());
  }

  size_t workspace_bytes() const {
    return ((copies() * matrix_floats()) + (parts_ * part_floats())) * sizeof(float);
  }

  void operator()(const Launch& launch) const {
    float* weight = conv_.weight(launch);
    float* matrix = matrix_of(launch, 0);
    if (conv_.result != Result::weight_gradient && !is_weight_a_matrix())
      transpose_outputs(weight, matrix, conv_.inputs, conv_.taps);
    const int64_t unit = conv_.result == Result::input_gradient ? conv_.y_pixels : 1;
    parallel_for(parts_, places_ / unit, [&](int64_t begin, int64_t end, int part) {
      run(launch, begin * unit, end * unit, part);
    });
    if (conv_.result != Result::weight_gradient) return;
    add_up(matrix, matrix_of(launch, 1), parts_ - 1, matrix_floats(), size_ * conv_.outputs);
    if (!is_weight_a_matrix()) transpose_outputs(matrix, weight, conv_.taps, conv_.inputs);
  }

 private:
  bool is_dense() const { return conv_.x_stride == conv_.inputs; }
  bool is_weight_a_matrix() const { return conv_.taps == 1 || conv_.inputs == 1; }
  /// Each thread sums a gradient of its own.
  int64_t matrices() const { return conv_.result == Result::weight_gradient ? parts_ : 1; }
  int64_t copies() const { return matrices() - (is_weight_a_matrix() ? 1 : 0); }
  int64_t matrix_floats() const { return round_up(size_ * conv_.outputs, 16); }
  int64_t part_floats() const { return kGemmScratch + round_up(block_ * size_ + kPiece, 16); }

  float* matrix_of(const Launch& launch, int part) const {
    const int64_t copy = (part % matrices()) - (is_weight_a_matrix() ? 1 : 0);
    return copy < 0 ? conv_.weight(launch) : floats_of(launch) + (copy * matrix_floats());
  }

  /// Transposes each output's weights, between [channels, taps] and [taps, channels].
  void transpose_outputs(const float* from, float* to, int64_t rows, int64_t columns) const {
    parallel_for(parts_, conv_.outputs, [&](int64_t output, int64_t end, int /*part*/) {
      for (; output < end; ++output)
        transpose(from + (output * size_), columns, to + (output * size_), rows, rows, columns);
    });
  }

  void run(const Launch& launch, int64_t begin, int64_t end, int part) const {
    float* matrix = matrix_of(launch, part);
    float* scratch = floats_of(launch) + (copies() * matrix_floats()) + (part * part_floats());
    float* patches = scratch + kGemmScratch;
    const int64_t outputs = conv_.outputs;
    const Matrix weights{matrix, size_};
    const Matrix rows{patches, size_};
    for (int64_t first = begin; first < end; first += block_) {
      const int64_t count = std::min(block_, end - first);
      float* y = conv_.y(launch) + (first * conv_.y_stride);
      const Matrix ys{y, conv_.y_stride};
      Gemm gemm{ys, weights, patches, size_, count, size_, outputs};
      if (conv_.result == Result::output)
        gemm = {rows, weights.transposed(), y, conv_.y_stride, count, outputs, size_};
      if (conv_.result == Result::weight_gradient)
        gemm = {ys.transposed(), rows, matrix, size_, outputs, size_, count, first > begin};
      gemm.may_round = conv_.may_round;
      if (conv_.result != Result::input_gradient) copy_out(conv_.x(launch), first, count, patches);
      multiply(gemm, scratch);
      if (conv_.result == Result::input_gradient) add_back(patches, first, count, conv_.x(launch));
    }
  }

  /// Calls `visit(image, place within it, runs)`.
  template <typename Visit>
  void for_each_place(int64_t first, int64_t count, const Visit& visit) const {
    int64_t image = first / conv_.y_pixels;
    for (int64_t place = first % conv_.y_pixels; count > 0; --count) {
      visit(image, place, std::span(&runs_[starts_[place]], starts_[place + 1] - starts_[place]));
      if (++place == conv_.y_pixels) place = 0, ++image;
    }
  }

  void copy_out(const float* x, int64_t first, int64_t count, float* patch) const {
    const int64_t image_floats = conv_.x_pixels * conv_.x_stride;
    const float* last_piece =
        x + (conv_.images * image_floats) - (conv_.x_stride - conv_.inputs) - kPiece;
    for_each_place(first, count, [&](int64_t image, int64_t /*place*/, std::span<const Run> runs) {
      for (const Run& run : runs) {
        const float* from = x + (image * image_floats) + run.from;
        if (run.from < 0) {
          std::fill_n(patch + run.to, run.count, 0.0F);
        } else if (run.count <= kPiece && from <= last_piece) {
          std::memcpy(patch + run.to, from, kPiece * sizeof(float));
        } else {
          std::memcpy(patch + run.to, from, run.count * sizeof(float));
        }
      }
      patch += size_;
    });
  }

  void add_back(const float* patch, int64_t first, int64_t count, float* dx) const {
    const int64_t image_floats = conv_.x_pixels * conv_.x_stride;
    for_each_place(first, count, [&](int64_t image, int64_t place, std::span<const Run> runs) {
      float* pixels = dx + (image * image_floats);
      const int64_t dense_floats = is_dense() ? image_floats : conv_.inputs;
      for (int64_t i = 0; place == 0 && i < image_floats;
           i += std::max(dense_floats, conv_.x_stride))
        std::fill_n(pixels + i, dense_floats, 0.0F);
      for (const Run& run : runs) {
        if (run.from < 0) continue;
        float* sums = pixels + run.from;
        const float* terms = patch + run.to;
        if (run.count > kPiece) {
          add_(sums, sums, terms, run.count);
        } else {
          for (int32_t i = 0; i < run.count; ++i) sums[i] += terms[i];
        }
      }
      patch += size_;
    });
  }

  Convolution conv_;
  int64_t size_;    ///< Of a patch.
  int64_t places_;  ///< In all images.
  int64_t block_;
  int parts_;
  std::vector<Run> runs_;
  std::vector<size_t> starts_;  ///< Of each place's runs.
  simd::AddRows add_ = simd::add_rows();
};

}  // namespace

Kernel bind_patches(const Convolution& convolution) {
  Patches patches(convolution);
  const size_t workspace_bytes = patches.workspace_bytes();
  return {std::move(patches), workspace_bytes, "patches"};
}

}  // namespace tutti::cpu
