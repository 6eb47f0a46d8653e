#pragma once

// The interface that a device (CPU, CUDA or reference) implements for the compiler and the runtime.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#pragma GCC visibility push(default)
namespace tutti {

struct Call;
class Tensor;

/// A point in a stream's work, for the host or another stream to wait for.
class Event {
 public:
  virtual ~Event() = default;
  /// Blocks until the work before the latest `Stream::record` of this event is complete.
  virtual void synchronize() = 0;
};

/// A queue of work that runs in order. Calls may return before their work is done; a host
/// back end does it on the spot.
class Stream {
 public:
  virtual ~Stream() = default;
  /// Copies between any two of this device's memory and the host's.
  virtual void copy(void* to, const void* from, size_t bytes) = 0;
  virtual void record(Event& event) = 0;
  /// Holds back later work on this stream until the event. It does not block the host.
  virtual void wait(Event& event) = 0;
  virtual void synchronize() = 0;
};

/// What one launch of a kernel works on. Each pointer is to an operand's first element.
struct Launch {
  std::span<std::byte* const> inputs;
  std::span<std::byte* const> outputs;
  std::byte* workspace = nullptr;
  Stream* stream = nullptr;

  template <typename T>
  const T* input(size_t i) const {
    return reinterpret_cast<const T*>(inputs[i]);
  }
  template <typename T>
  T* output(size_t i) const {
    return reinterpret_cast<T*>(outputs[i]);
  }
};

/// How a kernel wants an invariant input rearranged, once before the loop. Its launches then get
/// that copy in the input's place.
struct Prepacking {
  size_t input = 0;
  size_t bytes = 0;
  /// From its only input to its only output, with the kernel's workspace.
  std::function<void(const Launch&)> pack;
};

/// An op bound for fixed types and layouts. A launch enqueues work and allocates nothing.
struct Kernel {
  std::function<void(const Launch&)> launch;
  size_t workspace_bytes = 0;
  std::string_view algorithm;  ///< For profiles, where an op has several: "winograd".
  int64_t launches = 1;        ///< How many it comes to on a GPU. A library's call is one.
  std::optional<Prepacking> prepacking;
};

struct Chunking {
  int64_t bytes;    ///< Of a chunk's largest operand.
  int64_t samples;  ///< A chunk has a multiple of so many.
};

using Memory = std::shared_ptr<std::byte>;

/// Blocks of memory start on a multiple of this many bytes.
inline constexpr size_t kBlockAlignment = 256;
/// An operand whose layout has no offset starts on a multiple of this many bytes.
inline constexpr size_t kOperandAlignment = 16;

/// A device: its memory, its streams and its kernels.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::string name() const = 0;
  /// The device in words, for people: "NVIDIA H100 80GB HBM3 (cuda:0, sm_90, 79 GiB)".
  virtual std::string description() const { return name(); }
  /// Whether the host can address this back end's memory. Such back ends share their tensors.
  virtual bool is_host() const = 0;

  /// A device with memory of its own throws `OutOfMemoryError` when that is too small.
  virtual Memory allocate(size_t bytes) = 0;
  /// How many bytes of such memory are free.
  virtual std::optional<size_t> free_memory() const { return std::nullopt; }
  /// Pinned host memory that a stream can copy to and from without blocking.
  virtual Memory allocate_staging(size_t bytes) = 0;

  /// The stream that programs run on.
  virtual Stream& stream() = 0;
  virtual std::unique_ptr<Stream> make_stream() = 0;
  virtual std::unique_ptr<Event> make_event() = 0;

  /// Whether there is a kernel for the call, whose layouts are not chosen yet. Composites without
  /// one are decomposed, and 16-bit floats without one are upcast.
  virtual bool supports(const Call& call) const = 0;
  /// Whether the kernel for a composite that it supports needs other operands than the op has. Then
  /// `lower` traces those, and an op of the back end's own.
  virtual bool lowers(const Call& /*call*/) const { return false; }
  virtual std::vector<Tensor> lower(const Call& call, const std::vector<Tensor>& operands) const;
  /// Whether a `Map`, `Reduce`, `Gather` or `RandomBits` may become part of a `Fused` loop.
  virtual bool fuses(const Call& call) const = 0;
  /// Whether it has kernels for a `FusedGroup`, since each launch takes time.
  virtual bool groups_loops() const { return false; }
  /// If its caches can hold what passes from one kernel to the next, the chunks in which a `Chain`
  /// should take the batch.
  virtual std::optional<Chunking> chunking() const { return std::nullopt; }
  /// Whether the kernel for a call can also apply the call's `Epilogue`, or upcast its updates.
  virtual bool absorbs(const Call& /*call*/) const { return false; }
  /// Replaces those of the call's layouts that the kernel cannot take or would be slow on.
  virtual void choose_layouts(Call& call) const = 0;
  /// Whether the kernel takes the call's layouts, although its results now have gaps.
  virtual bool accepts_layouts(const Call& /*call*/) const { return false; }
  /// Maps and reductions that `fuses` accepts arrive as loops. A copy, which is a cast to the same
  /// type, must take any layouts and need no workspace.
  virtual Kernel bind(const Call& call) = 0;

  /// Times its libraries' plans for all that `compile` binds, and returns its choices. Kernels that
  /// are bound afterwards follow them, here and on any back end that adopts them.
  virtual std::string autotune(const std::function<void()>& /*compile*/) { return {}; }
  virtual void adopt_tuning(const std::string& /*choices*/) {}

  /// Name a range of this thread's work for the device's own profilers. Ranges nest.
  virtual void open_range(const std::string& /*name*/) {}
  virtual void close_range() {}

  /// Whether `capture` is faster than launching each kernel, as a CUDA graph is.
  virtual bool captures() const { return false; }
  /// Returns a function that enqueues on `stream()`, in one go, what `enqueue` would. `enqueue` may
  /// use other streams that `stream()` then waits for, but must not block or allocate.
  virtual std::function<void()> capture(const std::function<void()>& enqueue) { return enqueue; }
};

/// Vector kernels on OpenMP threads. Tensors live here unless they are moved.
Backend& cpu_backend();
/// One plain loop for each primitive, for every type: slow, and easy to verify.
Backend& reference_backend();

}  // namespace tutti
#pragma GCC visibility pop
