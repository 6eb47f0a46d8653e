#include "launch/cluster/attempt.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <csignal>
#include <map>

#include "core/base/error.h"
#include "core/base/stopwatch.h"
#include "dist/agreement.h"
#include "launch/config/secrets.h"
#include "launch/process/console.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

/// Once a rank has shown an error, mpirun ends within this, unless a host is cut off.
constexpr auto kEndingTime = std::chrono::milliseconds(1500);
constexpr auto kKillingTime = std::chrono::milliseconds(500);
/// Beyond `health.timeout`. Other ranks know more of a frozen rank 0, so they may report first.
constexpr double kDeferSeconds = 2;

std::optional<int> number_after(std::string_view words, std::string_view line) {
  const size_t start = line.find(words);
  if (start == std::string_view::npos) return std::nullopt;
  int number = 0;
  std::from_chars(line.data() + start + words.size(), line.data() + line.size(), number);
  return number;
}

/// The rest of a line, without its ending.
std::string_view text_after(std::string_view prefix, std::string_view line) {
  return line.substr(prefix.size(), line.find_first_of("\r\n") - prefix.size());
}

/// srun's label, as in " 3: text", as a tag of mpirun's. It cannot tell the two streams apart.
std::string retagged(std::string_view line) {
  const size_t first = line.find_first_not_of(' ');
  const size_t end = line.find_first_not_of("0123456789", first);
  if (end == first || end == std::string_view::npos || line.substr(end, 2) != ": ")
    return std::string(line);
  return fmt::format("[0,{}]<std>:{}", line.substr(first, end - first), line.substr(end + 2));
}

/// Sorts mpirun's output, in which a rank's lines start with a tag such as "[1,3]<stderr>:".
class Logs {
 public:
  Logs(const RunFolder& folder, Access access, const GroupControl* group)
      : folder_(group != nullptr ? folder.group_logs(group->number) : folder.logs()),
        access_(access),
        group_(group) {
    std::error_code ignored;
    std::filesystem::create_directories(folder_, ignored);
  }

  void add(std::string_view output) {
    unfinished_ += output;
    for (size_t end = unfinished_.find('\n'); end != std::string::npos;
         end = unfinished_.find('\n')) {
      add_line(retagged(std::string_view(unfinished_).substr(0, end + 1)));
      unfinished_.erase(0, end + 1);
    }
  }

  bool has_started() const { return has_started_; }
  /// Whether rank 0 has sent one since the last call.
  bool take_heartbeat() { return std::exchange(has_heartbeat_, false); }
  const std::string& error() const { return error_; }
  const std::string& culprit() const { return culprit_; }
  std::optional<int> dead_rank() const { return dead_rank_; }
  const std::string& of_mpirun() const { return of_mpirun_; }

 private:
  void add_line(std::string_view line) {
    const size_t stream = line.find("]<std");
    const size_t text = line.find(">:");
    int rank = -1;
    if (line.starts_with('[') && stream != std::string_view::npos && text != std::string_view::npos)
      std::from_chars(line.data() + line.rfind(',', stream) + 1, line.data() + stream, rank);
    if (rank < 0) {
      if (of_mpirun_.size() < kShownBytes) of_mpirun_ += line;
      if (!dead_rank_) dead_rank_ = dead_rank_in(line);
      return append("mpirun.log", line);
    }
    const bool is_printed = line.substr(stream).starts_with("]<stdout");
    // Open MPI 5 ends its tags with a space, which a job's first line has no other reason to show.
    if (!has_started_) tag_end_ = line.substr(text).starts_with(">: ") ? ">: " : ">:";
    // mpirun repeats the tag wherever a long line reached it in pieces.
    const std::string tag(line.substr(0, text + tag_end_.size()));
    std::string bare(line);
    for (size_t found = 0; found != std::string::npos; found = bare.find(tag))
      bare.erase(found, tag.size());
    line = bare;
    if (text_after({}, line) == kHeartbeat) {
      has_heartbeat_ = true;
      return;
    }
    append(fmt::format("rank-{}.log", rank), line);
    has_started_ = true;
    if (const auto process = number_after(", process ", line); process && line.starts_with("rank "))
      ranks_by_process_[*process] = rank;
    if (line.starts_with(kBlamePrefix)) {
      culprit_ = text_after(kBlamePrefix, line);
      return;
    }
    if (is_printed) return;
    const bool is_error = line.starts_with(kErrorPrefix);
    const bool is_detail = group_ != nullptr && !error_.empty() && line.starts_with("  ");
    if (is_error && error_.empty()) error_ = text_after(kErrorPrefix, line);
    if (is_detail) error_ += fmt::format("\n{}", text_after({}, line));
    if (group_ == nullptr || (group_->is_shown && !is_error && !is_detail))
      std::ignore = std::fwrite(line.data(), 1, line.size(), stderr);
  }

  /// A full disk is no reason to leave the job without its supervisor.
  void append(const std::string& name, std::string_view line) const {
    try {
      File(folder_ / name, O_WRONLY | O_CREAT | O_APPEND, access_).write(line);
    } catch (const IoError&) {
      return;
    }
  }

  /// The rank that a line of mpirun's reports as ended by a signal. Open MPI 4 and 5 word it alike,
  /// and Hydra gives the process.
  std::optional<int> dead_rank_in(std::string_view line) const {
    const auto found = ranks_by_process_.find(number_after("=   PID ", line).value_or(0));
    if (found != ranks_by_process_.end()) return found->second;
    return number_after(" noticed that process rank ", line);
  }

  static constexpr size_t kShownBytes = 4096;
  std::filesystem::path folder_;
  Access access_;
  const GroupControl* group_;
  std::string unfinished_;
  std::string_view tag_end_;
  std::string error_;
  std::string culprit_;
  std::optional<int> dead_rank_;
  std::map<int, int> ranks_by_process_;
  std::string of_mpirun_;
  bool has_started_ = false;
  bool has_heartbeat_ = false;
};

/// How long rank 0 has been silent. Time for which this process was itself suspended, as in a job
/// that is suspended as a whole, does not count.
class Silence {
 public:
  double seconds(bool is_heard) {
    constexpr double kLongestTurn = 0.25;
    const double turn = seconds_since(std::exchange(last_turn_, Clock::now()));
    if (is_heard) seconds_ = 0;
    if (seconds_) *seconds_ += std::min(turn, kLongestTurn);
    return seconds_.value_or(0);
  }

 private:
  Clock::time_point last_turn_ = Clock::now();
  std::optional<double> seconds_;  ///< From the first heartbeat on.
};

}  // namespace

double backoff_seconds(const Setting& launch, int idle_failures) {
  constexpr double kLongestSeconds = 300;
  if (idle_failures <= 1) return 0;
  return std::min(std::ldexp(launch["backoff"].seconds(), idle_failures - 2), kLongestSeconds);
}

AttemptResult run_attempt(const Words& command, const RunFolder& folder, const Setting& config,
                          const GroupControl* group) {
  const double start_seconds = config["launch"]["start_timeout"].seconds();
  const double most_silence = config["health"]["timeout"].seconds() + kDeferSeconds;
  Silence silence;
  Logs logs(folder, access_for(config), group);
  logs.add(shell_command(command) + "\n");
  const size_t own_bytes = logs.of_mpirun().size();
  ChildProcess mpirun(command, {.input = group != nullptr ? group->input : ""});
  const Clock::time_point start = Clock::now();
  std::optional<Clock::time_point> deadline;
  bool has_asked = false;
  bool has_insisted = false;
  while (!mpirun.status()) {
    logs.add(mpirun.read(0.05));
    const Clock::time_point now = Clock::now();
    if (group == nullptr && stop_signals() > 0 && logs.has_started() &&
        !std::exchange(has_asked, true))
      mpirun.signal(SIGUSR1);
    if (!deadline && !logs.error().empty()) deadline = now + kEndingTime;
    const bool is_late = !logs.has_started() && seconds_since(start) > start_seconds;
    const bool is_frozen =
        silence.seconds(logs.take_heartbeat()) > most_silence && !deadline && group == nullptr;
    const bool is_dropped = group != nullptr && group->must_end;
    if (!has_insisted && (is_late || is_frozen || is_dropped ||
                          stop_signals() > (logs.has_started() || group != nullptr ? 1 : 0) ||
                          (deadline && now > *deadline))) {
      if (is_late) show_error("the ranks did not start within launch.start_timeout");
      if (is_frozen) show_error("rank 0 has been silent for health.timeout, so it is frozen");
      mpirun.signal(SIGTERM);
      has_insisted = true;
      deadline = now + kKillingTime;
    }
    if (has_insisted && now > deadline) break;
  }
  for (std::string rest; !(rest = mpirun.read(0)).empty();) logs.add(rest);

  AttemptResult result{mpirun.status().value_or(1), logs.error(), logs.culprit(), logs.dead_rank()};
  // Once it has passed a signal on, Hydra exits with 0 whatever became of the ranks.
  if (result.status == 0 && (has_insisted || has_asked))
    result.status = static_cast<int>(has_insisted ? ExitStatus::failed : ExitStatus::stopped);
  const bool is_orderly = result.status == 0 ||
                          result.status == static_cast<int>(ExitStatus::stopped) ||
                          stop_signals() > 0;
  if (!is_orderly && result.error.empty() &&
      (group == nullptr || !(logs.has_started() || group->must_end)))
    std::ignore = std::fputs(logs.of_mpirun().c_str() + own_bytes, stderr);
  return result;
}

}  // namespace tutti
