#pragma once

#include "core/options/registry.h"
#include "core/tensor.h"
#include "dist/communicator.h"

namespace tutti {

/// How numbers are encoded on their way between ranks. A codec is made of tensor ops and
/// collectives, so it is compiled with the step and runs on any device.
class Codec {
 public:
  virtual ~Codec() = default;

  /// What the length of a tensor must be a multiple of.
  int64_t length_multiple(int ranks) const { return ranks == 1 ? 1 : required_multiple(ranks); }

  /// The sum over the ranks of a flat float32 tensor, with the same bits on all of them. Where any
  /// rank's element is not finite, neither is the sum. One rank gets its tensor back as it is.
  Tensor sum(Communicator& communicator, const Tensor& flat) const;

 protected:
  // Both are called only for two ranks or more.
  virtual int64_t required_multiple(int /*ranks*/) const { return 1; }
  virtual Tensor exchange(Communicator& communicator, const Tensor& flat) const = 0;
};

/// The choices for `sync.compression`: `none` and `fp16`.
Registry<Codec>& codecs();

}  // namespace tutti
