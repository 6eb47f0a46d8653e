#pragma once

// Intra-op parallelism: how the CPU kernels split their work among OpenMP threads,
// deterministically.

#include <cstdint>
#include <functional>

namespace tutti {

/// Sets how many threads the CPU kernels that this thread binds from now on may use.
void set_thread_count(int threads);
int thread_count();

/// Makes this thread and its workers treat subnormal floats as zero. They turn up in decayed
/// momentum, and many processors handle them a hundred times slower.
void flush_subnormals();

namespace cpu {

/// How many floats fill a cache line.
inline constexpr int64_t kLineFloats = 16;

/// How many threads are worth waking for so many elements.
int threads_for(int64_t elements);

/// Calls `work(part)` for each part, on a thread each.
void run_parts(int parts, const std::function<void(int)>& work);

/// Cuts [0, count) into `parts` even ranges and calls `work(begin, end, part)` for each, in
/// parallel. The cut depends on the arguments alone, so results are deterministic. `work` must not
/// throw.
template <typename Work>
void parallel_for(int parts, int64_t count, const Work& work) {
  if (parts == 1) {
    work(int64_t{0}, count, 0);
    return;
  }
  // A reference wrapper fits inside std::function, so nothing is allocated.
  const auto one = [&](int part) { work(count * part / parts, count * (part + 1) / parts, part); };
  run_parts(parts, std::cref(one));
}

}  // namespace cpu
}  // namespace tutti
