#pragma once

// Packs a GEMM's operands as the microkernels read them: b into panels, and for the narrow kernels
// a into lines. Each function takes a block, which has no more depth than its kernels allow.

#include "core/backends/cpu/simd/narrow_kernels.h"

namespace tutti::cpu {

/// Into panels [depth, kernels.width].
void pack_panels(const Microkernels& kernels, const Gemm& block, float* panels);

/// Into panels [narrow.words(depth), width]. `lines` is scratch for `kLineFloats` lines.
void pack_panels(const NarrowKernels& narrow, int64_t width, const Gemm& block, float* panels,
                 float* lines);

/// How many rows of a are packed at a time, at most: whole vectors and whole tiles.
inline constexpr int64_t kMostLines = 4 * Microkernels::kStripRows;

/// The block with its a packed into `lines`, and its depth in pairs.
Gemm with_packed_lines(const NarrowKernels& narrow, Gemm block, float* lines);

/// From one packed line to the next.
int64_t line_stride(const NarrowKernels& narrow, int64_t depth);

/// Whether the narrow kernels' faster products outweigh their overheads: packing each operand, and
/// ending each tile. The longer the sides, the less those count.
bool repays_rounding(const Gemm& gemm, NarrowFormat format, bool is_b_packed = false);

}  // namespace tutti::cpu
