#include "launch/cluster/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <thread>

#include "core/base/stopwatch.h"
#include "io/checkpoint/checkpoint.h"
#include "launch/cluster/group_supervisor.h"
#include "launch/cluster/run_status.h"
#include "launch/config/secrets.h"
#include "launch/config/yaml.h"
#include "launch/process/console.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

using Seconds = std::chrono::duration<double>;

int total_of(const Placements& placements) {
  int total = 0;
  for (const Placement& placement : placements) total += placement.ranks;
  return total;
}

/// Why an attempt failed. Either part is empty if it is not known.
struct FailureCause {
  std::string message;
  std::string host;
};

/// mpirun may end the other ranks before they can name one that has died, and then this shows it.
FailureCause settle_cause(const AttemptResult& result, const Placements& placements) {
  if (result.error.empty() && result.dead_rank) {
    int end = 0;
    for (const auto& [host, ranks] : placements) {
      end += ranks;
      if (*result.dead_rank >= end) continue;
      const std::string message =
          fmt::format("rank {} ({}) has died.", *result.dead_rank, host->own_name);
      show_error(message);
      return {message, host->own_name};
    }
  }
  return {result.error, result.culprit};
}

/// Gives a number of slots to each host that has none, and returns the number of ranks.
int settle_slots(Hosts& hosts, std::optional<int> wanted) {
  const bool has_gpus = std::ranges::all_of(hosts, [](const Host& host) { return host.gpus > 0; });
  const auto even_share = static_cast<int>(ceil_div(wanted.value_or(1), std::ssize(hosts)));
  int total = 0;
  for (Host& host : hosts) {
    if (!host.slots) host.slots = has_gpus && !wanted ? host.gpus : even_share;
    total += *host.slots;
  }
  if (wanted > total)
    throw InputError(
        fmt::format("the host file has {} slots, which is too few for {} ranks", total, *wanted));
  return wanted.value_or(total);
}

class Supervisor {
 public:
  Supervisor(Setting config, RunFolder folder, Hosts hosts, int ranks, Reporter& reporter)
      : config_(std::move(config)),
        launch_(config_["launch"]),
        hosts_(std::move(hosts)),
        ranks_(ranks),
        reporter_(reporter),
        folder_(std::move(folder)),
        saved_step_(newest_checkpoint_step(folder_.checkpoints())) {}

  ExitStatus run() {
    Placements placements = place(std::vector<bool>(hosts_.size(), true));
    for (int64_t restarts = 0;; ++restarts) {
      if (total_of(placements) < launch_["min_ranks"].integer()) {
        reporter_.warn(
            fmt::format("the hosts that answer have room for {} ranks, fewer than launch.min_ranks",
                        total_of(placements)));
        ++idle_failures_;
      } else if (const std::optional<ExitStatus> ending = attempt(placements)) {
        return *ending;
      }
      if (wants_stop()) return ExitStatus::stopped;
      if (repeats_ >= kMostRepeats)
        throw Error(
            fmt::format("giving up: the same error has ended {} attempts in a row", repeats_));
      if (const Setting& limit = launch_["max_restarts"];
          !limit.is("unlimited") && restarts >= limit.integer())
        throw Error(
            fmt::format("giving up after {} restarts, which is launch.max_restarts", restarts));
      back_off(restarts + 1);
      placements = place(reachable(hosts_, config_));
      if (wants_stop()) return ExitStatus::stopped;
    }
  }

 private:
  std::optional<double> seconds_left() const {
    const Setting& limit = config_["train"]["time_limit"];
    if (limit.is_null()) return std::nullopt;
    return limit.seconds() - seconds_since(started_);
  }

  bool wants_stop() const {
    return stop_signals() > 0 || seconds_left().value_or(1) <= 0 || folder_.has_stop_request();
  }

  /// A host that keeps failing is left out, unless too few ranks would remain.
  Placements place(const std::vector<bool>& answers) const {
    std::vector<const Host*> up;
    std::vector<const Host*> healthy;
    for (size_t i = 0; i < hosts_.size(); ++i) {
      const Host& host = hosts_[i];
      if (!answers[i] && !host.is_local) continue;
      up.push_back(&host);
      if (host.is_local || !failures_.contains(host.own_name) ||
          failures_.at(host.own_name) < launch_["host_failures"].integer())
        healthy.push_back(&host);
    }
    const bool suffice = total_of(place_ranks(healthy, ranks_)) >= launch_["min_ranks"].integer();
    const std::vector<const Host*>& used = suffice ? healthy : up;
    for (const Host& host : hosts_) {
      if (std::ranges::count(used, &host) == 0 && stop_signals() == 0)
        reporter_.warn(
            fmt::format("leaving out {}, which {}", host.name,
                        std::ranges::count(up, &host) == 0 ? "does not answer" : "keeps failing"));
    }
    return place_ranks(used, ranks_);
  }

  /// Nothing means that another attempt may help.
  std::optional<ExitStatus> attempt(const Placements& placements) {
    // The folder may have been moved since the last attempt.
    folder_.require_held();
    Setting config = config_;
    config.set("output", Setting::from_path(folder_.location()));
    write_file_atomically(folder_.launch_config(), to_yaml(config), access_for(config));
    Words command = mpirun_command(placements, config_, folder_);
    command.insert(command.end(),
                   {own_program(), "train", "--launched", shown(folder_.launch_config())});
    if (const std::optional<double> left = seconds_left())
      command.push_back(fmt::format("train.time_limit={:.3f}s", std::max(*left, 1e-3)));
    Words spread;
    for (const auto& [host, ranks] : placements)
      spread.push_back(fmt::format("{} on {}", ranks, host->name));
    reporter_.say(fmt::format("starting ranks: {}", fmt::join(spread, ", ")));

    const auto written = [](const std::filesystem::path& file) {
      std::error_code absent;
      return std::filesystem::last_write_time(file, absent);
    };
    const auto status_before = written(folder_.status());
    const auto divergence_before = written(folder_.divergence());
    const AttemptResult result = run_attempt(command, folder_, config_);
    const std::optional<RunStatus> status =
        written(folder_.status()) == status_before ? std::nullopt : RunStatus::read(folder_);
    // mpirun's status is that of the first rank to end, and there is none if it had to be killed.
    if (result.status == 0 || (status && status->state == "finished")) return ExitStatus::done;
    if (result.status == static_cast<int>(ExitStatus::stopped) ||
        (status && status->state == "stopped"))
      return ExitStatus::stopped;
    if (result.status == static_cast<int>(ExitStatus::bad_input) && !result.error.empty())
      return ExitStatus::bad_input;
    const FailureCause cause = settle_cause(result, placements);
    // Rank 0 may have been ended before it could write this.
    if (status && status->state == "running" && !cause.message.empty())
      RunStatus{"failed", status->step, cause.message, cause.host}.write(folder_);
    // Another attempt would take the same steps. The record of an earlier one says nothing here.
    if (written(folder_.divergence()) > divergence_before) return ExitStatus::failed;
    // Deaths read alike whatever caused them, so only an error that a rank reported can count as
    // repeated.
    note_failure(result.error, cause.host);
    return std::nullopt;
  }

  void note_failure(const std::string& error, const std::string& culprit) {
    const std::optional<int64_t> saved = newest_checkpoint_step(folder_.checkpoints());
    const bool has_advanced = std::exchange(saved_step_, saved) != saved;
    idle_failures_ = has_advanced ? 0 : idle_failures_ + 1;
    if (!culprit.empty()) ++failures_[culprit];
    // Where another host is to blame, the remedy is to leave it out.
    const bool is_repeat = std::exchange(last_error_, error) == error && !has_advanced;
    const bool is_own = culprit.empty() || culprit == hosts_.front().own_name;
    repeats_ = is_repeat && is_own && !error.empty() ? repeats_ + 1 : 1;
  }

  void back_off(int64_t restart) const {
    const double seconds = backoff_seconds(launch_, idle_failures_);
    reporter_.say(fmt::format(
        "restart {}{}, from {}", restart, seconds > 0 ? fmt::format(" in {:g} s", seconds) : "",
        saved_step_ ? fmt::format("step {}", *saved_step_) : "the beginning"));
    const auto end = Clock::now() + Seconds(seconds);
    while (Clock::now() < end && !wants_stop())
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }

  const Setting config_;
  const Setting& launch_;
  const Hosts hosts_;
  const int ranks_;
  Reporter& reporter_;
  const RunFolder folder_;
  const Clock::time_point started_ = Clock::now();

  std::optional<int64_t> saved_step_;
  std::map<std::string, int64_t> failures_;  ///< By the host's own name.
  int idle_failures_ = 0;                    ///< In a row, without a new checkpoint.
  std::string last_error_;
  int repeats_ = 0;
};

}  // namespace

Placements place_ranks(const std::vector<const Host*>& hosts, int ranks) {
  Placements placements;
  for (const Host* host : hosts) {
    const int own = std::min(ranks, host->slots.value_or(1));
    if (own > 0) placements.push_back({host, own});
    ranks -= own;
  }
  return placements;
}

ExitStatus supervise(Setting config, Hosts hosts, std::optional<int> ranks, Reporter& reporter) {
  Setting launch = config["launch"];
  for (const Setting& word : launch["remote_shell"].items()) {
    if (word.text().find_first_of(" \t\n:") != std::string::npos)
      word.reject(
          "mpirun would split this word at its blank or colon; put the command into a script whose "
          "path has neither");
  }
  try {
    probe_hosts(hosts, config);
  } catch (const InputError&) {
    if (stop_signals() == 0) throw;
    return ExitStatus::stopped;
  }
  const int total = settle_slots(hosts, ranks);
  if (launch["min_ranks"].integer() > total && !launch["elastic"].flag())
    launch["min_ranks"].reject(fmt::format("it is more than the job's {} ranks", total));
  if (hosts.size() > 1 && launch["interface"].is_null()) {
    if (const std::optional<std::string> subnet = common_subnet(hosts))
      launch.set("interface", *subnet);
    config.set("launch", launch);
  }
  if (launch["elastic"].flag()) {
    std::vector<const Host*> all;
    for (const Host& host : hosts) all.push_back(&host);
    return supervise_groups(config, place_ranks(all, total), RankStarter::mpirun, reporter);
  }
  RunFolder folder(config["output"].path());
  folder.claim_for_launcher();
  std::filesystem::remove(folder.stop_request());
  return Supervisor(std::move(config), folder, std::move(hosts), total, reporter).run();
}

}  // namespace tutti
