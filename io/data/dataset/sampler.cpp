#include "io/data/dataset/sampler.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "core/base/error.h"
#include "core/base/philox.h"
#include "core/base/shape.h"

namespace tutti {
namespace {

constexpr uint64_t kShuffleSite = random_site("data.shuffle");
constexpr uint64_t kRounds = 8;
/// Narrower halves have too few functions between them to make every order equally likely.
constexpr int kMinHalfBits = 4;

/// SplitMix64's output function.
constexpr uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// Where a keyed permutation of [0, size) takes an index. A Feistel network permutes the numbers
/// of some even bit width, whatever its round function. Applying it again until the result is in
/// range ("cycle walking") permutes that range, since every cycle comes back to its start.
uint64_t permute(uint64_t index, uint64_t size, uint64_t key) {
  const int half = std::max(static_cast<int>(std::bit_width(size - 1) + 1) / 2, kMinHalfBits);
  const uint64_t mask = (uint64_t{1} << half) - 1;
  do {
    uint64_t left = index >> half;
    uint64_t right = index & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left = std::exchange(right, left ^ (mix(key ^ ((right * kRounds) + round)) & mask));
    }
    index = (left << half) | right;
  } while (index >= size);
  return index;
}

Slice cut(Slice whole, int64_t parts, int64_t part) {
  const int64_t size = whole.size / parts;
  const int64_t larger = whole.size % parts;
  return {.first = whole.first + (part * size) + std::min(part, larger),
          .size = size + (part < larger ? 1 : 0)};
}

}  // namespace

Sampler::Sampler(const Sampling& sampling, const std::vector<int32_t>& lengths)
    : sampling_(sampling),
      population_(sampling.samples),
      groups_by_length_(sampling.shuffle && sampling.groups_by_length) {
  const auto [samples, batch_size] = std::pair(sampling.samples, sampling.batch_size);
  if (samples < 1 || batch_size < 1) {
    throw InputError(fmt::format("{} samples make no batches of {}", samples, batch_size));
  }
  if (sampling.drop_last && samples < batch_size) {
    throw InputError(
        fmt::format("train.drop_last leaves nothing to train on: the {} samples are less than one "
                    "batch of {}; lower train.batch_size, or keep the last batch",
                    samples, batch_size));
  }
  samples_per_epoch_ = sampling.drop_last ? samples - (samples % batch_size) : samples;
  steps_per_epoch_ = ceil_div(samples_per_epoch_, std::min(batch_size, samples));
  if (lengths.empty()) return;
  std::vector<int64_t> rising(lengths.size());
  std::iota(rising.begin(), rising.end(), 0);
  std::ranges::stable_sort(rising, {}, [&](int64_t sample) { return lengths[sample]; });
  lengths_ = std::make_shared<Lengths>(Lengths{lengths, std::move(rising)});
}

Sampler Sampler::for_evaluation(int64_t samples, int64_t batch_size,
                                std::optional<int64_t> max_samples, std::vector<int32_t> lengths) {
  const int64_t chosen = std::min(samples, max_samples.value_or(samples));
  if (!lengths.empty()) {
    for (int64_t i = 0; i < chosen; ++i)
      lengths[i] = lengths[sample_of_stratum(i, chosen, samples)];
    lengths.resize(chosen);
  }
  Sampler sampler({.samples = chosen, .batch_size = batch_size}, lengths);
  sampler.population_ = samples;
  sampler.groups_by_length_ = true;
  return sampler;
}

Sampler Sampler::mixed_once() const {
  Sampler copy = with_shuffling();
  copy.groups_by_length_ = false;
  copy.reshuffles_ = false;
  return copy;
}

Sampler Sampler::with_shuffling() const {
  Sampler copy = *this;
  copy.sampling_.shuffle = !sampling_.in_streams;
  return copy;
}

int64_t Sampler::batch_size(int64_t step) const {
  return samples_before(step + 1) - samples_before(step);
}

int64_t Sampler::samples_before(int64_t step) const {
  return (epoch_of(step) * samples_per_epoch_) + (step % steps_per_epoch_ * sampling_.batch_size);
}

int64_t Sampler::sample(int64_t step, int64_t position) const {
  const int64_t own = place(step, position);
  return population_ == sampling_.samples ? own
                                          : sample_of_stratum(own, sampling_.samples, population_);
}

int64_t Sampler::place(int64_t step, int64_t position) const {
  const int64_t batch = step % steps_per_epoch_;
  if (sampling_.in_streams) return (position * steps_per_epoch_) + batch;
  if (lengths_ != nullptr && groups_by_length_) return sample_by_length(step, position);
  return shuffled((batch * sampling_.batch_size) + position, sampling_.samples, step, 0);
}

/// Where an index goes under the permutation that the step's epoch has for one purpose.
int64_t Sampler::shuffled(int64_t index, int64_t count, int64_t step, uint64_t purpose) const {
  if (!sampling_.shuffle) return index;
  const auto epoch = static_cast<uint64_t>(reshuffles_ ? epoch_of(step) : 0);
  const PhiloxBlock key = RandomStream{sampling_.seed, kShuffleSite, epoch}.block(purpose);
  return static_cast<int64_t>(permute(index, count, (uint64_t{key[1]} << 32) | key[0]));
}

// The samples are sorted by length, shuffled among their equals, and are cut into batches. The
// whole batches are shuffled in turn, so that only an epoch's last can be short, as ever. If that
// one is dropped, it is cut from another place in each epoch.
int64_t Sampler::sample_by_length(int64_t step, int64_t position) const {
  constexpr uint64_t kPlaceOfShortBatch = uint64_t{1} << 32;  // No length is as great.
  const int64_t size = sampling_.batch_size;
  const int64_t whole_batches = sampling_.samples / size;
  const int64_t before_short =
      sampling_.drop_last ? shuffled(whole_batches, whole_batches + 1, step, kPlaceOfShortBatch)
                          : whole_batches;
  int64_t first = before_short * size;
  if (int64_t batch = step % steps_per_epoch_; batch < whole_batches) {
    batch = shuffled(batch, whole_batches, step, 0);
    first = (batch * size) + (batch < before_short ? 0 : sampling_.samples % size);
  }
  const std::vector<int64_t>& rising = lengths_->rising;
  const auto own = rising.begin() + first + position;
  const auto length_of = [this](int64_t sample) { return lengths_->of_sample[sample]; };
  const auto equals = std::ranges::equal_range(rising, length_of(*own), {}, length_of);
  return equals[shuffled(own - equals.begin(), std::ssize(equals), step, length_of(*own))];
}

std::optional<int64_t> Sampler::padded_length(int64_t step) const {
  if (lengths_ == nullptr) return std::nullopt;
  const int64_t size = batch_size(step);
  int32_t longest = 0;
  for (int64_t position = groups_by_length_ ? size - 1 : 0; position < size; ++position)
    longest = std::max(longest, lengths_->of_sample[place(step, position)]);
  return longest;
}

int64_t sample_of_stratum(int64_t stratum, int64_t strata, int64_t samples) {
  const auto start = [&](int64_t i) {
    return static_cast<int64_t>(static_cast<__int128_t>(samples) * i / strata);
  };
  const RandomStream random{0, random_site("data.eval_fraction"), 0};
  return start(stratum) + (random.word(stratum) % (start(stratum + 1) - start(stratum)));
}

Slice micro_batch_slice(int64_t batch_size, const BatchShard& shard, int micro_batch) {
  Slice own = cut({.first = 0, .size = batch_size}, shard.ranks, shard.rank);
  if (!shard.shares.empty()) {
    own.first =
        std::min(std::reduce(shard.shares.begin(), shard.shares.begin() + shard.rank), batch_size);
    own.size = std::min(shard.shares[shard.rank], batch_size - own.first);
  }
  return cut(own, shard.micro_batches, micro_batch);
}

int64_t largest_micro_batch(int64_t batch_size, const BatchShard& shard) {
  return ceil_div(
      shard.shares.empty() ? ceil_div(batch_size, shard.ranks) : std::ranges::max(shard.shares),
      shard.micro_batches);
}

}  // namespace tutti
