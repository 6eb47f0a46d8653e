#pragma once

// Evaluation metrics (accuracy, top-k, perplexity, mean IoU, MAE, RMSE): their interface and
// registry.

#include <span>

#include "train/tasks/task.h"

namespace tutti {

enum class Goal : bool { low, high };

/// A measure of an evaluation set. It is computed from sums, so it is exact however the samples
/// fall among batches and ranks.
class Metric {
 public:
  virtual ~Metric() = default;

  /// Its name in `metrics.jsonl` and for `eval.monitor`.
  virtual std::string key() const = 0;
  virtual Goal goal() const = 0;
  /// A batch's contribution to the sums, as a vector whose length does not depend on the batch.
  virtual Tensor tally(const Assessment& batch) const = 0;
  virtual double value(std::span<const double> sums) const = 0;
};

using Metrics = std::vector<std::unique_ptr<Metric>>;

/// The choices for `eval.metrics`.
Registry<Metric>& metrics();

/// What that key lists or, if it is null, what suits the task. Rejects any that does not fit it.
Metrics choose_metrics(const Setting& listed, const Task& task, int64_t samples);

}  // namespace tutti
