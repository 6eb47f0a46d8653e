#include "core/profile.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <mutex>
#include <utility>

#include "core/cpu/gemm.h"
#include "core/ops.h"
#include "core/program.h"
#include "core/trace.h"

namespace tutti {
namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Recording {
  std::atomic<bool> is_on = false;
  std::mutex mutex;
  double origin = 0;
  std::vector<Span> spans;
};

Recording& recording() {
  static Recording only;
  return only;
}

double best_seconds(const std::function<void()>& work) {
  constexpr int kTries = 6;
  double best = HUGE_VAL;
  for (int i = 0; i < kTries; ++i) {
    const double start = now();
    work();
    best = std::min(best, now() - start);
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

void start_profile() {
  const std::scoped_lock lock(recording().mutex);
  recording().spans.clear();
  recording().origin = now();
  recording().is_on = true;
}

bool is_profiling() { return recording().is_on.load(std::memory_order_relaxed); }

std::vector<Span> stop_profile() {
  const std::scoped_lock lock(recording().mutex);
  recording().is_on = false;
  return std::exchange(recording().spans, {});
}

Timed::Timed(Span span) : span_(std::move(span)) { span_->start = now(); }

Timed::Timed(Span::Kind kind, std::string_view name) {
  if (is_profiling()) span_ = {.kind = kind, .name = std::string(name), .start = now()};
}

Timed::~Timed() {
  if (!span_) return;
  span_->seconds = now() - span_->start;
  const std::scoped_lock lock(recording().mutex);
  span_->start -= recording().origin;
  if (recording().is_on && span_->start >= 0) recording().spans.push_back(std::move(*span_));
}

Ceilings measure_ceilings(Backend& backend) {
  const Untraced at_once;
  constexpr int64_t kElements = 1 << 24;  // Beyond the caches.
  const double streaming =
      best_seconds(backend, {kElements}, [](const Tensors& x) { return Tensors{-x[0]}; });
  Ceilings ceilings{.bytes_per_second = 2.0 * sizeof(float) * kElements / streaming};
  if (backend.is_host()) {
    double flops = 0;
    const double seconds = best_seconds([&] { flops = cpu::multiply_in_registers(); });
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
