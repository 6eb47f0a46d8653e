#include "io/data/dataset/dealer.h"

#include <algorithm>
#include <bit>
#include <map>
#include <queue>

namespace tutti {
namespace {

/// The next length of a scale with 32 to the octave, and none closer than the rows of a GPU's tile.
int64_t on_length_scale(int64_t tokens) {
  const auto octave = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens)));
  return round_up(std::max<int64_t>(tokens, 1), std::max<int64_t>(octave / 32, 8));
}

/// Given how often each length is needed, the few to pad to that waste least, counting each as so
/// many tokens for compiling its program.
std::vector<int64_t> cheapest_lengths(const std::map<int64_t, int64_t>& counts, int64_t price) {
  const std::vector<std::pair<int64_t, int64_t>> needs(counts.begin(), counts.end());
  // For the first so many needs: their least cost, and how many of them go to a shorter length.
  std::vector<std::pair<int64_t, size_t>> best(needs.size() + 1, {INT64_MAX, 0});
  best[0].first = 0;
  for (size_t end = 1; end <= needs.size(); ++end) {
    int64_t rows = 0;
    for (size_t begin = end; begin-- > 0;) {
      rows += needs[begin].second;
      best[end] =
          std::min(best[end], {best[begin].first + price + (rows * needs[end - 1].first), begin});
    }
  }
  std::vector<int64_t> lengths;
  for (size_t end = needs.size(); end > 0; end = best[end].second)
    lengths.insert(lengths.begin(), needs[end - 1].first);
  return lengths;
}

}  // namespace

Dealer::Dealer(const Dataset& dataset, Sampler sampler, const BatchShard& shard, int64_t steps)
    : dataset_(dataset),
      sampler_(std::move(sampler)),
      ranks_(shard.ranks),
      hands_(ranks_ * shard.micro_batches),
      shares_(shard.shares.empty() ? std::vector<int64_t>(ranks_, 1) : shard.shares),
      most_samples_(std::min(sampler_.batch_size(0),
                             2 * largest_micro_batch(sampler_.batch_size(0), shard))) {
  std::map<int64_t, int> rank_by_share;
  for (int rank = 0; rank < ranks_; ++rank) rank_by_share[shares_[rank]] = rank;
  constexpr int64_t kMostForeseen = 1 << 18;
  std::map<int64_t, int64_t> counts;
  int64_t tokens = 0;
  for (int64_t step = 0;
       step < std::max<int64_t>(steps, 1) && sampler_.samples_before(step) < kMostForeseen;
       ++step) {
    const std::vector<Hand> hands = deal_all(step);
    for (int i = 0; i < shard.micro_batches; ++i) {
      for (const auto& [share, rank] : rank_by_share) {
        const int64_t length = needed_length(hands, rank, i);
        ++counts[length];
        tokens += length;
      }
    }
  }
  // Compiling takes about as long as a few hundred tokens do on a core. A program also holds
  // memory, so in a long run each must save a hundredth of the work.
  constexpr int64_t kTokensToCompile = 256;
  lengths_ = cheapest_lengths(counts, std::max(kTokensToCompile, tokens / 100));
}

// The longest sample that is left goes to the hand with the fewest tokens for its share.
std::vector<Dealer::Hand> Dealer::deal_all(int64_t step) const {
  std::vector<std::pair<int64_t, int64_t>> samples;
  for (int64_t position = 0; position < sampler_.batch_size(step); ++position) {
    const int64_t sample = sampler_.sample(step, position);
    samples.emplace_back(dataset_.token_count(sample), sample);
  }
  std::ranges::sort(samples, std::greater());
  using Load = std::pair<double, int64_t>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> open;
  for (int64_t hand = 0; hand < hands_; ++hand) open.emplace(0, hand);
  std::vector<Hand> hands(hands_);
  for (const auto& [tokens, sample] : samples) {
    const int64_t emptiest = open.top().second;
    open.pop();
    Hand& hand = hands[emptiest];
    hand.samples.push_back(sample);
    hand.length += tokens;
    if (std::ssize(hand.samples) < most_samples_)
      open.emplace(static_cast<double>(hand.length) / static_cast<double>(share_of(emptiest)),
                   emptiest);
  }
  return hands;
}

int64_t Dealer::needed_length(const std::vector<Hand>& hands, int rank, int micro_batch) const {
  int64_t longest = 0;
  for (int64_t hand = micro_batch * ranks_; hand < (micro_batch + 1) * ranks_; ++hand) {
    if (share_of(hand) == shares_[rank]) longest = std::max(longest, hands[hand].length);
  }
  return on_length_scale(longest);
}

Dealer::Hand Dealer::deal(int64_t step, int rank, int micro_batch) const {
  std::vector<Hand> hands = deal_all(step);
  const int64_t needed = needed_length(hands, rank, micro_batch);
  const auto chosen = std::ranges::lower_bound(lengths_, needed);
  return {std::move(hands[(micro_batch * ranks_) + rank].samples),
          chosen != lengths_.end() ? *chosen : needed};
}

int64_t Dealer::room_for(int64_t longest_sample) const {
  return on_length_scale(most_samples_ * longest_sample);
}

std::shared_ptr<const Dealer> dealer_for(const Dataset& dataset, const Sampler& sampler,
                                         const BatchShard& shard, int64_t steps) {
  if (!dataset.fields().front().is_packed) return nullptr;
  return std::make_shared<Dealer>(dataset, sampler, shard, steps);
}

}  // namespace tutti
