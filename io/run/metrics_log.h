#pragma once

// A run's metrics as JSON lines, consistent with its checkpoints across resumes.

#include <cstdint>
#include <filesystem>
#include <optional>

#include "io/files/file.h"
#include "io/run/json.h"

namespace tutti {

/// The writer of metrics.jsonl.
class MetricsLog {
 public:
  /// Keeps the whole lines up to and including the step that the run resumes from. The run is about
  /// to repeat the rest. A run that starts afresh keeps none.
  MetricsLog(const std::filesystem::path& path, std::optional<int64_t> resumed_step);

  /// Appends a line of "step" and then the record's keys. Readers see it at once.
  void write(int64_t step, const Json& record) const;
  /// Call this before saving a checkpoint, so that no checkpoint outlives the lines before it.
  void sync() const { file_.sync(); }

 private:
  File file_;
};

}  // namespace tutti
