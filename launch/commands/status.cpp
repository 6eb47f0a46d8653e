// `status` and `stop`: the commands that reach a job through its run folder.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "dist/health/contact.h"
#include "launch/cluster/membership_log.h"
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

std::optional<JobReport> live_report(const RunFolder& folder) {
  try {
    return ask_for_report(Contact::parse(read_file(folder.contact(), 1 << 16)));
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string table_of(const JobReport& report) {
  size_t width = std::string_view("host").size();
  for (const RankReport& rank : report) width = std::max(width, rank.host.size());
  constexpr std::string_view kRow = "{:>4}  {:<{}}  {:>8}  {:>9}  {}{}\n";
  std::string table = fmt::format(kRow, "rank", "host", width, "process", "step", "", "state");
  for (int number = 0; const auto& [host, process, step, state, group] : report) {
    table += fmt::format(kRow, number++, host, width, process, step,
                         group ? fmt::format("group {}: ", *group) : "", state);
  }
  return table;
}

Json status_json(const RunFolder& folder) {
  const bool is_running = folder.is_in_use();
  const RunStatus status = RunStatus::read(folder).value_or(RunStatus{"not started"});
  Json json{{"state", is_running                  ? "running"
                      : status.state == "running" ? "killed"
                                                  : status.state},
            {"step", status.step},
            {"ranks", Json::array()}};
  if (!is_running && status.state == "running")
    json["step"] = newest_checkpoint_step(folder.checkpoints()).value_or(0);
  if (!is_running && !status.message.empty()) json["message"] = status.message;
  const JobReport report = is_running ? live_report(folder).value_or(JobReport()) : JobReport();
  if (!report.empty()) json["step"] = std::ranges::max(report, {}, &RankReport::step).step;
  for (int number = 0; const auto& [host, process, step, state, group] : report) {
    Json& rank = json["ranks"].emplace_back(Json{{"rank", number++},
                                                 {"host", host},
                                                 {"process", process},
                                                 {"step", step},
                                                 {"state", state}});
    if (group) rank["group"] = *group;
  }
  const std::vector<MembershipEvent> events = read_membership(folder);
  if (events.empty()) return json;
  if (is_running && exists(folder.contact()) && !report.empty() && report[0].group) {
    const Contact contact = Contact::parse(read_file(folder.contact(), 1 << 16));
    json["address"] = fmt::format("{}:{}", contact.addresses.at(0), contact.port);
  }
  json["useful_share"] = useful_share(events, is_running);
  for (const MembershipEvent& event : events) {
    if (!event.is_of_group()) continue;
    json["membership"].push_back({{"event", event.event},
                                  {"step", event.step},
                                  {"group", event.group},
                                  {"host", event.host},
                                  {"ranks", event.ranks},
                                  {"reason", event.reason},
                                  {"seconds", event.seconds}});
  }
  return json;
}

}  // namespace

void status_command(const std::filesystem::path& run, bool is_json) {
  const RunFolder folder = existing_run(run);
  if (is_json) return fmt::print("{}", to_json_text(status_json(folder)));
  const bool is_running = folder.is_in_use();
  if (!is_running) {
    fmt::print("{}", ending_of(folder));
  } else if (const std::optional<JobReport> report = live_report(folder)) {
    fmt::print("running\n{}", table_of(*report));
  } else {
    fmt::print(
        "running, but rank 0 does not answer: it is starting, frozen, someone else's, or listens "
        "only on its own host. {} has its progress.\n",
        folder.metrics().string());
  }
  if (const std::vector<MembershipEvent> events = read_membership(folder); !events.empty())
    fmt::print("{}\n", describe_membership(events, useful_share(events, is_running)));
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
