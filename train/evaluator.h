#pragma once

#include <map>

#include "core/program.h"
#include "dist/communicator.h"
#include "io/record.h"
#include "train/feed.h"
#include "train/metrics.h"

namespace tutti {

struct Evaluation {
  double loss = 0;  ///< Of all objectives together.
  /// The metrics by key, after each objective's loss if there are several.
  std::vector<std::pair<std::string, double>> values;
  int64_t count = 0;  ///< Of samples.
  /// For a few classes, how often each was taken for each: by the right one, then the predicted.
  std::vector<std::vector<int64_t>> confusion;

  Record record() const;
};

/// Evaluates a task exactly: the ranks share the samples, and each counts once.
class Evaluator {
 public:
  /// Takes batch sizes and limits from a whole resolved config. The task's model must be on the
  /// arena's device. The task, the metrics and the communicator must outlive this.
  Evaluator(const Task& task, const Metrics& metrics, const Pipeline& data, const Setting& config,
            Communicator& communicator, const std::shared_ptr<Arena>& arena);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;

  /// All ranks call this together, and get the same result.
  Evaluation run();

 private:
  Tensors trace_batch(const Tensors& arguments) const;

  const Task& task_;
  const Metrics& metrics_;
  Communicator& communicator_;
  int64_t seed_;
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
