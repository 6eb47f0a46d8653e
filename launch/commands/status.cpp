// `status` and `stop`: the commands that reach a job through its run folder.

#include <fmt/core.h>

#include <thread>

#include "dist/health/health.h"
#include "launch/cluster/run_status.h"
#include "launch/commands/commands.h"
#include "launch/experiments/sweep_record.h"

namespace tutti {
namespace {

RunFolder existing_run(const std::filesystem::path& run) {
  RunFolder folder(run);
  if (!folder.was_claimed() && !std::filesystem::exists(folder.config()))
    throw InputError(fmt::format("{} is not a run folder", run.string()));
  return folder;
}

std::string ending_of(const RunFolder& folder) {
  const std::optional<RunStatus> status = RunStatus::read(folder);
  if (!status && exists(SweepFolder(folder.path()).record()))
    return "the sweep is not running; 'tutti report' shows its trials\n";
  const std::optional<int64_t> saved = newest_checkpoint_step(folder.checkpoints());
  const std::string resumption =
      saved ? fmt::format("It would resume from step {}.\n", *saved) : "It has no checkpoint.\n";
  if (!status) return "not running. " + resumption;
  if (status->state == "finished")
    return fmt::format("finished after {} steps; the model is {}\n", status->step,
                       (exists(folder.weights()) ? folder.weights() : folder.model()).string());
  if (status->state == "stopped")
    return fmt::format("stopped by {} at step {}. {}", status->message, status->step, resumption);
  if (status->state == "failed") return fmt::format("failed: {}\n{}", status->message, resumption);
  return "ended without a word: its rank 0 was killed, or its host went down. " + resumption;
}

std::optional<std::string> live_report(const RunFolder& folder) {
  try {
    return ask_for_report(Contact::parse(read_file(folder.contact(), 1 << 16)));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

void status_command(const std::filesystem::path& run) {
  const RunFolder folder = existing_run(run);
  if (!folder.is_in_use()) {
    fmt::print("{}", ending_of(folder));
  } else if (const std::optional<std::string> report = live_report(folder)) {
    fmt::print("running\n{}", *report);
  } else {
    fmt::print(
        "running, but rank 0 does not answer: it is starting, frozen, someone else's, or listens "
        "only on its own host. {} has its progress.\n",
        folder.metrics().string());
  }
}

void stop_command(const Invocation& invocation, const std::filesystem::path& run) {
  const RunFolder folder = existing_run(run);
  // This also keeps a launcher that is between two attempts from making the next.
  const auto ask = [&] { write_file_atomically(folder.stop_request(), ""); };
  ask();
  if (folder.is_in_use()) invocation.reporter.say("waiting for the job to save and end");
  while (folder.is_in_use()) {
    // A job that was only starting clears what it takes for an old request.
    if (!folder.has_stop_request()) ask();
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  fmt::print("{}", ending_of(folder));
}

}  // namespace tutti
