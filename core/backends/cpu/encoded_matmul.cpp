#include "core/ops/composites/encoded_matmul.h"

#include <algorithm>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {

namespace {

/// For so few rows, as in generation, packing the weight would take longer than multiplying by it.
constexpr int64_t kMostRowsOfDots = 4;
/// A decoded tile is wide, since the left operand is read again for each.
constexpr int64_t kMostTileDepth = 5 * kQuantizationBlock;
constexpr int64_t kMostTileWidth = 12 * kQuantizationBlock;

/// Decodes a row of the weight at a time into the first-level cache.
Kernel bind_encoded_dots(const Call& call, WeightFormat format) {
  const int64_t rows = call.inputs[0].type.shape[0];
  const int64_t depth = call.inputs[0].type.shape[1];
  const int64_t columns = call.outputs[0].type.shape[1];
  const int parts = threads_for(columns * ceil_div(depth, 4));
  const int64_t floats = round_up(depth, kLineFloats);
  const auto run = [=, dot = simd::score_rows().dot](const Launch& launch) {
    parallel_for(parts, columns, [&](int64_t column, int64_t end, int part) {
      float* weights = floats_of(launch) + (part * floats);
      for (; column < end; ++column) {
        decode_row(format, launch.inputs.subspan(1), column * depth, depth, weights);
        for (int64_t row = 0; row < rows; ++row)
          launch.output<float>(0)[(row * columns) + column] =
              dot(launch.input<float>(0) + (row * depth), weights, depth);
      }
    });
  };
  return {run, parts * floats * sizeof(float)};
}

}  // namespace

void decode_row(WeightFormat format, std::span<std::byte* const> parts, int64_t first,
                int64_t count, float* out) {
  static const simd::LoadRow from_bf16 = simd::load_row(DType::bfloat16);
  static const simd::LoadRow from_fp16 = simd::load_row(DType::float16);
  if (format != WeightFormat::bfloat16 && format != WeightFormat::float16)
    return decode(format, parts, first, count, out);
  (format == WeightFormat::bfloat16 ? from_bf16 : from_fp16)(
      out, parts[0] + (first * sizeof(uint16_t)), 1, count);
}

// Decodes the weight a tile at a time, which is still in the caches when the GEMM packs it.
Kernel bind_encoded_matmul(const Call& call) {
  const op::EncodedMatMul matmul = *op_cast<op::EncodedMatMul>(call.op);
  const int64_t rows = call.inputs[0].type.shape[0];
  const int64_t depth = call.inputs[0].type.shape[1];
  const int64_t columns = call.outputs[0].type.shape[1];
  if (matmul.transposes && rows <= kMostRowsOfDots) return bind_encoded_dots(call, matmul.format);
  const int parts = threads_for(rows * columns * ceil_div(depth, 16));
  const int64_t tile_depth = block_size(depth, kMostTileDepth, kQuantizationBlock);
  const int64_t tile_width =
      block_size(ceil_div(columns, parts), kMostTileWidth, kQuantizationBlock);
  const int64_t part_floats = (tile_depth * tile_width) + kGemmScratch;
  const bool may_round = call.may_round;

  const auto multiply_tile = [=](const Launch& launch, int64_t k, int64_t column, int64_t width,
                                 float* scratch) {
    const int64_t terms = std::min(tile_depth, depth - k);
    float* tile = scratch + kGemmScratch;
    const int64_t length = matmul.transposes ? terms : width;
    for (int64_t i = 0; i < (matmul.transposes ? width : terms); ++i) {
      const int64_t first =
          matmul.transposes ? ((column + i) * depth) + k : ((k + i) * columns) + column;
      decode_row(matmul.format, launch.inputs.subspan(1), first, length, tile + (i * length));
    }
    const Matrix decoded{tile, length};
    multiply({.a = {launch.input<float>(0) + k, depth},
              .b = matmul.transposes ? decoded.transposed() : decoded,
              .c = launch.output<float>(0) + column,
              .c_stride = columns,
              .rows = rows,
              .columns = width,
              .depth = terms,
              .adds = k > 0,
              .may_round = may_round},
             scratch);
  };
  const auto run = [=](const Launch& launch) {
    const int64_t blocks = ceil_div(columns, kQuantizationBlock);
    parallel_for(parts, blocks, [&](int64_t begin, int64_t end, int part) {
      const int64_t last = std::min(end * kQuantizationBlock, columns);
      for (int64_t column = begin * kQuantizationBlock; column < last; column += tile_width) {
        for (int64_t k = 0; k < depth; k += tile_depth) {
          multiply_tile(launch, k, column, std::min(tile_width, last - column),
                        floats_of(launch) + (part * part_floats));
        }
      }
    });
  };
  return {run, parts * part_floats * sizeof(float)};
}

}  // namespace tutti::cpu
