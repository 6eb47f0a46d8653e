#pragma once

// All that tutti asks of NCCL. The CUDA module has the real thing, and the tests simulate it.

#include "dist/communicator.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti {

/// One of NCCL's own communicators, in its non-blocking mode: a call only begins its work, and no
/// other may follow before `is_ready`. A failure is an `IoError`.
class NcclGroup {
 public:
  /// Aborts whatever is in flight, on the device too. It may last until the captures that hold this
  /// group's collectives are destroyed.
  virtual ~NcclGroup() = default;

  /// Also throws for a failure of the network, whenever that happened.
  virtual bool is_ready() = 0;
  /// Once the group is ready again, the collective is on the stream or in its capture.
  virtual void enqueue(const Transfer& transfer, Stream& stream) = 0;
  /// Once the group is ready again, no rank needs this one any more.
  virtual void finalize() = 0;
};

/// NCCL on one GPU.
class Nccl {
 public:
  virtual ~Nccl() = default;

  /// "2.28.9"
  virtual std::string version() const = 0;
  /// The GPU's address within its host.
  virtual std::string bus_id() const = 0;
  /// The bytes by which the ranks of a new group find each other. One of them makes it.
  virtual std::string make_id() = 0;
  virtual std::unique_ptr<NcclGroup> join(const std::string& id, int rank, int size) = 0;
};

/// Loads NCCL for a GPU of `cuda_backend`. Throws an `Error` that says why it cannot be used.
std::shared_ptr<Nccl> load_nccl(int device);

}  // namespace tutti
#pragma GCC visibility pop
