// GFLOP/s of the CPU's GEMM on one thread, in float32 and as `train.precision: mixed` runs it with
// each format that this processor has. Each figure is the best of several runs in turn.

#include <fmt/format.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include "core/backends/cpu/simd/narrow_kernels.h"

namespace {

using tutti::cpu::Gemm;
using tutti::cpu::Matrix;

struct Way {
  int64_t target;
  bool may_round;
  bool prefers_integers;
};

double gigaflops(Gemm gemm, const Way& way, float* scratch) {
  hwy::SetSupportedTargetsForTest(way.target);
  tutti::cpu::prefer_integers_for_test(way.prefers_integers);
  gemm.may_round = way.may_round;
  const int64_t flops = 2 * gemm.rows * gemm.columns * gemm.depth;
  const int64_t times = 1 + (200'000'000 / flops);
  const auto start = std::chrono::steady_clock::now();
  for (int64_t i = 0; i < times; ++i) multiply(gemm, scratch);
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  return static_cast<double>(times * flops) / time.count();
}

void print_row(int64_t rows, int64_t columns, int64_t depth, std::string_view transposed,
               const std::vector<Way>& ways) {
  std::vector<float> a(rows * depth, 0.3F);
  std::vector<float> b(depth * columns, 0.7F);
  std::vector<float> c(rows * columns);
  alignas(64) static std::array<float, tutti::cpu::kGemmScratch> scratch;
  const Gemm gemm{transposed == "a" ? Matrix{a.data(), 1, rows} : Matrix{a.data(), depth},
                  transposed == "b" ? Matrix{b.data(), 1, depth} : Matrix{b.data(), columns},
                  c.data(),
                  columns,
                  rows,
                  columns,
                  depth};
  std::vector<double> best(ways.size());
  for (int round = 0; round < 5; ++round) {
    for (size_t i = 0; i < ways.size(); ++i)
      best[i] = std::max(best[i], gigaflops(gemm, ways[i], scratch.data()));
  }
  fmt::print("| {} x {} x {} | {} | {:.0f} |\n", rows, columns, depth, transposed,
             fmt::join(best, " | "));
}

}  // namespace

int main() {
  std::vector<Way> ways{{0, false, false}, {0, true, false}, {0, true, true}};
  fmt::print("| rows x columns x depth | transposed | fp32 | mixed | integers |");
  if ((hwy::SupportedTargets() & HWY_AVX3) != 0) {
    ways.insert(ways.end(), {{HWY_AVX2, false, false}, {HWY_AVX2, true, false}});
    fmt::print(" AVX2, fp32 | AVX2, mixed |");
  }
  fmt::print("\n");
  for (const auto& [rows, columns, depth] : std::vector<std::array<int64_t, 3>>{{1078, 1200, 312},
                                                                                {1024, 1024, 1024},
                                                                                {24, 512, 512},
                                                                                {48, 512, 512},
                                                                                {4000, 24, 256},
                                                                                {4000, 48, 256},
                                                                                {4000, 256, 32},
                                                                                {4000, 64, 64},
                                                                                {48, 48, 4000},
                                                                                {96, 96, 96}}) {
    for (const char* transposed : {"", "a", "b"}) print_row(rows, columns, depth, transposed, ways);
  }
}
