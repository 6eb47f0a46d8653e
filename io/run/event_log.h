#pragma once

// TensorBoard logging of a run's scalars, images and text.

#include <filesystem>
#include <optional>

#include "io/files/file.h"

namespace tutti {

namespace board {
class Event;
}

/// A writer of TensorBoard's event files. Readers see each entry at once.
class EventLog {
 public:
  /// Starts a file in the folder. A run that resumes tells readers to drop what came after that
  /// step, and one that starts afresh deletes those of earlier starts.
  EventLog(const std::filesystem::path& folder, std::optional<int64_t> resumed_step);

  void add_scalar(int64_t step, std::string_view tag, double value) const;
  void add_image(int64_t step, std::string_view tag, std::string_view png) const;
  /// It is shown as it is, and not as Markdown.
  void add_text(int64_t step, std::string_view tag, std::string_view text) const;

 private:
  void append(int64_t step, board::Event& event) const;

  File file_;
};

}  // namespace tutti
