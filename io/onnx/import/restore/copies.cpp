#include "io/onnx/import/restore/copies.h"

#include <algorithm>
#include <array>
#include <set>

#include "core/ops/ops.h"

namespace tutti::onnx_import {
namespace {

constexpr int64_t kLongestRun = 3;
using Run = std::array<double, kLongestRun>;

/// Enough to show a pattern.
Tensor first_values(const LazyTensor& data) {
  constexpr int64_t kMost = int64_t{1} << 18;
  return cast(data.read(0, std::min(data.count(), kMost)), DType::float32);
}

/// How many neighbours are rarely equal to others by chance. A weight that was once held in 16 bits
/// has few different values.
int64_t telling_length(const Tensor& x) {
  const auto fits = [&](DType half) {
    return x.count() > 0 && max(abs(cast(cast(x, half), DType::float32) - x)).item().real() == 0;
  };
  return fits(DType::float16) || fits(DType::bfloat16) ? std::min(kLongestRun, x.count()) : 1;
}

std::vector<Run> runs_of(const Tensor& x, int64_t length) {
  const std::vector<double> values = x.values();
  std::vector<Run> runs(std::max<int64_t>(x.count() + 1 - length, 0));
  for (int64_t i = 0; i < std::ssize(runs); ++i)
    std::copy_n(values.begin() + i, length, runs[i].begin());
  return runs;
}

}  // namespace

bool has_copies(const LazyTensor& data) {
  const Tensor x = first_values(data);
  std::vector<Run> runs = runs_of(x, telling_length(x));
  std::erase_if(runs, [](const Run& run) {
    return std::ranges::all_of(run, [](double value) { return value == 0 || value == 1; });
  });
  return 10 * std::set(runs.begin(), runs.end()).size() < 9 * runs.size();
}

bool share_values(const LazyTensor& a, const LazyTensor& b) {
  const Tensor x = first_values(a.count() < b.count() ? a : b);
  const int64_t length = telling_length(x);
  const std::vector<Run> own = runs_of(x, length);
  const std::vector<Run> listed = runs_of(first_values(a.count() < b.count() ? b : a), length);
  const std::set others(listed.begin(), listed.end());
  const auto is_shared = [&](const Run& run) { return others.contains(run); };
  return 50 * std::ranges::count_if(own, is_shared) > std::ssize(own);
}

}  // namespace tutti::onnx_import
