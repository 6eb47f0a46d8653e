#pragma once

// The inner loops of products, compiled for each instruction set.

#include "core/cpu/gemm.h"

namespace tutti::cpu {

struct Microkernels {
  int64_t lanes;  ///< Floats in a vector.
  int64_t width;  ///< Columns in a panel: those of c that are in registers at a time.

  /// Multiplies factors where they lie, so b should fit the second-level cache. Its panels are
  /// `panel_stride` apart, and their rows are contiguous and readable up to a whole vector.
  void (*multiply)(const Product& product, int64_t panel_stride);
  /// Copies a matrix whose rows are contiguous into panels [rows, width], filled up with zeros.
  void (*pack)(Matrix from, int64_t rows, int64_t columns, float* panels);
  /// Does so many operations on registers alone.
  float (*spin)(int64_t flops);
};

/// Those for the processor at hand.
Microkernels microkernels();

}  // namespace tutti::cpu
