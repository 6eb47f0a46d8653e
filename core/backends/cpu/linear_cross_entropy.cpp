// Collects the rows that have a target, a chunk at a time, and skips all others. A chunk's logits
// turn into their gradient in place.

#include "core/ops/composites/linear_cross_entropy.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/simd.h"
#include "core/backends/cpu/simd/threads.h"

namespace tutti::cpu {
namespace {

/// Enough that multiplying a chunk takes far longer than reading the weight for it.
constexpr int64_t kChunkRows = 384;
/// How much of an encoded weight is decoded at a time.
constexpr int64_t kDecodedElements = 1 << 20;

class ChunkedOutputLayer {
 public:
  explicit ChunkedOutputLayer(const Call& call)
      : op_(*op_cast<op::LinearCrossEntropy>(call.op)),
        rows_(call.inputs[0].type.shape[0]),
        width_(call.inputs[0].type.shape[1]),
        // Rows whose distance is a power of two would all fall into the same sets of the cache.
        pitch_(round_up(op_.classes, simd::kRowMultiple) + kLineFloats),
        chunk_rows_(
            std::clamp<int64_t>(op_.chunk_elements / op_.classes, 1, std::min(kChunkRows, rows_))),
        block_classes_(op_.format ? std::min(ceil_div(kDecodedElements, width_), op_.classes)
                                  : op_.classes),
        threads_(threads_for(chunk_rows_ * op_.classes)),
        for_logits_(chunk_rows_, block_classes_, width_, call.may_round),
        for_dx_(chunk_rows_, width_, block_classes_, call.may_round),
        for_dweight_(op_.classes, width_, chunk_rows_, call.may_round) {}

  size_t workspace_bytes() const {
    const int64_t of_gemms = std::max({for_logits_.workspace_floats(), for_dx_.workspace_floats(),
                                       for_dweight_.workspace_floats()});
    return (scratch_offset() + of_gemms) * sizeof(float);
  }

  void operator()(const Launch& launch) const {
    const std::span labels(launch.input<int64_t>(1), rows_);
    if (const int64_t highest = std::ranges::max(labels); highest >= op_.classes) {
      throw Error(fmt::format("gather or scatter: index {} is outside an axis of size {}", highest,
                              op_.classes));
    }
    const Results results = results_of(launch);
    std::fill_n(results.losses, rows_, 0.0F);
    if (results.dx != nullptr) std::fill_n(results.dx, rows_ * width_, 0.0F);
    if (results.dbias != nullptr) std::fill_n(results.dbias, op_.classes, 0.0F);
    const int64_t targets = std::ranges::count_if(labels, [](int64_t label) { return label >= 0; });
    if (targets == 0) {
      if (results.dweight != nullptr) std::fill_n(results.dweight, op_.classes * width_, 0.0F);
      return;
    }
    const auto even_rows = static_cast<size_t>(ceil_div(targets, ceil_div(targets, chunk_rows_)));
    std::array<int64_t, kChunkRows> chosen;
    for (int64_t row = 0, done = 0; done < targets;) {
      size_t count = 0;
      for (; row < rows_ && count < even_rows; ++row) {
        if (labels[row] >= 0) chosen[count++] = row;
      }
      run_chunk(launch, results, std::span(chosen).first(count), /*adds=*/done > 0);
      done += static_cast<int64_t>(count);
    }
  }

 private:
  struct Results {
    float* losses;
    float* dx;
    float* dweight;
    float* dbias;
  };

  Results results_of(const Launch& launch) const {
    size_t next = 0;
    const auto take = [&](bool exists) { return exists ? launch.output<float>(next++) : nullptr; };
    return {take(true), take(op_.gradients.of_x), take(op_.gradients.of_weight),
            take(op_.gradients.of_bias)};
  }

  // The workspace holds the logits, the chunk of x or dx, a decoded block and the GEMMs' scratch.
  int64_t rows_offset() const { return chunk_rows_ * pitch_; }
  int64_t block_offset() const {
    return rows_offset() + round_up(chunk_rows_ * width_, kLineFloats);
  }
  int64_t scratch_offset() const {
    return block_offset() + (op_.format ? round_up(block_classes_ * width_, kLineFloats) : 0);
  }

  /// Calls `visit(first, count, rows)` for each block of the weight's rows.
  template <typename Visit>
  void for_each_block(const Launch& launch, const Visit& visit) const {
    const std::span parts = launch.inputs.subspan(op_.weight_operand());
    if (!op_.format)
      return visit(0, op_.classes, Matrix{reinterpret_cast<float*>(parts[0]), width_});
    float* block = floats_of(launch) + block_offset();
    for (int64_t first = 0; first < op_.classes; first += block_classes_) {
      const int64_t count = std::min(block_classes_, op_.classes - first);
      parallel_for(threads_, count, [&](int64_t begin, int64_t end, int /*part*/) {
        decode_row(*op_.format, parts, (first + begin) * width_, (end - begin) * width_,
                   block + (begin * width_));
      });
      visit(first, count, Matrix{block, width_});
    }
  }

  /// Returns the loss, and leaves the logits' gradient for a loss with the gradient dy.
  float differentiate(float* logits, int64_t label, float dy) const {
    const float peak = kernels_.peak(logits, op_.classes);
    const float margin = logits[label] - peak;
    const float total = kernels_.exponentiate(logits, op_.classes, op_.classes, peak);
    kernels_.scale(logits, op_.classes, dy / total);
    logits[label] -= dy;
    return std::log(total) - margin;
  }

  void run_chunk(const Launch& launch, const Results& results, std::span<const int64_t> chosen,
                 bool adds) const {
    const auto rows = std::ssize(chosen);
    float* logits = floats_of(launch);
    float* x = logits + rows_offset();
    float* scratch = logits + scratch_offset();
    for (int64_t i = 0; i < rows; ++i)
      std::copy_n(launch.input<float>(0) + (chosen[i] * width_), width_, x + (i * width_));
    for_each_block(launch, [&](int64_t first, int64_t count, Matrix weight) {
      const float* bias = op_.has_bias ? launch.input<float>(2) + first : nullptr;
      for_logits_({{x, width_},
                   weight.transposed(),
                   logits + first,
                   pitch_,
                   rows,
                   count,
                   width_,
                   false,
                   {bias}},
                  scratch);
    });
    parallel_for(threads_, rows, [&](int64_t begin, int64_t end, int /*part*/) {
      for (int64_t i = begin; i < end; ++i) {
        const float dy = op_.gradients.any() ? launch.input<float>(op_.dy_operand())[chosen[i]] : 0;
        results.losses[chosen[i]] =
            differentiate(logits + (i * pitch_), launch.input<int64_t>(1)[chosen[i]], dy);
      }
    });

    const Matrix dlogits{logits, pitch_};
    if (results.dbias != nullptr) add_up(results.dbias, logits, rows, pitch_, op_.classes);
    if (results.dweight != nullptr)
      for_dweight_({dlogits.transposed(),
                    {x, width_},
                    results.dweight,
                    width_,
                    op_.classes,
                    width_,
                    rows,
                    adds},
                   scratch);
    if (results.dx == nullptr) return;
    for_each_block(launch, [&](int64_t first, int64_t count, Matrix weight) {
      for_dx_({dlogits.from(0, first), weight, x, width_, rows, width_, count, first > 0}, scratch);
    });
    for (int64_t i = 0; i < rows; ++i)
      std::copy_n(x + (i * width_), width_, results.dx + (chosen[i] * width_));
  }

  op::LinearCrossEntropy op_;
  int64_t rows_;
  int64_t width_;
  int64_t pitch_;  ///< Of the logits.
  int64_t chunk_rows_;
  int64_t block_classes_;
  int threads_;
  ParallelGemm for_logits_;
  ParallelGemm for_dx_;
  ParallelGemm for_dweight_;
  simd::ScoreRows kernels_ = simd::score_rows();
};

}  // namespace

Kernel bind_linear_cross_entropy(const Call& call) {
  const ChunkedOutputLayer layer(call);
  return {layer, layer.workspace_bytes()};
}

}  // namespace tutti::cpu
