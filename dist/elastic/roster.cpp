#include "dist/elastic/roster.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

namespace tutti {

Heartbeat KnownGroup::heartbeat() const {
  return {beat.step(), static_cast<Activity>(beat.activity()), beat.awaited(), beat.moves()};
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
  constexpr double kLeastSeconds = 1;
  std::vector<GroupShare> shares;
  std::vector<double> speeds;
  double longest = 0;
  for (const KnownGroup* member : members) {
    if (member->beat.samples() == 0) return false;
    shares.push_back({member->name.ranks, member->weight});
    speeds.push_back(static_cast<double>(member->beat.samples()) / member->beat.busy_seconds());
    longest = std::max(longest, member->beat.busy_seconds());
  }
  if (longest < kLeastSeconds) return false;
  const std::optional<std::vector<int>> weights = balanced_weights(shares, speeds);
  for (size_t i = 0; weights && i < members.size(); ++i) members[i]->weight = (*weights)[i];
  return weights.has_value();
}

JobReport report_on(const GroupList& members, double now) {
  constexpr double kWorthShowingSeconds = 2;
  JobReport report;
  for (const KnownGroup* group : members) {
    const Heartbeat heartbeat = group->heartbeat();
    std::string state(name_of(heartbeat.activity));
    if (!heartbeat.awaited.empty()) state += ", waits in " + heartbeat.awaited;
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
