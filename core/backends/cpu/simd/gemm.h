#pragma once

// Matrix multiplication (GEMM) in float32. Each element is summed in an order that the shapes and
// the number of threads decide.

#include <algorithm>
#include <cstdint>

namespace tutti::cpu {

struct Matrix {
  const float* data = nullptr;
  int64_t row_stride = 0;
  int64_t column_stride = 1;

  Matrix transposed() const { return {data, column_stride, row_stride}; }
  Matrix from(int64_t row, int64_t column) const {
    return {data + (row * row_stride) + (column * column_stride), row_stride, column_stride};
  }
};

/// c [rows, columns] = a [rows, depth] b [depth, columns], where the rows of c are contiguous, and
/// so are the rows or the columns of each operand.
struct Gemm {
  Matrix a;
  Matrix b;
  float* c = nullptr;
  int64_t c_stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool adds = false;  ///< Whether to add to what c holds.
  /// Otherwise, what to add to, if anything. Its rows are contiguous, and a bias repeats one.
  Matrix addend;
  /// Whether the operands may be rounded to 16 bits, if that is faster.
  bool may_round = false;

  // Parts of it, with at most `count` rows, columns or terms.
  Gemm rows_from(int64_t first, int64_t count) const {
    Gemm part = *this;
    part.a = a.from(first, 0);
    part.c += first * c_stride;
    if (addend.data != nullptr) part.addend = addend.from(first, 0);
    part.rows = std::min(count, rows - first);
    return part;
  }
  Gemm columns_from(int64_t first, int64_t count) const {
    Gemm part = *this;
    part.b = b.from(0, first);
    part.c += first;
    if (addend.data != nullptr) part.addend = addend.from(0, first);
    part.columns = std::min(count, columns - first);
    return part;
  }
  /// It adds to the sums of the earlier terms.
  Gemm terms_from(int64_t first, int64_t count) const {
    Gemm part = *this;
    part.a = a.from(0, first);
    part.b = b.from(first, 0);
    part.depth = std::min(count, depth - first);
    part.adds |= first > 0;
    return part;
  }
};

/// The size of the fewest equal blocks of at most `most`, as a multiple of `unit`.
int64_t block_size(int64_t size, int64_t most, int64_t unit);

/// How many floats `multiply` needs for copies of its operands.
inline constexpr int64_t kGemmScratch = 192 * 1024;

/// Runs on the calling thread.
void multiply(const Gemm& gemm, float* scratch);

/// A GEMM of one shape, split among the threads.
class ParallelGemm {
 public:
  ParallelGemm(int64_t rows, int64_t columns, int64_t depth, bool may_round);

  int64_t workspace_floats() const;
  void operator()(Gemm gemm, float* workspace) const;

 private:
  enum class Cut : uint8_t { rows, columns, depth };

  int parts_;
  Cut cut_;
  int64_t result_floats_;
  bool may_round_;
};

/// to[j][i] = from[i][j], for a source of so many rows and columns.
void transpose(const float* from, int64_t from_stride, float* to, int64_t to_stride, int64_t rows,
               int64_t columns);

/// Adds `terms` arrays of `count` floats, which lie `stride` apart, to a sum in their order.
void add_up(float* sum, const float* first, int64_t terms, int64_t stride, int64_t count);

}  // namespace tutti::cpu
