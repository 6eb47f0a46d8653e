#pragma once

// Where a run starts. Only rank 0 reads the run folder, and it tells the others this.

#include "dist/communicator.h"
#include "train/state/checkpointer.h"

namespace tutti {

struct ResumePoint {
  int64_t step = 0;
  bool has_results = false;  ///< Whether the model and the summary were written after that step.
  bool has_other_export = false;  ///< Whether those are of other weights than the job would export.
  bool has_best = false;
  RunState state;
};

/// Rank 0 gives its checkpointer, and the others null. All ranks call this together.
ResumePoint broadcast_resume_point(Communicator& communicator, const Checkpointer* checkpointer);

/// Says what has changed since the checkpoint. `has_averaged` is what `DistributedState::restore`
/// gave.
void report_resumption(const Checkpoint& checkpoint, int ranks, int64_t steps, bool has_averaged,
                       Reporter& reporter);

}  // namespace tutti
