#pragma once

// Evaluation metrics: their interface and registry.

#include <span>

#include "train/metrics/class_tally.h"
#include "train/tasks/task.h"

namespace tutti {

enum class Goal : bool { low, high };

/// Metrics by their keys.
using MetricValues = std::vector<std::pair<std::string, double>>;

/// A measure of an evaluation set. It is computed from sums or counts, so it is exact however the
/// samples fall among batches and ranks.
class Metric {
 public:
  /// What it needs of a `ClassTally`.
  enum class Evidence : uint8_t { none, outcomes, scores };

  virtual ~Metric() = default;

  /// Its name in `metrics.jsonl` and for `eval.monitor`.
  virtual std::string key() const = 0;
  virtual Goal goal() const = 0;
  virtual Evidence evidence() const { return Evidence::none; }
  /// A batch's contribution to the sums, as a vector whose length does not depend on the batch.
  virtual Tensor tally(const Assessment& batch) const = 0;
  /// The one under its key, and perhaps then one for each class. The tally is there if it has
  /// asked for evidence.
  virtual MetricValues values(std::span<const double> sums, const ClassTally* classes) const = 0;
};

using Metrics = std::vector<std::unique_ptr<Metric>>;

/// The choices for `eval.metrics`.
Registry<Metric>& metrics();

void add_class_metrics(Registry<Metric>& registry);
/// Rejects a metric unless the batch has one.
const Classification& classification_for(const Setting& metric, const Assessment& batch);
/// The tally that the metrics need or, where it costs little, that a report can show.
std::optional<ClassTally::Form> tally_form(const Metrics& metrics, const Task& task,
                                           int64_t samples);

/// What that key lists or, if it is null, what suits the task. Rejects any that does not fit it.
Metrics choose_metrics(const Setting& listed, const Task& task, int64_t samples);

}  // namespace tutti
