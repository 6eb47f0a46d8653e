#pragma once

// Asynchronous copies between the host and a device, which leave the device's main stream running.

#include <array>
#include <map>

#include "core/graph/tensor.h"

namespace tutti {

/// Copies arguments to a device on a stream of its own, while earlier programs still run.
class Uploader {
 public:
  explicit Uploader(Backend& backend);

  /// Returns device copies of row-major tensors in staging memory, for the programs enqueued before
  /// the next call. The originals must stay as they are until the next call returns. A host back
  /// end gets the originals back.
  const Tensors& upload(const Tensors& staged);

 private:
  struct Slot {
    std::map<TensorTypes, Tensors> buffers;
    std::unique_ptr<Event> filled;
    std::unique_ptr<Event> consumed;
  };

  Backend* backend_;
  std::unique_ptr<Stream> stream_;
  std::array<Slot, 2> slots_;
  size_t turn_ = 0;
};

/// A queue of two copies of a small device tensor, on their way to the host.
class Readback {
 public:
  static constexpr int kCapacity = 2;

  Readback(const TensorType& type, Backend& backend);

  int size() const { return static_cast<int>(posted_ - taken_); }
  /// Copies the tensor once the work enqueued so far is done.
  void post(const Tensor& tensor);
  /// Waits for the oldest copy, which stays valid until the next `post`.
  const Tensor& take();

 private:
  Backend* backend_;
  std::array<Tensor, kCapacity> copies_;
  std::array<std::unique_ptr<Event>, kCapacity> arrived_;
  size_t posted_ = 0;
  size_t taken_ = 0;
};

/// A row-major host tensor that the back end's streams can copy without blocking.
Tensor staging_tensor(const TensorType& type, Backend& backend);

}  // namespace tutti
