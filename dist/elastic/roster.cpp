#include "dist/elastic/roster.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <tuple>

namespace tutti {

Heartbeat KnownGroup::heartbeat() const {
  return {beat.step(), static_cast<Activity>(beat.activity()), beat.awaited(), beat.moves()};
}

Succession succession_of(const GroupList& groups, bool is_stopping, int64_t min_ranks) {
  const auto stays = [](auto* group) { return group->has_state && !group->standing.leaves(); };
  const auto can_write = [](auto* group) { return group->standing.can_write(); };
  const auto needs_writer = [](auto* group) { return group->standing.needs_writer(); };
  GroupList ready;
  std::ranges::copy_if(groups, std::back_inserter(ready), &KnownGroup::is_ready);
  const bool is_alive = std::ranges::any_of(ready, &KnownGroup::has_state);

  Succession next{.stops = is_alive && (is_stopping || std::ranges::none_of(ready, stays))};
  int64_t ranks = 0;
  for (KnownGroup* group : ready) {
    const bool leaves = group->standing.leaves() && !(next.stops && group->has_state);
    (leaves ? next.leavers : next.members).push_back(group);
    ranks += leaves ? 0 : group->name.ranks;
  }
  next.needs_writer = (next.stops || std::ranges::any_of(next.members, needs_writer)) &&
                      std::ranges::none_of(next.members, can_write);
  next.missing_ranks = is_alive && !next.stops ? std::max<int64_t>(min_ranks - ranks, 0) : 0;
  if (!is_alive || next.needs_writer || next.missing_ranks > 0) next.members.clear();
  return next;
}

GroupList in_rank_order(GroupList groups) {
  std::ranges::sort(groups, {}, [](const KnownGroup* group) {
    return std::tuple(!group->is_writer, !group->standing.can_write(), group->name.number);
  });
  return groups;
}

proto::Roll roll_of(const GroupList& members) {
  proto::Roll roll;
  roll.set_most_samples(INT64_MAX);
  roll.set_has_writer(members.front()->standing.can_write());
  for (const KnownGroup* member : members) {
    proto::Roll::Group& group = *roll.add_groups();
    group.set_ranks(member->name.ranks);
    group.set_weight(member->weight);
    group.set_is_newcomer(!member->has_state);
    roll.set_most_samples(std::min(roll.most_samples(), member->standing.most_samples()));
  }
  return roll;
}

proto::Roll expected_roll(const KnownGroup& own, const GroupList& groups,
                          const std::vector<Seat>& seats) {
  proto::Roll roll;
  const auto add = [&](int number, int ranks, int weight) {
    if (number == own.name.number) roll.set_own(roll.groups_size());
    proto::Roll::Group& group = *roll.add_groups();
    group.set_ranks(ranks);
    group.set_weight(weight);
  };
  for (const Seat& seat : seats)
    add(seat.number, static_cast<int>(seat.slots.size()), GroupShare::kFullWeight);
  for (const KnownGroup* group : groups) {
    if (seats.empty() || !group->has_seat)
      add(group->name.number, group->name.ranks, group->weight);
  }
  return roll;
}

GroupList stuck_members(const GroupList& members, double seconds, double now) {
  constexpr double kExcusedFactor = 10;
  const auto is_excused = [](auto* group) { return group->heartbeat().excuses_delay(); };
  const double limit =
      std::ranges::any_of(members, is_excused) ? kExcusedFactor * seconds : seconds;
  const auto stands_still = [&](auto* group) { return now - group->moved_at > limit; };
  const auto waits = [&](auto* group) { return !group->beat.awaited().empty(); };
  if (std::ranges::none_of(members, waits)) return {};
  GroupList stuck;
  for (KnownGroup* group : members) {
    if (group->beat.awaited() != kOtherGroups && stands_still(group)) stuck.push_back(group);
  }
  if (stuck.empty() && std::ranges::all_of(members, stands_still)) return {members.back()};
  return stuck;
}

bool rebalance(const GroupList& members) {
  // A new membership is measured soon, and then often enough to notice a host that slows down.
  const double window = members.front()->last_weighed.samples() == 0 ? 1 : 10;
  std::vector<GroupShare> shares;
  std::vector<double> speeds;
  double longest = 0;
  for (const KnownGroup* member : members) {
    const int64_t samples = member->beat.samples() - member->last_weighed.samples();
    const double seconds = member->beat.busy_seconds() - member->last_weighed.busy_seconds();
    if (samples <= 0) return false;
    shares.push_back({member->name.ranks, member->weight});
    speeds.push_back(static_cast<double>(samples) / seconds);
    longest = std::max(longest, seconds);
  }
  if (longest < window) return false;
  for (KnownGroup* member : members) member->last_weighed = member->beat;
  const std::optional<std::vector<int>> weights = balanced_weights(shares, speeds);
  for (size_t i = 0; weights && i < members.size(); ++i) members[i]->weight = (*weights)[i];
  return weights.has_value();
}

std::string describe_shares(const GroupList& members) {
  double total = 0;
  for (const KnownGroup* member : members) total += member->name.ranks * member->weight;
  std::vector<std::string> shares;
  for (const KnownGroup* member : members) {
    shares.push_back(fmt::format("group {} takes {:.0f}%", member->name.number,
                                 100 * member->name.ranks * member->weight / total));
  }
  return fmt::to_string(fmt::join(shares, ", "));
}

JobReport report_on(const GroupList& members, double now) {
  constexpr double kWorthShowingSeconds = 2;
  JobReport report;
  for (const KnownGroup* group : members) {
    const Heartbeat heartbeat = group->heartbeat();
    std::string state(name_of(heartbeat.activity));
    if (!heartbeat.awaited.empty()) state += ", waits in " + heartbeat.awaited;
    if (group->weight != GroupShare::kFullWeight)
      state += fmt::format(", at {}% of the largest share",
                           100 * group->weight / GroupShare::kFullWeight);
    if (group->is_ready) state = "waits for other groups";
    if (now - group->heard_at > kWorthShowingSeconds)
      state = fmt::format("silent for {:.0f} s; was {}", now - group->heard_at, state);
    for (int rank = 0; rank < group->name.ranks; ++rank) {
      report.push_back({group->join.hosts(rank), group->join.processes(rank), heartbeat.step, state,
                        group->name.number});
    }
  }
  return report;
}

}  // namespace tutti
