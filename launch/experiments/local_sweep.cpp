#include "launch/experiments/local_sweep.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <sstream>

#include "core/backends/gpu.h"
#include "dist/agreement.h"
#include "launch/cluster/child_process.h"
#include "launch/cluster/run_status.h"
#include "launch/process/console.h"
#include "launch/process/processors.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

/// The GPUs of this host, as CUDA_VISIBLE_DEVICES names them.
Words visible_gpus() {
  const char* listed = std::getenv("CUDA_VISIBLE_DEVICES");
  std::istringstream given(listed == nullptr ? "" : listed);
  Words names(probe_gpus().count);
  for (size_t i = 0; i < names.size(); ++i) {
    if (!std::getline(given, names[i], ',')) names[i] = std::to_string(i);
  }
  return names;
}

/// One trial's process.
class RunningTrial {
 public:
  RunningTrial(const SweepFolder& folder, size_t number, const Words& command)
      : name_(SweepFolder::name(std::to_string(number))),
        run_(folder.run(std::to_string(number))),
        log_path_(folder.log(std::to_string(number))),
        log_(log_path_, O_WRONLY | O_CREAT | O_APPEND),
        process_(command) {}

  /// Moves its output to its log. Returns its exit status once it has ended.
  std::optional<int> follow(double seconds) {
    const std::optional<int> status = process_.status();
    for (std::string output; !(output = process_.read(std::exchange(seconds, 0))).empty();) {
      log_.write(output);
      constexpr size_t kKeptBytes = 1 << 14;
      tail_ += output;
      tail_.erase(0, tail_.size() - std::min(tail_.size(), kKeptBytes));
    }
    return status;
  }

  void stop() {
    if (!std::exchange(is_stopping_, true)) process_.signal(SIGUSR1);
  }

  void conclude(int status, Reporter& reporter) {
    if (status == 0) return reporter.say(name_ + " has finished");
    if (status == static_cast<int>(ExitStatus::stopped) || is_stopping_)
      return reporter.say(name_ + " has stopped");
    const std::string cause = cause_of_failure(status);
    if (const std::optional<RunStatus> earlier = RunStatus::read(run_);
        status == static_cast<int>(ExitStatus::bad_input) && earlier &&
        earlier->state == "finished") {
      throw InputError(fmt::format(
          "{} finished earlier, and is now refused: {}\nNew trials could not be compared with it; "
          "undo the change, or give the sweep another 'output'",
          name_, cause));
    }
    reporter.warn(
        fmt::format("{} has failed: {}; its log is {}", name_, cause, log_path_.string()));
    // A trial that was refused has written nothing.
    if (run_.was_claimed()) return;
    try {
      run_.claim();
      RunStatus{"failed", 0, cause}.write(run_);
    } catch (const Error& fault) {
      reporter.warn(fault.what());
    }
  }

 private:
  std::string cause_of_failure(int status) const {
    for (std::string_view rest = tail_; !rest.empty();) {
      std::string_view line = take_line(rest);
      if (line.ends_with(':')) line.remove_suffix(1);  // A list follows.
      if (line.starts_with(kErrorPrefix)) return std::string(line.substr(kErrorPrefix.size()));
    }
    return fmt::format("it ended with status {}", status);
  }

  std::string name_;
  RunFolder run_;
  std::filesystem::path log_path_;
  File log_;
  ChildProcess process_;
  std::string tail_;
  bool is_stopping_ = false;
};

/// What the trials of each place are started with.
class Places {
 public:
  Places(int parallel, int ranks) : parallel_(parallel), ranks_(ranks) {}

  Words command(size_t place, const std::filesystem::path& config) const {
    Words words{"env"};
    if (parallel_ > 1) {
      if (std::getenv("OMP_NUM_THREADS") == nullptr)
        words.push_back(
            fmt::format("OMP_NUM_THREADS={}", std::max(cores_ / (parallel_ * ranks_), 1)));
      Words own;
      for (size_t rank = 0; rank < std::min<size_t>(ranks_, gpus_.size()); ++rank)
        own.push_back(gpus_[((place * ranks_) + rank) % gpus_.size()]);
      if (!own.empty())
        words.push_back(fmt::format("CUDA_VISIBLE_DEVICES={}", fmt::join(own, ",")));
    }
    words.insert(words.end(), {own_program(), ranks_ == 1 ? "train" : "launch", config});
    if (ranks_ > 1) words.push_back(fmt::format("--ranks={}", ranks_));
    if (ranks_ > 1 && parallel_ > 1) words.emplace_back("launch.bind=false");
    return words;
  }

 private:
  int parallel_;
  int ranks_;
  int cores_ = share_cores(*single_process()).threads;
  Words gpus_ = visible_gpus();
};

}  // namespace

SweepEnding run_trials(const SweepFolder& folder, const std::vector<Setting>& trials, int parallel,
                       int ranks, Reporter& reporter) {
  const Places places(parallel, ranks);
  const RunFolder requests(folder.path());
  std::vector<std::optional<RunningTrial>> running(parallel);
  bool are_all_over = true;
  bool has_any_finished = false;
  size_t next = 0;
  do {
    const bool stops = stop_signals() > 0 || requests.has_stop_request();
    for (size_t place = 0; place < running.size(); ++place) {
      std::optional<RunningTrial>& trial = running[place];
      if (trial && stops) trial->stop();
      if (const std::optional<int> status = trial ? trial->follow(0.05 / parallel) : std::nullopt) {
        trial->conclude(*status, reporter);
        are_all_over &=
            *status == 0 || (*status != static_cast<int>(ExitStatus::stopped) && !stops);
        has_any_finished |= *status == 0;
        trial.reset();
      }
      if (trial || stops || next == trials.size()) continue;
      const std::string number = std::to_string(next);
      reporter.say(fmt::format("{} of {}: {}", SweepFolder::name(number), trials.size(),
                               to_string(trials[next])));
      trial.emplace(folder, next++, places.command(place, folder.config(number)));
    }
  } while (std::ranges::any_of(running, &std::optional<RunningTrial>::has_value));
  if (!are_all_over || next < trials.size()) return SweepEnding::stopped;
  return has_any_finished ? SweepEnding::done : SweepEnding::all_failed;
}

}  // namespace tutti
