#pragma once

// What cuBLASLt and cuDNN are documented to compute, from nothing but what they would be told.

#include "core/backends/cuda/attention.h"
#include "core/backends/cuda/convolution.h"
#include "core/backends/cuda/gemm.h"

namespace tutti::cuda {

/// Through the host's BLAS. Throws if an operand is less aligned than `gemm` says.
void run_on_host(const Gemm& gemm, const Launch& launch);
void run_on_host(const Convolution& convolution, const Launch& launch);
void run_on_host(const Attention& attention, const Launch& launch);

}  // namespace tutti::cuda
