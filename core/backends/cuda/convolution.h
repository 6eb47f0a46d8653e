#pragma once

// Maps the convolution ops to cuDNN's problems. It needs no NVIDIA header; nvidia/cudnn.h builds
// the kernel.

#include "core/graph/op.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

/// A convolution, or one of its gradients, in the terms of cuDNN: over two or three spatial axes,
/// with every tensor dense and channels last. The shapes imply the number of groups.
struct Convolution {
  enum class Result : uint8_t {
    y,        ///< From (x, weight).
    dx,       ///< From (dy, weight).
    dweight,  ///< From (x, dy).
  };

  Result result = Result::y;
  DType dtype = DType::float32;
  Shape x;
  Shape weight;
  Shape y;
  Shape stride;
  Shape dilation;
  Shape pad_before;
  Shape pad_after;

  auto operator<=>(const Convolution&) const = default;
};

/// Whether the call is one for cuDNN: on 16- or 32-bit floats, and with no empty operand.
bool is_convolution(const Call& call);
Convolution convolution_for(const Call& call);
/// "the weight gradient of a float32 convolution of [8, 3, 32, 32] by [64, 3, 3, 3]"
std::string to_string(const Convolution& convolution);

}  // namespace tutti::cuda
#pragma GCC visibility pop
