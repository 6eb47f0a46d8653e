#pragma once

// The hidden state of truncated backpropagation through time (TBPTT).

#include "core/graph/variable.h"
#include "dist/communicator.h"
#include "io/data/dataset/sampler.h"
#include "train/step/feed.h"

namespace tutti {

/// What each position of the batch hands on from one step to the next, such as an LSTM's state.
///
/// Every rank has a row for each position of the global batch, and keeps its own rows up to date.
/// So a run can resume on any number of ranks once the rows have been shared.
class CarriedState {
 public:
  CarriedState(const TensorTypes& sample_types, int64_t batch_size, Backend& backend);

  /// The rows of a micro-batch, or zeros at the start of an epoch.
  Tensors trace_read(const Controls<Tensor>& controls, int64_t samples) const;
  void trace_write(const Controls<Tensor>& controls, const Tensors& rows) const;
  /// Gives every rank the rows that any has written in this micro-batch.
  void trace_share(Communicator& ranks, const Controls<Tensor>& controls, int64_t samples) const;
  /// Gives every rank all the rows. All ranks call this together, each with its own slice.
  void share(Communicator& communicator, Slice own) const;

  const Variables& variables() const { return variables_; }

 private:
  Variables variables_;
};

}  // namespace tutti
