// Top-k by magnitude, by radix selection. Four rounds each count one byte of the keys that are
// still undecided, and so fix one byte of the least key that is chosen. Then each thread lists the
// chosen ones of its own run of elements, after those of the threads before it.

#include <algorithm>

#include "core/backends/cuda/kernels/kernels.h"

namespace tutti::cuda {
namespace {

class Selection {
 public:
  explicit Selection(const Call& call)
      : call_(call),
        size_(call.inputs[0].type.count()),
        blocks_(std::min(kThreads, ceil_div(size_, 16 * kThreads))) {}

  Recipe recipe() const {
    Recipe recipe{.workspace_bytes = (2 + (blocks_ * kThreads)) * sizeof(uint32_t)};
    for (int shift = 24; shift >= 0; shift -= 8) {
      recipe.stages.push_back(count_bytes(shift));
      recipe.stages.push_back(fix_byte(shift));
    }
    recipe.stages.push_back(count_chosen());
    recipe.stages.push_back(list_chosen());
    return recipe;
  }

 private:
  /// The workspace holds the least key so far, how many are still wanted, and each block's counts.
  KernelWriter start(int64_t blocks) const {
    KernelWriter kernel(call_);
    kernel.set_blocks(blocks);
    kernel.line("u32* const found = reinterpret_cast<u32*>(workspace);");
    kernel.line("u32* const counts = found + 2;");
    return kernel;
  }

  void read_key(KernelWriter& kernel) const {
    kernel.line("const u32 key = __float_as_uint(in0[{}]) & 0x7fffffff;",
                offset(call_.inputs[0], {"i"}));
  }

  Stage count_bytes(int shift) const {
    KernelWriter kernel = start(blocks_);
    kernel.line("u32* const bins = reinterpret_cast<u32*>(scratch);");
    kernel.line("bins[threadIdx.x] = 0;");
    kernel.line("__syncthreads();");
    kernel.line("for (i64 i = blockIdx.x * kThreads + threadIdx.x; i < {}; i += {}) {{", size_,
                blocks_ * kThreads);
    read_key(kernel);
    if (shift < 24) kernel.line("if ((key ^ found[0]) >> {} != 0) continue;", shift + 8);
    kernel.line("atomicAdd(&bins[(key >> {}) & 255], 1U);", shift);
    kernel.close_to(1);
    kernel.line("__syncthreads();");
    kernel.line("counts[blockIdx.x * kThreads + threadIdx.x] = bins[threadIdx.x];");
    return kernel.finish("largest_count_bytes");
  }

  Stage fix_byte(int shift) const {
    KernelWriter kernel = start(1);
    kernel.line("u32* const bins = reinterpret_cast<u32*>(scratch);");
    kernel.line("u32 total = 0;");
    kernel.line(
        "for (int block = 0; block < {}; ++block) total += counts[block * kThreads + threadIdx.x];",
        blocks_);
    kernel.line("bins[threadIdx.x] = total;");
    kernel.line("__syncthreads();");
    kernel.line("if (threadIdx.x != 0) return;");
    kernel.line("u32 wanted = {};",
                shift == 24 ? std::to_string(call_.outputs[0].type.count()) : "found[1]");
    kernel.line("u32 bin = 255;");
    kernel.line("while (bins[bin] < wanted) wanted -= bins[bin--];");
    kernel.line("found[0] = {} | bin << {};", shift == 24 ? "0" : "found[0]", shift);
    kernel.line("found[1] = wanted;");
    return kernel.finish("largest_fix_byte");
  }

  void open_own_run(KernelWriter& kernel) const {
    kernel.line("for (i64 i = first; i < first + {} && i < {}; ++i) {{", run(), size_);
    read_key(kernel);
  }

  /// Counts the keys above and at the least one, as `above` and `ties` of the threads before.
  void count_own_run(KernelWriter& kernel) const {
    kernel.line("auto* const runs = reinterpret_cast<u32(*)[kThreads]>(scratch);");
    kernel.line("const i64 first = i64(blockIdx.x * kThreads + threadIdx.x) * {};", run());
    kernel.line("u32 own_above = 0, own_ties = 0, above = 0, ties = 0;");
    open_own_run(kernel);
    kernel.line("own_above += key > found[0], own_ties += key == found[0];");
    kernel.close_to(1);
    kernel.line("runs[0][threadIdx.x] = own_above, runs[1][threadIdx.x] = own_ties;");
    kernel.line("__syncthreads();");
    kernel.line("for (u32 t = 0; t < threadIdx.x; ++t) above += runs[0][t], ties += runs[1][t];");
  }

  Stage count_chosen() const {
    KernelWriter kernel = start(blocks_);
    count_own_run(kernel);
    kernel.line("if (threadIdx.x != kThreads - 1) return;");
    kernel.line(
        "counts[2 * blockIdx.x] = above + own_above, counts[2 * blockIdx.x + 1] = ties + "
        "own_ties;");
    return kernel.finish("largest_count_chosen");
  }

  Stage list_chosen() const {
    KernelWriter kernel = start(blocks_);
    count_own_run(kernel);
    kernel.line(
        "for (u32 b = 0; b < blockIdx.x; ++b) above += counts[2 * b], ties += counts[2 * b + 1];");
    kernel.line("u32 place = above + (ties < found[1] ? ties : found[1]);");
    open_own_run(kernel);
    kernel.line(
        "if (key > found[0] || (key == found[0] && ties++ < found[1])) out0[place++] = i32(i);");
    return kernel.finish("largest_list_chosen");
  }

  int64_t run() const { return ceil_div(size_, blocks_ * kThreads); }

  const Call& call_;
  int64_t size_;
  int64_t blocks_;
};

}  // namespace

Recipe write(const op::Largest& /*largest*/, const Call& call) { return Selection(call).recipe(); }

}  // namespace tutti::cuda
