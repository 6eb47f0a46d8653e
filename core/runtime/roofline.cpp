#include "core/runtime/roofline.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

/// Keeps every thread's FMA units busy for some milliseconds. Returns the operations done.
double multiply_in_registers() {
  constexpr int64_t kFlops = 500'000'000;
  cpu::run_parts(thread_count(), [](int /*part*/) { cpu::microkernels().spin(kFlops); });
  return static_cast<double>(kFlops) * thread_count();
}

double best_seconds(const std::function<void()>& work) {
  constexpr int kTries = 6;
  double best = HUGE_VAL;
  for (int i = 0; i < kTries; ++i) {
    const auto start = std::chrono::steady_clock::now();
    work();
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::min(best, taken.count());
  }
  return best;
}

double best_seconds(Backend& backend, const Shape& shape, const Function& function) {
  const Tensors arguments{Compiled(
      [&](const Tensors&) { return Tensors{ones({DType::float32, shape})}; }, backend)({})[0]};
  Compiled compiled(function, backend);
  return best_seconds([&] {
    compiled(arguments);
    backend.stream().synchronize();
  });
}

}  // namespace

Roofline measure_roofline(Backend& backend) {
  const Untraced at_once;
  constexpr int64_t kElements = 1 << 24;  // Larger than the caches.
  const double streaming =
      best_seconds(backend, {kElements}, [](const Tensors& x) { return Tensors{-x[0]}; });
  Roofline roofline{.bytes_per_second = 2.0 * sizeof(float) * kElements / streaming};
  if (backend.is_host()) {
    double flops = 0;
    const double seconds = best_seconds([&] { flops = multiply_in_registers(); });
    roofline.flops_per_second = flops / seconds;
  } else {
    constexpr int64_t kSide = 4096;
    const auto square = [](const Tensors& x) { return Tensors{matmul(x[0], x[0])}; };
    roofline.flops_per_second =
        2.0 * kSide * kSide * kSide / best_seconds(backend, {kSide, kSide}, square);
  }
  return roofline;
}

}  // namespace tutti
