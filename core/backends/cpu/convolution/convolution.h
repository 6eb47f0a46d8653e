#pragma once

// The CPU's algorithms for a convolution or one of its gradients, in float32. Images have their
// channels last, and weights are row-major.

#include "core/graph/op.h"

namespace tutti::cpu {

/// The three tensors of a convolution, whichever of them a call computes.
struct Convolution {
  enum class Result : uint8_t { output, input_gradient, weight_gradient };

  explicit Convolution(const Call& call);

  // Each takes the launch's two operands and its result.
  float* x(const Launch& launch) const {
    return result == Result::input_gradient ? launch.output<float>(0) : operand(launch, 0);
  }
  float* weight(const Launch& launch) const {
    return result == Result::weight_gradient ? launch.output<float>(0) : operand(launch, 1);
  }
  float* y(const Launch& launch) const {
    if (result == Result::output) return launch.output<float>(0);
    return operand(launch, result == Result::input_gradient ? 0 : 1);
  }

  Result result = Result::output;
  Window window;
  int64_t groups;
  Shape x_shape;
  Shape y_shape;
  int64_t images;
  int64_t inputs;  ///< Channels of x.
  int64_t outputs;
  int64_t x_stride;  ///< From pixel to pixel. It exceeds the channels if they are only some groups.
  int64_t y_stride;
  int64_t x_pixels;  ///< Positions in one image.
  int64_t y_pixels;
  int64_t taps;  ///< Elements of the window.
  bool may_round;

 private:
  static float* operand(const Launch& launch, size_t i) {
    return reinterpret_cast<float*>(launch.inputs[i]);
  }
};

/// For one group, by whichever of the algorithms is fastest.
Kernel bind_ungrouped(const Convolution& convolution);
/// For any groups, by the same algorithms.
Kernel bind_grouped(const Convolution& convolution);

/// For one group, by im2col: matmuls with the windows' contents, which are copied out a block at a
/// time.
Kernel bind_patches(const Convolution& convolution);

/// Whether each group is one channel, or a few that divide a vector.
bool suits_depthwise(const Convolution& convolution);
Kernel bind_depthwise(const Convolution& convolution);

/// Whether Winograd's algorithm applies, and is faster than `bind_patches`.
bool suits_winograd(const Convolution& convolution);
Kernel bind_winograd(const Convolution& convolution);

}  // namespace tutti::cpu
