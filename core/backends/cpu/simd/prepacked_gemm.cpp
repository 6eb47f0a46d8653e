#include "core/backends/cpu/simd/prepacked_gemm.h"

#include <algorithm>
#include <array>

#include "core/backends/cpu/simd/panels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/shape.h"

namespace tutti::cpu {
namespace {

/// A panel is read again for every few rows, so it must be small.
constexpr int64_t kLayerDepth = 256;

std::optional<NarrowKernels> narrow_kernels_for(const Gemm& shape) {
  const auto narrow = shape.may_round ? narrow_kernels() : std::nullopt;
  if (narrow && repays_rounding(shape, narrow->format, /*is_b_packed=*/true)) return narrow;
  return std::nullopt;
}

}  // namespace

PrepackedGemm::PrepackedGemm(const Gemm& shape)
    : narrow_(narrow_kernels_for(shape)),
      depth_(block_size(shape.depth,
                        narrow_ ? std::min(kLayerDepth, narrow_->most_depth) : kLayerDepth, 2)),
      layers_(ceil_div(shape.depth, depth_)),
      panels_(ceil_div(shape.columns, kernels_.width)),
      panel_floats_((narrow_ ? narrow_->words(depth_) : depth_) * kernels_.width),
      part_floats_(narrow_ ? kMostLines * line_stride(*narrow_, depth_) : 0),
      parts_(threads_for(shape.rows * shape.columns * ceil_div(shape.depth, 16))) {}

void PrepackedGemm::pack(const Gemm& gemm, float* packed, float* workspace) const {
  const int64_t width = kernels_.width;
  parallel_for(parts_, panels_, [&](int64_t begin, int64_t end, int part) {
    for (int64_t term = 0; term < gemm.depth; term += depth_) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const Gemm block{.b = gemm.b.from(term, panel * width),
                         .columns = std::min(width, gemm.columns - (panel * width)),
                         .depth = std::min(depth_, gemm.depth - term)};
        float* to = packed + offset_of(term, panel);
        if (narrow_) {
          pack_panels(*narrow_, width, block, to, workspace + (part * part_floats_));
        } else {
          pack_panels(kernels_, block, to);
        }
      }
    }
  });
}

void PrepackedGemm::operator()(const Gemm& gemm, float* workspace) const {
  const int64_t width = kernels_.width;
  const auto multiply = narrow_ ? narrow_->multiply : kernels_.multiply;
  parallel_for(parts_, panels_, [&](int64_t begin, int64_t end, int part) {
    for (int64_t row = 0; row < gemm.rows; row += kMostLines) {
      for (int64_t term = 0; term < gemm.depth; term += depth_) {
        Gemm layer = gemm.rows_from(row, kMostLines).terms_from(term, depth_);
        if (narrow_) layer = with_packed_lines(*narrow_, layer, workspace + (part * part_floats_));
        for (int64_t panel = begin; panel < end; ++panel) {
          Gemm block = layer.columns_from(panel * width, width);
          block.b = {gemm.b.data + offset_of(term, panel), width};
          std::array next{
              lookahead_along(block.b.data + panel_floats_, panel_floats_, block.depth)};
          multiply(block, panel_floats_, next);
        }
      }
    }
  });
}

}  // namespace tutti::cpu
