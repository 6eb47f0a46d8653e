#pragma once

// Gives each rank its ranges of named tensors, in bounded memory. Ranks read them where all can,
// and otherwise rank 0 streams them, so that a shared file system stays optional.

#include "core/graph/variable.h"
#include "dist/communicator.h"
#include "io/files/file.h"

namespace tutti {

/// Streams the root's content to every rank's sink. A failure of either is thrown on all ranks, as
/// a `JobError`.
void broadcast_stream(Communicator& communicator, int root, const Content& content,
                      const Sink& sink);

/// A range of a named tensor, and where it is in a variable.
struct HeldRange {
  std::string name;
  TensorType whole;
  int64_t first;
  int64_t count;
  Variable variable;
  int64_t offset;
  bool is_shard;
  bool may_be_absent = false;
};

/// Fills the ranges, and the rest of their variables with zeros. Rank 0 must have the tensors. All
/// ranks call this together, and `origin` is what errors call those.
void deliver(Communicator& communicator, std::optional<LazyTensors> tensors,
             const std::vector<HeldRange>& ranges, const std::string& origin);

}  // namespace tutti
