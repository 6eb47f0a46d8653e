#pragma once

// The training loop: it resumes, steps, evaluates, saves and exports.

#include "io/run/reporter.h"
#include "io/run/run_folder.h"
#include "train/engine.h"
#include "train/job.h"

namespace tutti {

/// Hooks for whoever started a run. The defaults never ask it to stop.
class Callbacks {
 public:
  virtual ~Callbacks() = default;

  /// Every rank is asked at every step. If any says yes, all save the same step and stop, or in
  /// an elastic job its group leaves.
  virtual bool wants_stop() { return false; }
  /// Resolves a checkpoint's config as this release would, or gives null.
  virtual Setting reread(const std::string& /*config_text*/) const { return {}; }
  // Rank 0 calls these while the run folder is its own.
  virtual void begin(const RunFolder& /*folder*/, int64_t /*step*/) {}
  virtual void end(int64_t /*step*/, bool /*is_finished*/) {}
};

struct TrainResult {
  int64_t step;
  bool is_finished;  ///< Or else it was stopped, with a checkpoint of that step.
};

/// Trains a job, from its run folder's newest valid checkpoint if there is one. Every rank calls
/// this. `config_text` is the resolved config as the run folder is to keep it. A group of an
/// elastic job may also end with a `Dismissal`, or with `RanksLost` once all steps are saved.
TrainResult train(const Job& job, const std::string& config_text, const RankContext& rank,
                  Reporter& reporter, Callbacks& callbacks);

}  // namespace tutti
