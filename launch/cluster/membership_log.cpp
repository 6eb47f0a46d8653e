#include "launch/cluster/membership_log.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/base/error.h"
#include "io/checkpoint/checkpoint.h"

namespace tutti {
namespace {

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

MembershipLog::MembershipLog(RunFolder folder, Reporter& reporter)
    : folder_(std::move(folder)), reporter_(reporter) {
  if (!newest_checkpoint_step(folder_.checkpoints())) std::filesystem::remove(folder_.membership());
  if (const std::vector<MembershipEvent> earlier = read_membership(folder_); !earlier.empty())
    latest_ = earlier.back();
  earlier_seconds_ = latest_.seconds;
}

// A full disk is no reason to leave the job without its coordinator.
MembershipEvent MembershipLog::record(MembershipEvent event) {
  if (!began_at_) {
    began_at_ = Clock::now();
    first_step_ = event.step;
  }
  event.unix_time = unix_seconds();
  event.seconds = earlier_seconds_ + seconds_since(*began_at_);
  event.lost_seconds += latest_.lost_seconds;
  latest_ = event;
  try {
    append_membership_event(folder_, event);
  } catch (const IoError& error) {
    reporter_.warn(error.what());
  }
  return event;
}

void MembershipLog::joined(const GroupName& group, int64_t step) {
  double lost = 0;
  if (interrupted_at_) {
    const auto steps = static_cast<double>(std::max<int64_t>(latest_.step - first_step_, 1));
    const auto repeated = static_cast<double>(std::max<int64_t>(latest_.step - step, 0));
    lost = seconds_since(*std::exchange(interrupted_at_, {})) +
           ((latest_.seconds - earlier_seconds_) * std::min(repeated / steps, 1.0));
  }
  reporter_.say(
      record({"joined", step, group.number, group.host, group.ranks, "", 0, 0, lost}).text());
}

void MembershipLog::left(const GroupName& group, int64_t step, const std::string& reason) {
  reporter_.warn(record({"left", step, group.number, group.host, group.ranks, reason}).text());
}

void MembershipLog::waits(int64_t step, const std::string& awaited) {
  reporter_.say("waiting for " + awaited);
  if (began_at_) record({.event = "waiting", .step = step, .reason = awaited});
}

void MembershipLog::resumed(int64_t step, double lost_seconds) {
  record({.event = "resumed", .step = step, .lost_seconds = lost_seconds});
}

void MembershipLog::interrupted() {
  if (began_at_ && !interrupted_at_) interrupted_at_ = Clock::now();
}

void MembershipLog::ended(int64_t step) {
  if (!began_at_) return;
  record({.event = "ended",
          .step = step,
          .lost_seconds = interrupted_at_ ? seconds_since(*interrupted_at_) : 0});
  reporter_.say(describe_membership(read_membership(folder_), latest_.useful_share()));
}

std::string describe_membership(const std::vector<MembershipEvent>& events, double useful_share) {
  const auto joins = std::ranges::count(events, "joined", &MembershipEvent::event);
  return fmt::format(
      "{} group{} joined and {} left; {:.1f}% of the time was useful", joins, joins == 1 ? "" : "s",
      std::ranges::count(events, "left", &MembershipEvent::event), 100 * useful_share);
}

double useful_share(const std::vector<MembershipEvent>& events, bool is_running) {
  MembershipEvent latest = events.empty() ? MembershipEvent() : events.back();
  const double since = is_running ? std::max(unix_seconds() - latest.unix_time, 0.0) : 0;
  if (latest.event != "ended") latest.seconds += since;
  if (latest.event == "waiting") latest.lost_seconds += since;
  return latest.useful_share();
}

}  // namespace tutti
