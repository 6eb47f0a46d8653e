#include "core/backends/cpu/simd/prepacked_gemm.h"

#include <algorithm>
#include <array>

#include "core/backends/cpu/simd/panels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/base/shape.h"

namespace tutti::cpu {
namespace {

/// A panel is read again for each few rows, so it is small enough to stay close.
constexpr int64_t kLayerDepth = 256;

}  // namespace

PrepackedGemm::PrepackedGemm(int64_t columns, int64_t depth, std::optional<NarrowKernels> narrow,
                             int threads)
    : narrow_(narrow),
      depth_(
          block_size(depth, narrow ? std::min(kLayerDepth, narrow->most_depth) : kLayerDepth, 2)),
      layers_(ceil_div(depth, depth_)),
      panels_(ceil_div(columns, kernels_.width)),
      panel_floats_((narrow ? narrow->words(depth_) : depth_) * kernels_.width),
      part_floats_(narrow ? kMostLines * line_stride(*narrow, depth_) : 0),
      parts_(static_cast<int>(std::min<int64_t>(threads, panels_))) {}

void PrepackedGemm::pack(const Gemm& gemm, float* packed, float* workspace) const {
  const int64_t width = kernels_.width;
  parallel_for(parts_, ceil_div(gemm.columns, width), [&](int64_t begin, int64_t end, int part) {
    for (int64_t term = 0; term < gemm.depth; term += depth_) {
      for (int64_t panel = begin; panel < end; ++panel) {
        const Gemm block{.b = gemm.b.from(term, panel * width),
                         .columns = std::min(width, gemm.columns - (panel * width)),
                         .depth = std::min(depth_, gemm.depth - term)};
        float* to = packed + offset_of(term, panel);
        narrow_ ? pack_panels(*narrow_, width, block, to, workspace + (part * part_floats_))
                : pack_panels(kernels_, block, to);
      }
    }
  });
}

void PrepackedGemm::operator()(const Gemm& gemm, float* workspace) const {
  const int64_t width = kernels_.width;
  const auto multiply = narrow_ ? narrow_->multiply : kernels_.multiply;
  parallel_for(parts_, ceil_div(gemm.columns, width), [&](int64_t begin, int64_t end, int part) {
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
