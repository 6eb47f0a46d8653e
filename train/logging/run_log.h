#pragma once

// The files in which rank 0 records a run's progress: metrics.jsonl, TensorBoard's events, and
// samples.

#include "io/run/event_log.h"
#include "io/run/metrics_log.h"
#include "io/run/run_folder.h"
#include "train/tasks/task.h"

namespace tutti {

/// From the section `log`.
struct LogConfig {
  int64_t every = 1;
  bool writes_tensorboard = false;
  bool shows_inputs = false;
};

class RunLog {
 public:
  /// Drops what was logged after the step that the run resumes from, or everything without one.
  RunLog(const LogConfig& config, RunFolder folder, std::optional<int64_t> resumed_step,
         const std::string& config_text);

  const RunFolder& folder() const { return folder_; }
  void write(int64_t step, std::string_view split, const Json& record) const;
  /// That of step 0 shows the inputs.
  void write_sample(int64_t step, const Sample& sample) const;
  /// Waits until the metrics are on disk. Any thread may call it.
  void sync() const { metrics_.sync(); }

 private:
  RunFolder folder_;
  MetricsLog metrics_;
  std::optional<EventLog> events_;
};

}  // namespace tutti
