#pragma once

// The command line's progress, warnings and errors.

#include <chrono>
#include <string>

#include "core/base/bytes.h"
#include "io/run/reporter.h"

namespace tutti {

/// Reports on standard error: a progress bar for a terminal, and plain lines for a batch log.
class Console final : public Reporter {
 public:
  Console();
  ~Console() override;
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;

  void say(std::string_view line) override;
  void warn(std::string_view line) override;
  void advance(const Progress& progress, bool is_report) override;

 private:
  int width_;  ///< Of the terminal, or 0 without one.
  bool shows_bar_ = false;
  std::chrono::steady_clock::time_point drawn_at_;
};

inline constexpr std::string_view kErrorPrefix = "tutti: ";
/// Writes an error to standard error, after `kErrorPrefix`.
void show_error(std::string_view error);

}  // namespace tutti
