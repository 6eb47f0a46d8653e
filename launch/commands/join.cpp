// `join`: one replica group of an elastic job. The launcher starts its own groups so too.

#include <fmt/core.h>

#include <charconv>
#include <chrono>
#include <utility>

#include "dist/collectives.h"
#include "dist/heartbeat.h"
#include "dist/interfaces.h"
#include "launch/cluster/rank_monitor.h"
#include "launch/cluster/seating.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "launch/config/config_options.h"
#include "launch/config/yaml.h"
#include "launch/process/environment.h"
#include "launch/process/signals.h"

namespace tutti {
namespace {

Contact contact_of(const JoinArguments& arguments) {
  const std::string& text = arguments.address;
  const size_t colon = text.rfind(':');
  Contact contact;
  const char* end = text.data() + text.size();
  if (colon == std::string::npos ||
      std::from_chars(&text[colon + 1], end, contact.port).ptr != end || contact.port == 0)
    throw InputError(
        fmt::format("'{}' is not HOST:PORT, as the job's launcher has printed it", text));
  contact.addresses = addresses_of(text.substr(0, colon));
  if (contact.addresses.empty())
    throw InputError(fmt::format("the host '{}' has no IPv4 address", text.substr(0, colon)));
  try {
    contact.token = Contact::parse(read_file(arguments.token_file, 1 << 16)).token;
  } catch (const IoError& unreadable) {
    throw InputError(unreadable.what());
  }
  if (contact.token.empty()) {
    throw InputError(fmt::format("{} is empty; give the file join.token of the job's run folder",
                                 arguments.token_file.string()));
  }
  return contact;
}

/// The run's status and its requests to stop are the launcher's business.
class GroupCallbacks final : public Callbacks {
 public:
  GroupCallbacks(RankMonitor& monitor, Environment environment,
                 std::optional<Clock::time_point> leaves_at)
      : monitor_(monitor), environment_(std::move(environment)), leaves_at_(leaves_at) {}

  bool wants_stop() override {
    return monitor_.wants_stop() || (leaves_at_ && Clock::now() >= *leaves_at_);
  }
  Setting reread(const std::string& text) const override { return monitor_.reread(text); }
  void begin(const RunFolder& folder, int64_t step) override {
    write_environment(folder, step, environment_);
  }

 private:
  RankMonitor& monitor_;
  Environment environment_;
  std::optional<Clock::time_point> leaves_at_;
};

class GroupMember {
 public:
  GroupMember(const Invocation& invocation, const JoinArguments& arguments)
      : invocation_(invocation), ranks_(invocation.communicator), arguments_(arguments) {
    together(ranks_, [&] {
      mesh_factory();
      if (ranks_.rank() == 0) contact_ = contact_of(arguments);
    });
  }

  ExitStatus run() {
    for (;;) {
      try {
        return take_part();
      } catch (const Dismissal& dismissal) {
        const std::optional<ExitStatus> status = dismissal.status();
        if (status == ExitStatus::bad_input) throw JobError(dismissal.what(), *status);
        // The launcher starts its own groups afresh, and has said why.
        if (status || is_launched()) {
          if (!is_launched()) invocation_.reporter.say(dismissal.what());
          return status.value_or(ExitStatus::failed);
        }
        invocation_.reporter.warn(fmt::format("{}; joining anew", dismissal.what()));
      } catch (const RanksLost&) {
        invocation_.reporter.say(
            "all steps are saved, and the launcher's next group writes the results");
        return ExitStatus::done;
      } catch (const JobError&) {
        throw;
      } catch (const std::exception& error) {
        if (monitor_ && ranks_.size() > 1)
          monitor_->health().fail({error.what(), static_cast<int>(exit_status_of(error))});
        throw;
      }
    }
  }

 private:
  bool is_launched() const { return !arguments_.launched_in.empty(); }

  ExitStatus take_part() {
    ReplicaGroup group = connect();
    if (!monitor_) {
      together(ranks_, [&] { config_ = own_config(group.welcome()); });
      monitor_.emplace(invocation_, config_, is_launched(), /*is_group=*/true);
    }
    try {
      const TrainResult result = train_in(group);
      const ExitStatus status = result.is_finished ? ExitStatus::done : ExitStatus::stopped;
      group.report_ending(status, result.step, "");
      return status;
    } catch (const JobError& shared) {
      if (group.is_member())
        group.report_ending(shared.status(), Heartbeat::now().step, shared.what());
      throw;
    }
  }

  ReplicaGroup connect() const {
    const double patience = monitor_ ? config_["launch"]["start_timeout"].seconds() : 0;
    try {
      return {ranks_, contact_, build_name(), mesh_factory(), patience};
    } catch (const JobError& error) {
      // A job that has gone since is no fault of the arguments.
      throw JobError(error.what(), monitor_ || is_launched() ? ExitStatus::failed : error.status());
    }
  }

  /// Each group has a health channel of its own, on any port, and one from elsewhere has other
  /// interfaces. The job's time limit is the launcher's to keep.
  Setting own_config(const Welcome& welcome) const {
    Setting given = parse_yaml(welcome.config_text, {"the job's config"});
    if (is_launched()) given.set("output", Setting::from_path(arguments_.launched_in));
    std::vector<std::string> overrides{"health.port=0", "train.time_limit=null"};
    if (!is_launched()) overrides.emplace_back("launch.interface=null");
    overrides.insert(overrides.end(), arguments_.overrides.begin(), arguments_.overrides.end());
    return with_overrides(config_options(), given, overrides);
  }

  std::optional<Clock::time_point> leaving_time() const {
    const Setting& limit = config_["train"]["time_limit"];
    if (limit.is_null()) return std::nullopt;
    return started_ + std::chrono::duration_cast<Clock::duration>(
                          std::chrono::duration<double>(limit.seconds()));
  }

  TrainResult train_in(ReplicaGroup& group) {
    const Welcome& welcome = group.welcome();
    const Process process = prepare_process(invocation_, config_, welcome.place);
    // The coordinator has the deadline for a wait that may be for other groups, and excuses some.
    constexpr int kBeyondExcuses = 12;
    ranks_.set_timeout(kBeyondExcuses * ranks_.timeout());
    const std::unique_ptr<Job> job = open_job(ranks_, config_);
    invocation_.reporter.say(fmt::format("{}, in group {}", process.description, welcome.group));
    const DeviceLink link =
        process.device.link(ranks_, /*ranks_run_alike=*/false, invocation_.reporter);
    GroupCallbacks callbacks(monitor_.value(), survey_environment(ranks_, process.backend),
                             leaving_time());
    return train(*job, welcome.config_text,
                 {ranks_, link.communicator(), process.backend, process.memory_bytes, &group},
                 invocation_.reporter, callbacks);
  }

  const Invocation& invocation_;
  Communicator& ranks_;
  const JoinArguments& arguments_;
  Clock::time_point started_ = Clock::now();
  Contact contact_;
  Setting config_;
  std::optional<RankMonitor> monitor_;
};

}  // namespace

ExitStatus join_command(const Invocation& invocation, const JoinArguments& arguments) {
  survive_failed_writes();
  let_second_interrupt_kill();
  return GroupMember(invocation, arguments).run();
}

}  // namespace tutti
