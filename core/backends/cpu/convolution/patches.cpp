// Convolution by im2col. A patch is what the window covers at one output position (a *place*): a
// row [taps, channels]. With the weights as a matrix W [taps * channels, outputs],
//
//   y = patches W        dpatches = dy W^T        dW = patches^T dy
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
constexpr int64_t kPiece = 12;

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
      const bool goes_on = tap > 0 && (taps[i - 1] < 0 ? taps[i] < 0 : taps[i] == taps[i - 1] + 1);
      if (!goes_on) {
        runs_.push_back(
            {static_cast<int32_t>(tap * conv.inputs), 0, taps[i] < 0 ? -1 : taps[i] * conv.inputs});
      }
      runs_.back().count += static_cast<int32_t>(conv.inputs);
    }
    starts_.push_back(runs_.size());
  }

  size_t workspace_bytes() const {
    return (matrices() * matrix_floats() + parts_ * part_floats()) * sizeof(float);
  }

  void operator()(const Launch& launch) const {
    float* matrix = floats_of(launch);
    if (conv_.result != Result::weight_gradient) lay_out_weights(conv_.weight(launch), matrix);
    const int64_t unit = conv_.result == Result::input_gradient ? conv_.y_pixels : 1;
    parallel_for(parts_, places_ / unit, [&](int64_t begin, int64_t end, int part) {
      run(launch, begin * unit, end * unit, part);
    });
    if (conv_.result != Result::weight_gradient) return;
    add_up(matrix, matrix + matrix_floats(), parts_ - 1, matrix_floats(), size_ * conv_.outputs);
    put_back_weights(matrix, conv_.weight(launch));
  }

 private:
  int64_t matrices() const { return conv_.result == Result::weight_gradient ? parts_ : 1; }
  int64_t matrix_floats() const { return round_up(size_ * conv_.outputs, 16); }
  int64_t part_floats() const { return kGemmScratch + round_up(block_ * size_ + kPiece, 16); }

  /// From [outputs, channels, taps] to [taps, channels, outputs], a line of outputs at a time.
  void lay_out_weights(const float* weight, float* matrix) const {
    for_each_weight_block([&](int64_t plain, int64_t laid_out, int64_t outputs) {
      transpose(weight + plain, size_, matrix + laid_out, conv_.inputs * conv_.outputs, outputs,
                conv_.taps);
    });
  }

  void put_back_weights(const float* matrix, float* weight) const {
    for_each_weight_block([&](int64_t plain, int64_t laid_out, int64_t outputs) {
      transpose(matrix + laid_out, conv_.inputs * conv_.outputs, weight + plain, size_, conv_.taps,
                outputs);
    });
  }

  template <typename Visit>
  void for_each_weight_block(const Visit& visit) const {
    constexpr int64_t kOutputs = 32;
    const int64_t blocks = ceil_div(conv_.outputs, kOutputs);
    parallel_for(parts_, blocks, [&](int64_t begin, int64_t end, int /*part*/) {
      for (int64_t output = begin * kOutputs; output < end * kOutputs; output += kOutputs) {
        for (int64_t input = 0; input < conv_.inputs; ++input) {
          visit((output * size_) + (input * conv_.taps), (input * conv_.outputs) + output,
                std::min(kOutputs, conv_.outputs - output));
        }
      }
    });
  }

  void run(const Launch& launch, int64_t begin, int64_t end, int part) const {
    float* matrix = floats_of(launch) + (part % matrices() * matrix_floats());
    float* scratch = floats_of(launch) + (matrices() * matrix_floats()) + (part * part_floats());
    float* patches = scratch + kGemmScratch;
    const int64_t outputs = conv_.outputs;
    const Matrix weights{matrix, outputs};
    const Matrix rows{patches, size_};
    for (int64_t first = begin; first < end; first += block_) {
      const int64_t count = std::min(block_, end - first);
      float* y = conv_.y(launch) + (first * outputs);
      if (conv_.result == Result::input_gradient) {
        multiply({{y, outputs}, weights.transposed(), patches, size_, count, size_, outputs},
                 scratch);
        add_back(patches, first, count, conv_.x(launch));
        continue;
      }
      copy_out(conv_.x(launch), first, count, patches);
      multiply(conv_.result == Result::output
                   ? Gemm{rows, weights, y, outputs, count, outputs, size_}
                   : Gemm{rows.transposed(),
                          {y, outputs},
                          matrix,
                          outputs,
                          size_,
                          outputs,
                          count,
                          first > begin},
               scratch);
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
    const int64_t image_floats = conv_.x_pixels * conv_.inputs;
    const float* last_piece = x + (conv_.images * image_floats) - kPiece;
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
    const int64_t image_floats = conv_.x_pixels * conv_.inputs;
    for_each_place(first, count, [&](int64_t image, int64_t place, std::span<const Run> runs) {
      float* pixels = dx + (image * image_floats);
      if (place == 0) std::fill_n(pixels, image_floats, 0.0F);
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
