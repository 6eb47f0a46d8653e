#pragma once

// The distributed evaluation (validation) loop, which the trainer and `tutti eval` run.

#include <map>

#include "core/runtime/program.h"
#include "dist/communicator.h"
#include "io/run/json.h"
#include "train/metrics/metrics.h"
#include "train/step/feed.h"

namespace tutti {

struct Evaluation {
  double loss = 0;  ///< Of all objectives together.
  /// The metrics by key, after each objective's loss if there are several.
  MetricValues values;
  int64_t count = 0;  ///< Of samples.
  /// For a few classes, the confusion matrix: by the true class, then the predicted one.
  std::vector<std::vector<int64_t>> confusion;
  std::optional<ClassTally> classes;

  Json record() const;
};

/// From the section `eval`, and the batches of `train`.
struct EvalConfig {
  int64_t seed = 0;
  int64_t batch_size = 0;
  int micro_batches = 1;
  int loader_workers = 0;
  std::optional<int64_t> max_samples;
  std::optional<int64_t> every;  ///< In steps. Nothing stands for an epoch.
};

/// Evaluates a task exactly: the ranks split the samples, and each counts once.
class Evaluator {
 public:
  /// The task's model must be on the arena's device. The task, the metrics and the communicator
  /// must outlive this. So must `devices`, which only a task that `gathers_batch` uses.
  Evaluator(const Task& task, const Metrics& metrics, const Pipeline& data,
            const EvalConfig& config, Communicator& communicator, Communicator& devices,
            const std::shared_ptr<Arena>& arena);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// All ranks call this together, and get the same result.
  Evaluation run();

 private:
  Tensors trace_batch(const Tensors& arguments) const;

  const Task& task_;
  const Metrics& metrics_;
  Communicator& communicator_;
  Communicator& devices_;
  int64_t seed_;
  bool gathers_batch_;
  bool is_sharded_;  ///< A rank without samples must then still take part in the gathers.
  std::optional<ClassTally::Form> tally_form_;
  Sampler sampler_;
  Loader::Plan plan_;
  Loader loader_;
  Feed feed_;
  /// The lengths of the parts of the totals: each objective's terms, each metric's sums, and the
  /// confusion matrix.
  std::vector<int64_t> lengths_;
  Variable totals_;  ///< Those parts, then the count of samples.
  Compiled add_batch_;
};

}  // namespace tutti
