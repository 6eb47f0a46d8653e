#include "train/logging/step_timer.h"

#include <algorithm>
#include <utility>

namespace tutti {
namespace {

constexpr double kStragglerFactor = 1.3;
constexpr int kStragglerReports = 3;
/// Steps of microseconds differ by more than that factor for no reason.
constexpr double kStragglerSeconds = 0.25;

void add(StepTimer::Entry& total, const StepTimer::Entry& term, double weight) {
  total.compute_seconds += weight * term.compute_seconds;
  total.data_seconds += weight * term.data_seconds;
  total.network_seconds += weight * term.network_seconds;
  total.bytes_sent += weight * term.bytes_sent;
}

double own_work(const StepTimer::Entry& entry) {
  return entry.compute_seconds + entry.data_seconds;
}

}  // namespace

void StepTimer::enter(const StepCost& cost) {
  const double compute = cost.seconds - cost.data_seconds - cost.network_seconds;
  add(total_,
      {compute, cost.data_seconds, cost.network_seconds, static_cast<double>(cost.bytes_sent)}, 1);
  ++steps_;
}

StepTimer::Entry StepTimer::close() {
  Entry mean;
  closed_steps_ = std::max<int64_t>(std::exchange(steps_, 0), 1);
  add(mean, std::exchange(total_, {}), 1 / static_cast<double>(closed_steps_));
  return mean;
}

std::optional<StepTimer::Straggler> StepTimer::judge(const std::vector<Entry>& ranks) {
  so_far_.resize(ranks.size());
  judged_steps_ += closed_steps_;
  const double share = static_cast<double>(closed_steps_) / static_cast<double>(judged_steps_);
  for (size_t i = 0; i < ranks.size(); ++i) {
    add(so_far_[i], Entry(so_far_[i]), -share);
    add(so_far_[i], ranks[i], share);
  }

  if (ranks.size() < 2) return std::nullopt;
  std::vector<Entry> sorted = ranks;
  std::ranges::sort(sorted, {}, own_work);
  const Entry& typical = sorted[(sorted.size() - 1) / 2];
  const auto slowest = std::ranges::max_element(ranks, {}, own_work);
  const auto rank = static_cast<int>(slowest - ranks.begin());
  const double factor = own_work(*slowest) / own_work(typical);

  const int suspect = factor > kStragglerFactor ? rank : -1;
  if (suspect != suspicion_.rank) suspicion_ = {suspect};
  if (suspect < 0 || suspicion_.is_told) return std::nullopt;
  suspicion_.lost_seconds +=
      (own_work(*slowest) - own_work(typical)) * static_cast<double>(closed_steps_);
  suspicion_.is_told =
      ++suspicion_.reports >= kStragglerReports && suspicion_.lost_seconds >= kStragglerSeconds;
  if (!suspicion_.is_told) return std::nullopt;
  const double data_excess = slowest->data_seconds - typical.data_seconds;
  return Straggler{rank, factor, data_excess > slowest->compute_seconds - typical.compute_seconds};
}

StepTimer::Entry mean_of(const std::vector<StepTimer::Entry>& ranks) {
  StepTimer::Entry mean;
  for (const StepTimer::Entry& entry : ranks)
    add(mean, entry, 1 / static_cast<double>(ranks.size()));
  return mean;
}

}  // namespace tutti
