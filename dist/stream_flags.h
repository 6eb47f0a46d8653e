#pragma once

// Progress markers of a GPU stream, by which NCCL's watchdog sees a collective hang.

#include <atomic>

#include "core/graph/tensor.h"

namespace tutti {

/// Words in the host's memory that a stream sets as it passes. So any thread can see how far a
/// device has come, without blocking or calling its driver, and even inside a replayed capture.
class StreamFlags {
 public:
  enum Value : int32_t { lowered, raised };

  /// All start as `lowered`.
  StreamFlags(int count, Backend& backend);

  int size() const { return static_cast<int>(words_.size()); }
  /// Sets a word after the stream's work so far.
  void set(int index, Value value, Stream& stream) const;
  std::atomic_ref<int32_t> operator[](int index) const { return std::atomic_ref(words_[index]); }

 private:
  Tensor values_;  ///< On the device: a copy within the host's memory would block.
  Tensor staged_;
  std::span<int32_t> words_;
};

}  // namespace tutti
