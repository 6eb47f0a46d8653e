#pragma once

// What a finished run leaves in its folder: the exported model, and what the summary says of its
// data and evaluations.

#include "io/checkpoint/checkpoint.h"
#include "io/run/reporter.h"
#include "io/run/run_folder.h"
#include "train/job.h"

namespace tutti {

/// Exports a group of the checkpoint, "model" or "best", whose weights are those of `step`. They
/// are streamed from there, as `tutti export` does, so the model loses its own.
void export_result(const Job& job, const Checkpoint& checkpoint, const std::string& group,
                   int64_t step, const RunFolder& folder, Reporter& reporter);

Json summary_of_results(const Job& job, const std::optional<Evaluation>& last,
                        const EarlyStoppingState& best, int64_t exported_step);

}  // namespace tutti
