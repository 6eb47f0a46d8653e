#pragma once

// The host-to-device copy of a step's inputs, for training and evaluation.

#include <array>

#include "core/graph/context.h"
#include "core/runtime/transfer.h"
#include "io/data/loader.h"

namespace tutti {

/// The numbers that change from one run of a program to the next. They are uploaded as one float64
/// vector, its last argument, so that one program serves every step.
template <typename Number>
struct Controls {
  Number step{};
  Number first_sample{};  ///< The micro-batch's place in the global batch.
  Number is_first{};      ///< Whether it is the first micro-batch of its step.
  Number starts_epoch{};
  Number learning_rate{};
  Number stop_request{};  ///< A number to add up over the ranks along with the loss.
};

/// Takes a micro-batch and its controls to the device, as a task's arguments.
class Feed {
 public:
  explicit Feed(Backend& backend);

  /// The result serves the programs that are enqueued before the next call. Even an empty batch
  /// must come through here, since that waits for the one before to leave its buffer.
  const Tensors& upload(const Batch& batch, const Controls<double>& controls);

  static TensorType controls_type();
  /// Each as a scalar of its natural type: int64, bool or a float.
  static Controls<Tensor> controls(const Tensors& arguments);
  /// Keys the random ops for the samples of these arguments.
  static RandomKey random_key(int64_t seed, const Tensors& arguments);

 private:
  std::array<Tensor, 2> staged_;
  Tensors arguments_;
  Uploader uploader_;
};

}  // namespace tutti
