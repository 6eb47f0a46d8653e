#pragma once

// What `data.on_error: skip` has left out. All ranks call these together.

#include <set>
#include <string>

#include "dist/communicator.h"
#include "io/data/pipeline.h"
#include "io/run/reporter.h"
#include "io/run/run_folder.h"

namespace tutti {

/// One line for each sample that any rank has skipped, with its place and its fault.
std::set<std::string> gather_skipped(Communicator& communicator,
                                     const std::vector<const Pipeline*>& pipelines);

/// Adds those to the list in a run folder, and warns of any that are new. On rank 0 it
/// returns how many are listed.
int64_t record_skipped(const std::vector<const Pipeline*>& pipelines, const RunFolder& folder,
                       Communicator& communicator, Reporter& reporter);

}  // namespace tutti
