#include "dist/health/failure_detector.h"

#include <fmt/format.h>
#include <sysexits.h>

#include <algorithm>
#include <map>
#include <set>

namespace tutti {
namespace {

/// Several heartbeats.
constexpr double kSuspiciousSeconds = 1.5;

/// "rank 3", or "ranks 0-2, 5"
std::string listed(const std::vector<int>& ranks) {
  std::vector<std::string> runs;
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
  }
  return fmt::format("rank{} {}", ranks.size() == 1 ? "" : "s", fmt::join(runs, ", "));
}

}  // namespace

bool FailureDetector::RankState::is_excused() const {
  return !has_left && heartbeat.excuses_delay();
}

FailureDetector::FailureDetector(std::vector<Member> members, double now) {
  for (Member& member : members) ranks_.push_back({std::move(member), {}, now, now});
}

void FailureDetector::hear(int rank, const Heartbeat& heartbeat, double now) {
  RankState& state = ranks_.at(rank);
  if (heartbeat.moves != state.heartbeat.moves) state.moved_at = now;
  state.heartbeat = heartbeat;
  state.heard_at = now;
}

template <typename Predicate>
std::vector<int> FailureDetector::ranks_where(const Predicate& predicate) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
    if (!ranks_[rank].has_left && predicate(ranks_[rank])) ranks.push_back(rank);
  }
  return ranks;
}

std::string FailureDetector::who(int rank) const {
  return fmt::format("rank {} ({})", rank, ranks_[rank].host);
}

std::string FailureDetector::whereabouts(int rank) const {
  const Heartbeat& heartbeat = ranks_[rank].heartbeat;
  return fmt::format("step {}, {}", heartbeat.step, name_of(heartbeat.activity));
}

/// Adds who else is in the same state, and what the others are doing.
Failure FailureDetector::blame(const std::vector<int>& ranks, std::string message) const {
  if (ranks.size() > 1)
    message += fmt::format(" The same goes for {}.", listed({ranks.begin() + 1, ranks.end()}));
  std::map<std::string, std::vector<int>> waiting;
  for (const int rank :
       ranks_where([](const RankState& state) { return !state.heartbeat.awaited.empty(); })) {
    if (!std::ranges::binary_search(ranks, rank))
      waiting[ranks_[rank].heartbeat.awaited].push_back(rank);
  }
  for (const auto& [awaited, others] : waiting)
    message += fmt::format(" R{} wait{} in {}.", listed(others).substr(1),
                           others.size() == 1 ? "s" : "", awaited);

  // Where several hosts fail at once, the fault is likely between them, or on the one that judges.
  std::set<std::string> hosts;
  for (const int rank : ranks) hosts.insert(ranks_[rank].host);
  return {.message = std::move(message), .host = hosts.size() == 1 ? *hosts.begin() : ""};
}

Failure FailureDetector::death_of(int rank) const {
  return blame({rank}, fmt::format("{} has died; last seen at {}.", who(rank), whereabouts(rank)));
}

Failure FailureDetector::abandonment_of(int rank) const {
  return {.message = who(rank) + " stood still, and the others gave up on it.",
          .host = ranks_[rank].host,
          .is_news = false};
}

std::optional<Failure> FailureDetector::silence(double seconds, double now) const {
  const auto silent_for = [&](double time) {
    return ranks_where([&](const RankState& state) { return now - state.heard_at > time; });
  };
  if (silent_for(seconds).empty()) return std::nullopt;
  // The ranks of one host fall silent together, but were last heard at different times.
  const std::vector<int> silent =
      silent_for(std::max(seconds / 2, std::min(seconds, kSuspiciousSeconds)));
  const int first = silent.front();
  return blame(
      silent,
      fmt::format("{} has been silent for {:.0f} s, so it is frozen or cut off; last seen at {}.",
                  who(first), now - ranks_[first].heard_at, whereabouts(first)));
}

std::optional<Failure> FailureDetector::standstill(double seconds, double now) const {
  const auto stands = [&](const RankState& state) {
    return now - state.moved_at > seconds && now - state.heard_at < kSuspiciousSeconds;
  };
  const std::vector<int> stuck = ranks_where(
      [&](const RankState& state) { return state.heartbeat.awaited.empty() && stands(state); });
  const bool is_awaited = std::ranges::any_of(
      ranks_, [](const RankState& state) { return !state.heartbeat.awaited.empty(); });
  if (stuck.empty() || !is_awaited) return std::nullopt;
  const int first = stuck.front();
  return blame(stuck, fmt::format("{} has been stuck for {:.0f} s at {}.", who(first),
                                  now - ranks_[first].moved_at, whereabouts(first)));
}

Failure FailureDetector::explain(int rank, const Failure& own, double now) const {
  if (own.status == EX_TEMPFAIL) return own;  // It was asked to stop, so nobody is to blame.
  if (!ranks_.at(rank).heartbeat.awaited.empty()) {
    if (std::optional<Failure> cause = silence(kSuspiciousSeconds, now)) return *cause;
    if (std::optional<Failure> cause = standstill(kSuspiciousSeconds / 2, now)) {
      cause->message += " If that is slowness and not a hang, raise sync.timeout.";
      return *cause;
    }
  }
  return {fmt::format("{}: {}", who(rank), own.message), own.status,
          ranks_[rank].heartbeat.awaited.empty() ? ranks_[rank].host : ""};
}

bool FailureDetector::excuses_delay() const {
  return std::ranges::any_of(ranks_, &RankState::is_excused);
}

JobReport FailureDetector::report(double now) const {
  JobReport report;
  for (const RankState& own : ranks_) {
    std::string state(name_of(own.heartbeat.activity));
    if (!own.heartbeat.awaited.empty()) state += ", waits in " + own.heartbeat.awaited;
    if (own.has_left) {
      state = "ended";
    } else if (now - own.heard_at > kSuspiciousSeconds) {
      state = fmt::format("silent for {:.0f} s; was {}", now - own.heard_at, state);
    } else if (now - own.moved_at > kSuspiciousSeconds) {
      state += fmt::format(" for {:.0f} s", now - own.moved_at);
    }
    report.push_back({own.host, own.process, own.heartbeat.step, state});
  }
  return report;
}

}  // namespace tutti
