#include "launch/cluster/group_supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <future>
#include <utility>

#include "launch/cluster/attempt.h"
#include "launch/cluster/membership_log.h"
#include "launch/cluster/run_status.h"
#include "launch/config/secrets.h"
#include "launch/config/yaml.h"
#include "launch/process/console.h"
#include "launch/process/invocation.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

/// A token that is there stays, so that the scripts of those who join need not change.
std::string lasting_token(const RunFolder& folder) {
  std::string token = exists(folder.join_token())
                          ? Contact::parse(read_file(folder.join_token(), 1 << 16)).token
                          : "";
  if (token.empty()) token = new_token();
  write_file_atomically(folder.join_token(), token + "\n", Access::owner);
  return token;
}

class GroupSupervisor final : private Coordinator::Observer {
 public:
  GroupSupervisor(const Setting& config, const std::vector<PlacedSeat>& seats,
                  const std::string& address, RunFolder folder, RankStarter starter,
                  Reporter& reporter)
      : config_(config),
        launch_(config["launch"]),
        folder_(std::move(folder)),
        starter_(starter),
        reporter_(reporter),
        log_(folder_, reporter),
        coordinator_(plan_for(seats, address), *this) {
    for (const PlacedSeat& placed : seats) groups_.emplace_back(placed);
  }

  ~GroupSupervisor() override {
    for (Group& group : groups_) group.control.must_end = true;
    groups_.clear();
    folder_.remove_fences();
    std::error_code ignored;
    std::filesystem::remove(folder_.contact(), ignored);
  }
  GroupSupervisor(const GroupSupervisor&) = delete;
  GroupSupervisor& operator=(const GroupSupervisor&) = delete;

  ExitStatus run() {
    write_file_atomically(folder_.contact(), coordinator_.contact().text(), Access::owner);
    reporter_.say(fmt::format(
        "starting {} group{}; to add one, run: {}", groups_.size(), groups_.size() == 1 ? "" : "s",
        shell_command({"tutti", "join", address(), "--token-file", shown(folder_.join_token())})));
    while (!coordinator_.ending() && !own_ending_) {
      folder_.require_held(/*is_cached=*/true);
      if (stop_reason_.empty()) look_for_stop();
      if (stop_signals() > 1) own_ending_ = {ExitStatus::stopped};
      for (Group& group : groups_) tend(group);
      coordinator_.serve();
      if (!coordinator_.is_alive() && !coordinator_.ending()) log_.interrupted();
    }
    return conclude(own_ending_ ? *own_ending_ : coordinator_.ending().value());
  }

 private:
  /// A seat, and the attempts that are made in it.
  struct Group {
    explicit Group(PlacedSeat own) : placed(std::move(own)) {}

    PlacedSeat placed;
    GroupControl control;
    std::string fence;
    bool has_joined = false;  ///< In this attempt.
    bool is_retired = false;  ///< It starts again only if the job cannot go on without it.
    int idle_failures = 0;    ///< In a row, without joining.
    std::string last_error;
    int repeats = 0;
    Clock::time_point starts_at;
    std::optional<Clock::time_point> dropped_at;
    std::future<AttemptResult> attempt;  ///< Last, so that it ends before the rest is destroyed.
  };

  Coordinator::Plan plan_for(const std::vector<PlacedSeat>& seats,
                             const std::string& address) const {
    Coordinator::Plan plan{.contact = {{address},
                                       static_cast<uint16_t>(config_["health"]["port"].integer()),
                                       lasting_token(folder_)},
                           .build = build_name(),
                           .config_text = to_yaml(without_secrets(config_)),
                           .silence_seconds = config_["health"]["timeout"].seconds(),
                           .hang_seconds = config_["sync"]["timeout"].seconds(),
                           .start_seconds = launch_["start_timeout"].seconds(),
                           .min_ranks = launch_["min_ranks"].integer(),
                           .balances = launch_["balance"].flag(),
                           .admits_public = launch_["allow_public"].flag()};
    for (const PlacedSeat& placed : seats) plan.seats.push_back(placed.seat);
    return plan;
  }

  std::string address() const {
    return fmt::format("{}:{}", coordinator_.contact().addresses.front(),
                       coordinator_.contact().port);
  }

  void look_for_stop() {
    const Setting& limit = config_["train"]["time_limit"];
    if (stop_signals() > 0) stop_reason_ = "a signal";
    if (!limit.is_null() && seconds_since(started_) >= limit.seconds())
      stop_reason_ = "train.time_limit";
    if (folder_.has_stop_request()) stop_reason_ = "'tutti stop'";
    if (!stop_reason_.empty()) coordinator_.stop();
  }

  void tend(Group& group) {
    // One that has failed by itself has a moment to say why.
    constexpr double kLastWordsSeconds = 0.5;
    if (group.dropped_at && seconds_since(*group.dropped_at) > kLastWordsSeconds)
      group.control.must_end = true;
    if (has_ended(group)) settle(group, group.attempt.get());
    if (group.attempt.valid() || own_ending_ || Clock::now() < group.starts_at) return;
    // A job that stops needs a new group only to save what others hold.
    const bool is_needed = is_vital(group);
    if (stop_reason_.empty() ? !group.is_retired || is_needed
                             : is_needed && coordinator_.is_alive())
      start(group);
  }

  bool is_vital(const Group& group) const {
    return group.placed.seat.number == 0 && coordinator_.needs_first_seat();
  }

  static bool has_ended(const Group& group) {
    return group.attempt.valid() &&
           group.attempt.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }

  void start(Group& group) {
    const int number = group.placed.seat.number;
    Words command = start_command(group.placed, starter_, config_, folder_);
    // A command line can be read by anyone, so the token goes through standard input.
    command.insert(command.end(), {own_program(), "join", address(), "--token-file", "/dev/stdin",
                                   "--launched", folder_.location()});
    group.fence = folder_.add_fence();
    group.has_joined = group.is_retired = false;
    group.dropped_at.reset();
    group.control.number = number;
    group.control.input = coordinator_.reserve(number, group.fence) + "\n";
    group.control.must_end = false;
    group.control.is_shown = number == coordinator_.leading_seat().value_or(0);
    group.attempt = std::async(std::launch::async, [this, command, &group] {
      return run_attempt(command, folder_, config_, &group.control);
    });
  }

  void settle(Group& group, const AttemptResult& result) {
    const int number = group.placed.seat.number;
    coordinator_.release(number);
    folder_.remove_fence(group.fence);
    if (coordinator_.ending()) return;
    const auto status = static_cast<ExitStatus>(result.status);
    // A fault of one host's data is no reason to end a job that trains without it.
    if (status == ExitStatus::bad_input && !result.error.empty() &&
        (!log_.has_begun() || !coordinator_.is_alive() || is_vital(group)))
      return void(own_ending_ = {status, 0, result.error});
    if (!result.error.empty()) reporter_.warn(fmt::format("group {}: {}", number, result.error));
    // It was told to stop, or all steps are saved and only the results are left to write.
    group.is_retired = status == ExitStatus::stopped || status == ExitStatus::done;
    if (group.is_retired) return;

    group.idle_failures = group.has_joined ? 0 : group.idle_failures + 1;
    const bool is_repeat = std::exchange(group.last_error, result.error) == result.error;
    group.repeats = is_repeat && !result.error.empty() && !group.has_joined ? group.repeats + 1 : 1;
    // A host that stays away costs only a try now and then.
    const bool is_needed = is_vital(group);
    if (group.has_joined || is_needed) ++restarts_;
    const Setting& limit = launch_["max_restarts"];
    if (group.repeats >= kMostRepeats) {
      give_up(group, is_needed,
              fmt::format("the same error has ended {} attempts in a row", group.repeats));
    } else if (!limit.is("unlimited") && restarts_ > limit.integer()) {
      give_up(group, is_needed,
              fmt::format("the job has had {} restarts, which is launch.max_restarts",
                          limit.integer()));
    }
    const std::chrono::duration<double> wait(backoff_seconds(launch_, group.idle_failures));
    group.starts_at = Clock::now() + std::chrono::duration_cast<Clock::duration>(wait);
  }

  void give_up(Group& group, bool is_needed, const std::string& reason) {
    group.is_retired = true;
    if (!is_needed)
      return reporter_.warn(
          fmt::format("group {} will not be started again: {}", group.placed.seat.number, reason));
    own_ending_ = {ExitStatus::failed, 0, "giving up: " + reason};
  }

  ExitStatus conclude(JobEnding ending) {
    // The groups that trained have their last words to say, and the others are told to go.
    constexpr double kPartingSeconds = 10;
    const Clock::time_point start = Clock::now();
    for (Group& group : groups_) {
      if (own_ending_ || !(group.has_joined || group.control.is_shown))
        group.control.must_end = true;
    }
    const auto is_gone = [](const Group& group) {
      return !group.attempt.valid() || has_ended(group);
    };
    while ((!std::ranges::all_of(groups_, is_gone) || (!own_ending_ && coordinator_.is_alive())) &&
           seconds_since(start) < kPartingSeconds)
      coordinator_.serve();

    const std::optional<int64_t> saved = newest_checkpoint_step(folder_.checkpoints());
    if (ending.status == ExitStatus::stopped || own_ending_) ending.step = saved.value_or(0);
    log_.ended(ending.step);
    if (ending.status != ExitStatus::stopped && !ending.message.empty()) show_error(ending.message);
    if (ending.status == ExitStatus::stopped) {
      ending.message = stop_reason_.empty() ? "a signal to its last group" : stop_reason_;
      reporter_.say(fmt::format(
          "stopped by {}, {}; run the same command to go on", ending.message,
          saved ? fmt::format("with a checkpoint of step {}", *saved) : "before any checkpoint"));
    }
    const char* state = ending.status == ExitStatus::done      ? "finished"
                        : ending.status == ExitStatus::stopped ? "stopped"
                                                               : "failed";
    if (log_.has_begun() || ending.status == ExitStatus::done)
      RunStatus{state, ending.step, ending.message}.write(folder_);
    return ending.status;
  }

  void joined(const GroupName& group, int64_t step) override {
    if (!log_.has_begun()) RunStatus{"running", step}.write(folder_);
    if (group.number < std::ssize(groups_)) groups_[group.number].has_joined = true;
    log_.joined(group, step);
  }
  void left(const GroupName& group, int64_t step, const std::string& reason) override {
    log_.left(group, step, reason);
  }
  void refused(const std::string& address, const std::string& reason) override {
    reporter_.warn(fmt::format("refused a group from {}: {}", address, reason));
  }
  void waits(int64_t step, const std::string& awaited) override { log_.waits(step, awaited); }
  void rebalanced(const std::string& shares) override { reporter_.say("of each batch, " + shares); }
  void resumed(int64_t step, double lost_seconds) override {
    log_.resumed(step, lost_seconds);
    const std::optional<int> first = coordinator_.leading_seat();
    for (Group& group : groups_) group.control.is_shown = group.placed.seat.number == first;
  }
  void vacated(int seat, bool is_dropped) override {
    // One that has ended the job still clears up after itself.
    if (!coordinator_.ending()) folder_.remove_fence(groups_[seat].fence);
    if (is_dropped) groups_[seat].dropped_at = Clock::now();
  }

  const Setting& config_;
  const Setting& launch_;
  const RunFolder folder_;
  const RankStarter starter_;
  Reporter& reporter_;
  const Clock::time_point started_ = Clock::now();
  MembershipLog log_;
  Coordinator coordinator_;

  std::deque<Group> groups_;
  int64_t restarts_ = 0;
  std::string stop_reason_;
  std::optional<JobEnding> own_ending_;
};

}  // namespace

ExitStatus supervise_groups(const Setting& config, const Placements& placements,
                            RankStarter starter, Reporter& reporter) {
  mesh_factory();
  const std::vector<PlacedSeat> seats = seat_groups(config, placements);
  const std::string address = listening_address(config, placements);
  RunFolder launched(config["output"].path());
  launched.claim_for_launcher();
  // No group claims the folder, so this keeps plain jobs out too.
  RunFolder folder(launched.location());
  folder.claim();
  folder.remove_fences();
  std::filesystem::remove(folder.stop_request());
  return GroupSupervisor(config, seats, address, folder, starter, reporter).run();
}

}  // namespace tutti
