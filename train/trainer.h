#pragma once

#include <string>

#include "dist/communicator.h"
#include "io/run_folder.h"
#include "train/job.h"
#include "train/reporter.h"

namespace tutti {

/// A run's ties to whoever started it. This one never asks it to stop.
class Oversight {
 public:
  virtual ~Oversight() = default;

  /// Every rank is asked at every step. If any says yes, all save the same step and stop.
  virtual bool wants_stop() { return false; }
  /// Resolves a checkpoint's config as this release would, or gives null.
  virtual Setting reread(const std::string& /*config_text*/) const { return {}; }
  // Rank 0 calls these while the run folder is its own.
  virtual void begin(const RunFolder& /*folder*/, int64_t /*step*/) {}
  virtual void end(int64_t /*step*/, bool /*is_finished*/) {}
};

/// Where a rank works.
struct Station {
  Communicator& hosts;
  Communicator& devices;  ///< Joins the same ranks, and carries the back end's tensors.
  Backend& backend;
};

struct Ending {
  int64_t step;
  bool is_finished;  ///< Or else it was stopped, with a checkpoint of that step.
};

/// Trains a job, from its run folder's newest sound checkpoint if there is one. Every rank calls
/// this. `config_text` is the resolved config as the run folder is to keep it.
Ending train(const Job& job, const std::string& config_text, const Station& station,
             Reporter& reporter, Oversight& oversight);

}  // namespace tutti
