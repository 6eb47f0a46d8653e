#include "core/backends/cpu/simd/threads.h"

#include <omp.h>

#include <algorithm>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tutti {
namespace {

void flush_subnormals_on_this_thread() {
#if defined(__x86_64__)
  constexpr unsigned kFlushResultsAndOperands = 0x8040;
  _mm_setcsr(_mm_getcsr() | kFlushResultsAndOperands);
#elif defined(__aarch64__)
  constexpr uint64_t kFlushToZero = 1 << 24;
  uint64_t control = 0;
  asm volatile("mrs %0, fpcr" : "=r"(control));
  asm volatile("msr fpcr, %0" : : "r"(control | kFlushToZero));
#endif
}

}  // namespace

void set_thread_count(int threads) { omp_set_num_threads(threads); }
int thread_count() { return omp_get_max_threads(); }

void flush_subnormals() {
#pragma omp parallel
  flush_subnormals_on_this_thread();
}

int cpu::threads_for(int64_t elements) {
  constexpr int64_t kLeastElementsPerThread = 1 << 14;
  return static_cast<int>(
      std::clamp<int64_t>(elements / kLeastElementsPerThread, 1, thread_count()));
}

void cpu::run_parts(int parts, const std::function<void(int)>& work) {
  // The team keeps one size, since libgomp ends and restarts threads when it changes.
#pragma omp parallel for schedule(static, 1)
  for (int part = 0; part < parts; ++part) work(part);
}

}  // namespace tutti
