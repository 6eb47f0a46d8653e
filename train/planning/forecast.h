#pragma once

// The step times that `tutti check` predicts for other numbers of ranks, links and `sync` settings.

#include "dist/simulation.h"
#include "train/step/step_plan.h"

namespace tutti {

/// A job's hardware, which need not exist.
struct Cluster {
  int ranks = 1;
  int ranks_per_host = 1;
  Link link;  ///< Between hosts, or if there is only one, between ranks.

  std::vector<int> host_labels() const { return consecutive_labels(ranks, ranks_per_host); }
};

struct Forecast {
  double step_seconds = 0;
  double bytes_per_step = 0;
};

/// Predicts a step's time under a sync plan. It runs rank 0's real programs on this machine,
/// against a simulated network, so the codec's work and the overlap are measured and only the link
/// is modelled. All ranks are taken to be equally fast. The job's weights end up meaningless.
Forecast forecast(StepPlan plan, const Cluster& cluster, Backend& backend);

}  // namespace tutti
