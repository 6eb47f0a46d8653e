#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <ranges>

#include "launch/cluster/child_process.h"
#include "launch/cluster/slurm.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "launch/config/config_options.h"
#include "launch/config/upgrade.h"
#include "launch/experiments/comparison.h"
#include "launch/experiments/folds.h"
#include "launch/experiments/local_sweep.h"
#include "launch/experiments/sweep_plan.h"
#include "launch/process/signals.h"
#include "train/job_options.h"

namespace tutti {
namespace {

/// Whether its learning rate has risen after it fell.
bool has_warm_restart(const RunView& run) {
  const auto found = run.history.curves.find("train/lr");
  if (found == run.history.curves.end()) return false;
  const auto rates = std::views::transform(found->second, &RunHistory::Point::value);
  const auto fall = std::ranges::adjacent_find(rates, std::greater());
  return std::ranges::adjacent_find(fall, rates.end(), std::less()) != rates.end();
}

/// Every trial's config, resolved, so that a wrong key or value shows before any of them runs.
struct Sweep {
  Sweep(const Setting& config, const ConfigArguments& arguments)
      : settings(config["sweep"]), folder(config["output"].path()), trials(plan_trials(settings)) {
    const Setting base = read_settings(config_options(), arguments.file, arguments.overrides);
    for (Setting trial : trials) {
      if (trial.find("train.epochs") != nullptr && trial.find("train.steps") == nullptr)
        trial.set("train.steps", nullptr);
      Setting& own = configs.emplace_back(with_settings(config_options(), base, trial));
      own.set("output", Setting::from_path(folder.run(std::to_string(configs.size() - 1))));
      own.set("sweep", nullptr);
      check_folder(configs.size() - 1);
    }
    require_effect(arguments);
    require_one_schedule();
  }

  /// A swept key comes before an override.
  void require_effect(const ConfigArguments& arguments) const {
    for (const std::string& key : trials.front().keys()) {
      const auto sets_it = [&](const std::string& text) { return text.starts_with(key + '='); };
      if (std::ranges::any_of(arguments.overrides, sets_it))
        settings.reject(fmt::format("it tries values of {}, so that takes no override", key));
    }
  }

  /// A trial that is extended has annealed once already, and a new one has not.
  void require_one_schedule() const {
    bool has_new = false;
    std::string extended;
    for (size_t number = 0; number < configs.size(); ++number) {
      const RunView earlier({}, RunFolder(folder.run(std::to_string(number))));
      auto now = flattened(configs[number]);
      const std::string length = now["train.steps"] == "null" ? "train.epochs" : "train.steps";
      const std::string& schedule = now["schedule.name"];
      has_new = has_new || earlier.settings.empty();
      const bool is_extended =
          earlier.state == "finished" && earlier.setting(length) != now[length];
      if ((is_extended || has_warm_restart(earlier)) &&
          (schedule == "cosine" || schedule == "linear" || schedule == "one_cycle"))
        extended = earlier.folder.path().string();
    }
    if (!has_new || extended.empty()) return;
    settings.reject(fmt::format(
        "{} has finished a schedule of another length, so new trials could not be compared with "
        "it; keep the length that it began with, or set another 'output'",
        extended));
  }

  /// A trial's folder must not hold what another trial has trained.
  void check_folder(size_t number) const {
    const RunView earlier({}, RunFolder(folder.run(std::to_string(number))));
    for (const auto& [key, value] : flattened(configs[number])) {
      const auto is_swept = [&own = key](const std::string& swept) {
        return own == swept || own.starts_with(swept + '.');
      };
      const auto before = earlier.settings.find(key);
      if (before == earlier.settings.end() || before->second == value ||
          std::ranges::none_of(trials[number].keys(), is_swept))
        continue;
      settings.reject(
          fmt::format("{} was trained with {} {}, but that trial now has {}; add values only at "
                      "the end of the first key's list, or set another 'output'",
                      earlier.folder.path().string(), key, before->second, value));
    }
    const std::string& metric = settings["metric"].text();
    if (earlier.state == "finished" && !earlier.score(metric) &&
        earlier.setting("eval.metrics") != flattened(configs[number])["eval.metrics"]) {
      settings["metric"].reject(
          fmt::format("{} finished without measuring it; choose another, or set another 'output'",
                      earlier.folder.path().string()));
    }
    const std::string stored = config_to_resume(earlier.folder.path());
    if (stored.empty()) return;
    const Setting now = with_defaults_of_run(resolve(config_options(), configs[number]), stored);
    const std::string changes = differences(
        defining_job_settings(read_stored_config(stored, {earlier.folder.config().string()})),
        "before", defining_job_settings(now), "now");
    if (changes.empty()) return;
    throw InputError(fmt::format(
        "{} was trained with other settings. Change them back, or set another 'output':{}",
        earlier.folder.path().string(), changes));
  }

  const Setting& settings;
  SweepFolder folder;
  std::vector<Setting> trials;
  std::vector<Setting> configs;
};

ExitStatus run_one(const Invocation& invocation, const Setting& config,
                   const ConfigArguments& arguments, int64_t number) {
  Setting own;
  together(invocation.communicator, [&] {
    const Sweep sweep(config, arguments);
    if (number >= std::ssize(sweep.trials))
      throw InputError(
          fmt::format("--trial: the sweep has trials 0 to {}", sweep.trials.size() - 1));
    if (invocation.communicator.rank() == 0)
      write_sweep(sweep.folder, sweep.settings, sweep.configs);
    own = resolve(config_options(), sweep.configs[number]);
  });
  return train_job(invocation, with_defaults_of_its_run(own, invocation.communicator), false);
}

ExitStatus submit_array(const Invocation& invocation, const Setting& config, const Sweep& sweep,
                        bool is_dry_run) {
  SlurmArray array{std::ssize(sweep.trials)};
  if (!sweep.settings["max_parallel"].is_null())
    array.most_parallel = sweep.settings["max_parallel"].integer();
  const std::string script =
      sbatch_script(config, own_program(), std::filesystem::current_path(), array);
  if (is_dry_run) {
    fmt::print("{}", script);
    return ExitStatus::done;
  }
  submit_script(
      config, script,
      [&] {
        write_sweep(sweep.folder, sweep.settings, sweep.configs);
        for (const Setting& trial : sweep.configs)
          clear_stop_and_failures(RunFolder(trial["output"].path()));
      },
      array);
  invocation.reporter.say(
      fmt::format("the trials' logs will be in {}, and 'tutti report {}' ranks them",
                  sweep.folder.logs().string(), shell_quoted(sweep.folder.path().string())));
  return ExitStatus::done;
}

ExitStatus run_here(const Invocation& invocation, const Sweep& sweep, int ranks) {
  std::signal(SIGPIPE, SIG_IGN);
  stop_on_hangup();
  RunFolder lock(sweep.folder.path());
  lock.claim_for_launcher();
  std::filesystem::remove(lock.stop_request());
  write_sweep(sweep.folder, sweep.settings, sweep.configs);
  const Setting& limit = sweep.settings["max_parallel"];
  const auto parallel =
      static_cast<int>(limit.is_null() ? 1 : std::min(limit.integer(), std::ssize(sweep.trials)));
  const SweepEnding ending =
      run_trials(sweep.folder, sweep.trials, parallel, ranks, invocation.reporter);

  const std::vector<RunView> runs = ranked_trials(sweep.folder);
  fmt::print("{}{}", Comparison(runs).text(), to_string(cross_validations(runs)));
  if (ending == SweepEnding::stopped) {
    invocation.reporter.say("the sweep has stopped; run the same command to go on");
    return ExitStatus::stopped;
  }
  const std::string& metric = sweep.settings["metric"].text();
  if (ending == SweepEnding::all_failed) throw Error("every trial has failed");
  if (!runs.front().score(metric))
    invocation.reporter.warn(
        fmt::format("no trial has measured '{}', so they are not ranked; it needs an evaluation "
                    "set, and a task that it suits",
                    metric));
  return ExitStatus::done;
}

}  // namespace

ExitStatus sweep_command(const Invocation& invocation, const ConfigArguments& arguments,
                         const SweepOptions& options) {
  const Setting config = read_config(invocation, arguments);
  if (options.trial) return run_one(invocation, config, arguments, *options.trial);
  together(invocation.communicator, [&] {
    if (invocation.communicator.size() > 1)
      throw InputError("a sweep starts its own ranks; run it alone with -n, or add --trial");
  });
  const Sweep sweep(config, arguments);
  return options.uses_slurm ? submit_array(invocation, config, sweep, options.is_dry_run)
                            : run_here(invocation, sweep, options.ranks);
}

}  // namespace tutti
