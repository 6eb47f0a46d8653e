#pragma once

// What a step takes of a rank's memory and time, read off its compiled programs. Nothing runs, and
// no variable gets memory, so it serves for any size of model and any number of ranks.

#include "train/planning/forecast.h"
#include "train/step/train_step.h"

namespace tutti {

/// The bytes of a rank's device at their peak over a run. On the CPU that is the whole process.
struct MemoryEstimate {
  int64_t model = 0;
  int64_t optimizer = 0;    ///< With the EMA.
  int64_t sync = 0;         ///< Anchors and residuals.
  int64_t activations = 0;  ///< With the gradients, and any gathered parameters.
  int64_t buffers = 0;      ///< Of batches, collectives and checkpoints.
  int64_t process = 0;      ///< Code, programs and data, or a GPU's libraries.

  int64_t total() const { return model + optimizer + sync + activations + buffers + process; }
};

struct StepEstimate {
  MemoryEstimate memory;
  // Of all the step's micro-batches.
  int64_t flops = 0;
  int64_t launches = 0;
  int64_t generated_bytes = 0;  ///< That our own kernels read and write.
  int64_t bytes_sent = 0;
  std::optional<double> seconds;  ///< Where a forecast or a roofline has given it.
  double cost = 0;                ///< It ranks plans by their time, and has no unit.
};

/// What else the run does that takes memory.
struct RunExtras {
  bool evaluates = false;
  bool has_started_mpi = true;
};

/// Compiles the step.
StepEstimate estimate_step(TrainStep& step, const Arena& arena, const RunExtras& extras);

/// The same for rank 0 of a job that need not exist. The model is left stored as that rank's is.
StepEstimate estimate_step(const StepPlan& plan, const Cluster& cluster, Backend& backend,
                           const RunExtras& extras);

}  // namespace tutti
