#include "core/ceilings.h"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "core/cpu/microkernels.h"
#include "core/cpu/threads.h"
#include "core/ops.h"
#include "core/program.h"
#include "core/trace.h"

namespace tutti {
namespace {

/// Keeps every thread's multipliers busy for some milliseconds. Returns the operations done.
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

Ceilings measure_ceilings(Backend& backend) {
  const Untraced at_once;
  constexpr int64_t kElements = 1 << 24;  // Beyond the caches.
  const double streaming =
      best_seconds(backend, {kElements}, [](const Tensors& x) { return Tensors{-x[0]}; });
  Ceilings ceilings{.bytes_per_second = 2.0 * sizeof(float) * kElements / streaming};
  if (backend.is_host()) {
    double flops = 0;
    const double seconds = best_seconds([&] { flops = multiply_in_registers(); });
    ceilings.flops_per_second = flops / seconds;
  } else {
    constexpr int64_t kSide = 4096;
    const auto square = [](const Tensors& x) { return Tensors{matmul(x[0], x[0])}; };
    ceilings.flops_per_second =
        2.0 * kSide * kSide * kSide / best_seconds(backend, {kSide, kSide}, square);
  }
  return ceilings;
}

}  // namespace tutti
