#pragma once

// Chooses the transport for the GPUs' collectives: NCCL, or MPI through host memory.

#include "dist/nccl/library.h"

namespace tutti {

/// Carries the tensors of the ranks' devices. All ranks make one together, and choose alike.
class DeviceLink {
 public:
  /// Throws an `Error` if this rank cannot use NCCL.
  using NcclLoader = std::function<std::shared_ptr<Nccl>()>;

  /// A host back end, or a lone rank, uses `host` as it is. GPUs use NCCL if every rank has that
  /// and a GPU to itself, and otherwise `host` through staging memory. See `nccl_communicator` for
  /// `ranks_run_alike`.
  DeviceLink(Communicator& host, Backend& backend, const NcclLoader& load, bool ranks_run_alike);

  Communicator& communicator() const { return own_ ? *own_ : *host_; }
  /// What was chosen and why, as a line for people. It is empty if there was no choice.
  const std::string& description() const { return description_; }

 private:
  Communicator* host_;
  std::unique_ptr<Communicator> own_;
  std::string description_;
};

}  // namespace tutti
