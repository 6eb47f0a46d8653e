#include "dist/elastic/roll.h"

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

/// The slowest group's time for a sample of the whole batch.
double pace_of(const std::vector<GroupShare>& groups, const std::vector<double>& speeds) {
  double total = 0;
  double slowest = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    const double share = groups[i].ranks * groups[i].weight;
    total += share;
    slowest = std::max(slowest, share / speeds[i]);
  }
  return slowest / total;
}

}  // namespace

int GroupLayout::first_rank(int group) const {
  int rank = 0;
  for (int i = 0; i < group; ++i) rank += groups[i].ranks;
  return rank;
}

GroupLayout GroupLayout::without(int group) const {
  GroupLayout rest{groups, group < own ? own - 1 : own};
  rest.groups.erase(rest.groups.begin() + group);
  return rest;
}

std::vector<int64_t> GroupLayout::shares(int64_t batch_size) const {
  const auto [least, most] = std::ranges::minmax(groups, {}, &GroupShare::weight);
  int64_t ranks_left = ranks();
  if (least.weight == most.weight || batch_size < ranks_left) return {};
  int64_t weight_left = 0;
  for (const GroupShare& group : groups) weight_left += int64_t{group.ranks} * group.weight;
  std::vector<int64_t> samples;
  for (const GroupShare& group : groups) {
    for (int rank = 0; rank < group.ranks; ++rank) {
      const int64_t due = ((batch_size * group.weight) + (weight_left / 2)) / weight_left;
      batch_size -= samples.emplace_back(std::clamp<int64_t>(due, 1, batch_size - --ranks_left));
      weight_left -= group.weight;
    }
  }
  return samples;
}

int Roll::source() const {
  int group = 0;
  while (std::ranges::count(newcomers, group) > 0) ++group;
  return group;
}

bool Roll::is_newcomer() const { return std::ranges::count(newcomers, layout.own) > 0; }

std::optional<std::vector<int>> balanced_weights(const std::vector<GroupShare>& groups,
                                                 const std::vector<double>& speeds) {
  double fastest = 0;
  for (size_t i = 0; i < groups.size(); ++i)
    fastest = std::max(fastest, speeds[i] / groups[i].ranks);
  std::vector<GroupShare> balanced = groups;
  std::vector<int> weights;
  for (size_t i = 0; i < groups.size(); ++i) {
    const double weight = GroupShare::kFullWeight * speeds[i] / groups[i].ranks / fastest;
    balanced[i].weight = weights.emplace_back(std::max(static_cast<int>(std::lround(weight)), 1));
  }
  constexpr double kWorthCompiling = 0.9;
  if (pace_of(balanced, speeds) > kWorthCompiling * pace_of(groups, speeds)) return std::nullopt;
  return weights;
}

}  // namespace tutti
