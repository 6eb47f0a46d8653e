#include "launch/process/console.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <spdlog/logger.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <utility>

namespace tutti {
namespace {

constexpr std::string_view kClearLine = "\r\033[K";

int width_of(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

/// mpirun gives its ranks a pipe, and passes what they write on to its own standard error.
int terminal_width() {
  std::error_code ignored;
  const std::string launcher = fmt::format("/proc/{}/fd/2", getppid());
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr ||
      !std::filesystem::is_fifo("/proc/self/fd/2", ignored) ||
      !std::filesystem::is_character_file(launcher, ignored)) {
    return width_of(STDERR_FILENO);
  }
  const int descriptor = open(launcher.c_str(), O_WRONLY | O_NOCTTY | O_CLOEXEC);
  const int width = width_of(descriptor);
  close(descriptor);
  return width;
}

std::string format_duration(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(seconds + 0.5, 1e12));
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string speed_of(const Progress& progress) {
  if (progress.tokens_per_second > 0)
    return fmt::format("{:.0f} tokens/s", progress.tokens_per_second);
  return fmt::format("{:.0f} samples/s", progress.samples_per_second);
}

std::string bar(const Progress& progress, int width) {
  const std::string text =
      fmt::format(" {}/{}  loss {:.4f}  {}  {} left", progress.step, progress.steps, progress.loss,
                  speed_of(progress), format_duration(progress.seconds_left));
  const int64_t cells = std::clamp<int64_t>(width - std::ssize(text) - 3, 0, 30);
  const std::string filled(cells * progress.step / progress.steps, '#');
  return fmt::format("[{:-<{}}]{}", filled, cells, text).substr(0, width - 1);
}

/// Standard error, with no decoration. Each text has its own line end, since a progress bar has
/// none.
spdlog::logger& logger() {
  static spdlog::logger plain = [] {
    spdlog::logger made("tutti", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_formatter(
        std::make_unique<spdlog::pattern_formatter>("%v", spdlog::pattern_time_type::local, ""));
    // A closed pipe or a full disk is no reason to lose a run.
    made.set_error_handler([](const std::string& /*failure*/) {});
    return made;
  }();
  return plain;
}

}  // namespace

Console::Console() : width_(terminal_width()) {}

Console::~Console() {
  if (shows_bar_) logger().info("\n");
}

void Console::say(std::string_view line) {
  logger().info("{}{}\n", std::exchange(shows_bar_, false) ? kClearLine : "", line);
}

void Console::warn(std::string_view line) {
  logger().warn("{}warning: {}\n", std::exchange(shows_bar_, false) ? kClearLine : "", line);
}

void Console::advance(const Progress& progress, bool is_report) {
  if (width_ == 0) {
    if (!is_report) return;
    say(
        fmt::format("step {}/{}  epoch {}  loss {:.4f}  lr {:.3g}  {}  "
                    "(compute {:.1f} ms, data {:.1f}, network {:.1f}, {} sent)  {} left",
                    progress.step, progress.steps, progress.epoch, progress.loss,
                    progress.learning_rate, speed_of(progress), progress.compute_seconds * 1e3,
                    progress.data_seconds * 1e3, progress.network_seconds * 1e3,
                    format_bytes(progress.bytes_per_step), format_duration(progress.seconds_left)));
    return;
  }
  const auto now = std::chrono::steady_clock::now();
  if (shows_bar_ && now - drawn_at_ < std::chrono::milliseconds(100)) return;
  logger().info("{}{}", kClearLine, bar(progress, width_));
  shows_bar_ = true;
  drawn_at_ = now;
}

void show_error(std::string_view error) { logger().error("{}{}\n", kErrorPrefix, error); }

}  // namespace tutti
