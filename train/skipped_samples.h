#pragma once

// What `data.on_error: skip` has left out. All ranks call these together.

#include <set>
#include <string>

#include "io/run_folder.h"
#include "train/job.h"
#include "train/reporter.h"

namespace tutti {

/// One line for each sample that any rank has skipped, with its place and its fault.
std::set<std::string> gather_skipped(Communicator& communicator,
                                     const std::vector<const Pipeline*>& pipelines);

/// Adds those of a job to the list in its run folder, and warns of any that are new. On rank 0 it
/// returns how many are listed.
int64_t record_skipped(const Job& job, const RunFolder& folder, Communicator& communicator,
                       Reporter& reporter);

}  // namespace tutti
