#pragma once

// A GEMM whose b is packed beforehand, so that one packing can serve many products, as in a
// recurrence. Packing takes about as long as multiplying a few rows by it.

#include "core/backends/cpu/simd/narrow_kernels.h"

namespace tutti::cpu {

class PrepackedGemm {
 public:
  /// Takes the sizes and `may_round`.
  explicit PrepackedGemm(const Gemm& shape);

  int64_t packed_floats() const { return layers_ * panels_ * panel_floats_; }
  int64_t workspace_floats() const { return parts_ * part_floats_; }

  /// Reads only b and its sizes.
  void pack(const Gemm& gemm, float* packed, float* workspace) const;
  /// `gemm.b.data` is what `pack` wrote.
  void operator()(const Gemm& gemm, float* workspace) const;

 private:
  int64_t offset_of(int64_t term, int64_t panel) const {
    return ((term / depth_ * panels_) + panel) * panel_floats_;
  }

  Microkernels kernels_ = microkernels();
  std::optional<NarrowKernels> narrow_;
  int64_t depth_;  ///< Of a layer. The packed b is [layers, panels, words, width].
  int64_t layers_;
  int64_t panels_;
  int64_t panel_floats_;
  int64_t part_floats_;
  int parts_;
};

}  // namespace tutti::cpu
