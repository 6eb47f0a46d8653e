#include "dist/health/roster.h"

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

bool Roster::Seat::is_excused() const {
  using enum Activity;
  return !has_left && pulse.awaited.empty() &&
         (pulse.activity == starting || pulse.activity == compiling || pulse.activity == saving);
}

Roster::Roster(std::vector<Member> members, double now) {
  for (Member& member : members) seats_.push_back({std::move(member), {}, now, now});
}

void Roster::hear(int rank, const Pulse& pulse, double now) {
  Seat& seat = seats_.at(rank);
  if (pulse.moves != seat.pulse.moves) seat.moved_at = now;
  seat.pulse = pulse;
  seat.heard_at = now;
}

template <typename Predicate>
std::vector<int> Roster::ranks_where(const Predicate& predicate) const {
  std::vector<int> ranks;
  for (int rank = 0; rank < std::ssize(seats_); ++rank) {
    if (!seats_[rank].has_left && predicate(seats_[rank])) ranks.push_back(rank);
  }
  return ranks;
}

std::string Roster::who(int rank) const {
  return fmt::format("rank {} ({})", rank, seats_[rank].host);
}

std::string Roster::whereabouts(int rank) const {
  const Pulse& pulse = seats_[rank].pulse;
  return fmt::format("step {}, {}", pulse.step, name_of(pulse.activity));
}

/// Adds who else is in the same state, and what the others are doing.
Failure Roster::blame(const std::vector<int>& ranks, std::string message) const {
  if (ranks.size() > 1)
    message += fmt::format(" The same goes for {}.", listed({ranks.begin() + 1, ranks.end()}));
  std::map<std::string, std::vector<int>> waiting;
  for (const int rank : ranks_where([](const Seat& seat) { return !seat.pulse.awaited.empty(); })) {
    if (!std::ranges::binary_search(ranks, rank))
      waiting[seats_[rank].pulse.awaited].push_back(rank);
  }
  for (const auto& [awaited, others] : waiting)
    message += fmt::format(" R{} wait{} in {}.", listed(others).substr(1),
                           others.size() == 1 ? "s" : "", awaited);

  // Where several hosts fail at once, the fault is likely between them, or on the one that judges.
  std::set<std::string> hosts;
  for (const int rank : ranks) hosts.insert(seats_[rank].host);
  return {.message = std::move(message), .host = hosts.size() == 1 ? *hosts.begin() : ""};
}

Failure Roster::death_of(int rank) const {
  return blame({rank}, fmt::format("{} has died; last seen at {}.", who(rank), whereabouts(rank)));
}

Failure Roster::abandonment_of(int rank) const {
  return {.message = who(rank) + " stood still, and the others gave up on it.",
          .host = seats_[rank].host,
          .is_news = false};
}

std::optional<Failure> Roster::silence(double seconds, double now) const {
  const auto silent_for = [&](double time) {
    return ranks_where([&](const Seat& seat) { return now - seat.heard_at > time; });
  };
  if (silent_for(seconds).empty()) return std::nullopt;
  // The ranks of one host fall silent together, but were last heard at different times.
  const std::vector<int> silent =
      silent_for(std::max(seconds / 2, std::min(seconds, kSuspiciousSeconds)));
  const int first = silent.front();
  return blame(
      silent,
      fmt::format("{} has been silent for {:.0f} s, so it is frozen or cut off; last seen at {}.",
                  who(first), now - seats_[first].heard_at, whereabouts(first)));
}

std::optional<Failure> Roster::standstill(double seconds, double now) const {
  const auto stands = [&](const Seat& seat) {
    return now - seat.moved_at > seconds && now - seat.heard_at < kSuspiciousSeconds;
  };
  const std::vector<int> stuck =
      ranks_where([&](const Seat& seat) { return seat.pulse.awaited.empty() && stands(seat); });
  const bool is_awaited =
      std::ranges::any_of(seats_, [](const Seat& seat) { return !seat.pulse.awaited.empty(); });
  if (stuck.empty() || !is_awaited) return std::nullopt;
  const int first = stuck.front();
  return blame(stuck, fmt::format("{} has been stuck for {:.0f} s at {}.", who(first),
                                  now - seats_[first].moved_at, whereabouts(first)));
}

Failure Roster::explain(int rank, const Failure& own, double now) const {
  if (own.status == EX_TEMPFAIL) return own;  // It was asked to stop, so nobody is to blame.
  if (!seats_.at(rank).pulse.awaited.empty()) {
    if (std::optional<Failure> cause = silence(kSuspiciousSeconds, now)) return *cause;
    if (std::optional<Failure> cause = standstill(kSuspiciousSeconds / 2, now)) {
      cause->message += " If that is slowness and not a hang, raise sync.timeout.";
      return *cause;
    }
  }
  return {fmt::format("{}: {}", who(rank), own.message), own.status,
          seats_[rank].pulse.awaited.empty() ? seats_[rank].host : ""};
}

bool Roster::excuses_delay() const { return std::ranges::any_of(seats_, &Seat::is_excused); }

std::string Roster::report(double now) const {
  size_t width = std::string_view("host").size();
  for (const Seat& seat : seats_) width = std::max(width, seat.host.size());
  constexpr std::string_view kRow = "{:>4}  {:<{}}  {:>8}  {:>9}  {}\n";
  std::string table = fmt::format(kRow, "rank", "host", width, "process", "step", "state");
  for (size_t rank = 0; rank < seats_.size(); ++rank) {
    const Seat& seat = seats_[rank];
    std::string state(name_of(seat.pulse.activity));
    if (!seat.pulse.awaited.empty()) state += ", waits in " + seat.pulse.awaited;
    if (seat.has_left) {
      state = "ended";
    } else if (now - seat.heard_at > kSuspiciousSeconds) {
      state = fmt::format("silent for {:.0f} s; was {}", now - seat.heard_at, state);
    } else if (now - seat.moved_at > kSuspiciousSeconds) {
      state += fmt::format(" for {:.0f} s", now - seat.moved_at);
    }
    table += fmt::format(kRow, rank, seat.host, width, seat.process, seat.pulse.step, state);
  }
  return table;
}

}  // namespace tutti
