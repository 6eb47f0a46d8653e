#pragma once

// Sparse matrices in CSR format, and sparse-dense matmuls (SpMM).

#include <optional>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A matrix in compressed sparse rows: three ordinary tensors, which may be traced. Gradients flow
/// to the values and to the dense operand of a matmul.
///
/// Row i has the entries from `row_starts[i]` up to `row_starts[i + 1]`, in any order of columns,
/// and entries of one place add up. A program's shapes are fixed, so `columns` and `values` may
/// have spare room after the last row's entries, whose content is ignored.
class Csr {
 public:
  /// Takes integers [rows + 1] and [capacity], and numbers [capacity], as SciPy's `indptr`,
  /// `indices` and `data`. Wrong integers are refused at once or, if traced, when they are used.
  Csr(const Tensor& row_starts, const Tensor& columns, Tensor values, int64_t width);
  /// From [rows, length] of each, where a short row is filled up with zeros.
  static Csr from_padded(const Tensor& columns, const Tensor& values, int64_t width);
  /// The entries of a matrix that are not 0. It needs data, and gives tensors on the host.
  static Csr from_dense(const Tensor& matrix);

  Shape shape() const { return {row_starts_.count() - 1, width_}; }
  const Tensor& row_starts() const { return row_starts_; }
  const Tensor& columns() const { return columns_; }
  const Tensor& values() const { return values_; }
  Tensor to_dense() const;

  friend Tensor matmul(const Csr& a, const Tensor& b);
  friend Tensor matmul(const Tensor& a, const Csr& b);
  friend Csr matmul_as_csr(const Tensor& a, const Csr& b);

 private:
  struct Entries;

  Entries entries() const;
  void check_integers() const;

  Tensor row_starts_;
  Tensor columns_;
  Tensor values_;
  int64_t width_;
  std::optional<int64_t> row_length_;  ///< If all rows have one, and nothing is spare.
};

/// "float32 CSR [256, 1000000]"
std::string to_string(const Csr& matrix);

// Time and memory scale with the entries and the dense operand, never by the sparse one's full
// size.

/// [M, K] x [K, N], or x [K].
Tensor matmul(const Csr& a, const Tensor& b);
/// [M, K] or [K], x [K, N].
Tensor matmul(const Tensor& a, const Csr& b);
/// [M, K] x [K, N], where each row has, in rising order, the columns in which b has an entry.
Csr matmul_as_csr(const Tensor& a, const Csr& b);

}  // namespace tutti
#pragma GCC visibility pop
