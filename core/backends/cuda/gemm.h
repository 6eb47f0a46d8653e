#pragma once

// Maps the matmul op to a cuBLASLt GEMM. It needs no NVIDIA header; nvidia/cublas.h builds the
// kernel.

#include "core/graph/op.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

/// A matmul in the terms of BLAS: C [m, n] = op(A) op(B), with column-major matrices.
///
/// A row-major matrix is its transpose in column-major order, and (X Y)' = Y' X'. So A is the
/// call's second operand and B its first, and a bias has one element for each row of C.
struct Gemm {
  struct Matrix {
    bool is_transposed = false;
    int64_t rows = 0;  ///< As it is stored, before `op`.
    int64_t columns = 0;
    int64_t leading = 0;  ///< Elements from one column to the next.
    int64_t batch_stride = 0;
    uint32_t alignment = 0;  ///< In bytes, of every column.

    auto operator<=>(const Matrix&) const = default;
  };

  DType dtype = DType::float32;
  int64_t batch = 1;
  Matrix a;
  Matrix b;
  Matrix c;
  bool adds_bias = false;
  bool adds_matrix = false;  ///< The last input, which is laid out as C is.

  auto operator<=>(const Gemm&) const = default;
};

/// What NVIDIA advises for Hopper. A kernel asks only for what its algorithm needs.
inline constexpr uint64_t kMaxMatmulWorkspaceBytes = 32 << 20;

/// Whether the call is a matmul for cuBLASLt: of 16- or 32-bit floats, and not of empty matrices.
bool is_gemm(const Call& call);
/// Asks for a row-major copy of each operand that BLAS cannot describe.
void choose_gemm_layouts(Call& call);
Gemm gemm_for(const Call& call);
/// "a float32 matmul [1, 128, 10]", by its result.
std::string to_string(const Gemm& gemm);

}  // namespace tutti::cuda
#pragma GCC visibility pop
