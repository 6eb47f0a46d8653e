#pragma once

// Data parallelism adds up the losses of slices of a batch. That is the batch's loss only if no
// sample's loss depends on another sample, which start-up checks here.

#include "io/data/dataset/sampler.h"
#include "io/data/pipeline.h"
#include "train/tasks/task.h"

namespace tutti {

/// Rejects `blamed` if the graph shows that samples are coupled, or if some have another loss when
/// they are cut into slices of at most `micro_batch`. The model is on the CPU. Batch norm, which
/// has its own key, is left aside.
void require_separable(const Task& task, const Pipeline& data, const Sampler& sampler,
                       int64_t micro_batch, const Setting& blamed);

}  // namespace tutti
