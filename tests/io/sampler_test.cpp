#include "io/data/dataset/sampler.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "tests/failure.h"

namespace tutti {
namespace {

using testing::ElementsAre;

std::vector<int64_t> order_of(const Sampler& sampler, int64_t epoch) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < sampler.steps_per_epoch(); ++i) {
    const int64_t step = (epoch * sampler.steps_per_epoch()) + i;
    for (int64_t position = 0; position < sampler.batch_size(step); ++position) {
      order.push_back(sampler.sample(step, position));
    }
  }
  return order;
}

TEST(Sampler, UsesEachSampleOnceAnEpoch) {
  for (const int64_t samples : {1, 2, 3, 101, 255, 256, 257, 1024, 1025, 5000}) {
    std::vector<int64_t> all(samples);
    std::iota(all.begin(), all.end(), 0);
    EXPECT_EQ(order_of(Sampler({.samples = samples, .batch_size = 16}), 1), all);
    auto order = order_of(Sampler({.samples = samples, .batch_size = 16, .shuffle = true}), 1);
    std::ranges::sort(order);
    EXPECT_EQ(order, all);
  }
}

TEST(Sampler, OrderFollowsSeedAndEpochButNotBatchSize) {
  const auto order = [](uint64_t seed, int64_t epoch, int64_t batch_size) {
    return order_of(Sampler({100, batch_size, seed, true}), epoch);
  };
  EXPECT_EQ(order(1, 2, 7), order(1, 2, 32));
  EXPECT_NE(order(1, 2, 7), order(1, 3, 7));
  EXPECT_NE(order(1, 2, 7), order(2, 2, 7));
}

TEST(Sampler, EveryOrderIsAboutEquallyLikely) {
  const Sampler sampler({.samples = 4, .batch_size = 4, .shuffle = true});
  std::map<std::vector<int64_t>, int> counts;
  for (int epoch = 0; epoch < 24 * 500; ++epoch) ++counts[order_of(sampler, epoch)];
  ASSERT_EQ(counts.size(), 24);
  double chi_squared = 0;
  for (const auto& [order, count] : counts) chi_squared += std::pow(count - 500, 2) / 500;
  EXPECT_LT(chi_squared, 49.7);  // The 99.9th percentile at 23 degrees of freedom.
}

TEST(Sampler, NeighboursInAnOrderAreUnrelated) {
  const auto order = order_of(Sampler({.samples = 60'000, .batch_size = 128, .shuffle = true}), 0);
  double gaps = 0;
  for (size_t i = 1; i < order.size(); ++i) gaps += std::abs(order[i] - order[i - 1]);
  // Two independent uniform draws are a third of their range apart on average.
  EXPECT_NEAR(gaps / 59'999, 20'000, 250);
}

TEST(Sampler, ShufflesMoreSamplesThanMemoryCouldList) {
  const Sampler sampler({.samples = 1'000'000'000'000, .batch_size = 100, .shuffle = true});
  std::set<int64_t> seen;
  for (int i = 0; i < 100; ++i) seen.insert(sampler.sample(9'999'999'999, i));
  EXPECT_EQ(seen.size(), 100);
  EXPECT_LT(*seen.rbegin(), 1'000'000'000'000);
}

TEST(Sampler, KeepsOrDropsTheShortLastBatch) {
  const Sampler keeping({.samples = 10, .batch_size = 4});
  EXPECT_EQ(keeping.steps_per_epoch(), 3);
  EXPECT_EQ(keeping.batch_size(5), 2);
  EXPECT_EQ(keeping.samples_before(4), 14);
  EXPECT_EQ(keeping.epoch_of(5), 1);

  const Sampler dropping({.samples = 10, .batch_size = 4, .shuffle = true, .drop_last = true});
  EXPECT_EQ(dropping.samples_before(4), 16);
  std::set<int64_t> seen;
  for (int epoch = 0; epoch < 10; ++epoch) {
    for (const int64_t sample : order_of(dropping, epoch)) seen.insert(sample);
  }
  EXPECT_EQ(seen.size(), 10) << "each epoch must drop other samples";
  EXPECT_THAT(failure_of([] { Sampler({.samples = 3, .batch_size = 4, .drop_last = true}); }),
              testing::HasSubstr("lower train.batch_size"));
}

TEST(Sampler, EvaluationTakesSamplesFromAllOverInOrder) {
  const Sampler sampler = Sampler::for_evaluation(900, 8, 90);
  const std::vector<int64_t> order = order_of(sampler, 1);
  EXPECT_EQ(order, order_of(sampler, 0));
  ASSERT_EQ(order.size(), 90);
  int odd = 0;
  for (int64_t i = 0; i < 90; ++i) {
    EXPECT_EQ(order[i] / 10, i);
    odd += order[i] % 2 == 1 ? 1 : 0;
  }
  EXPECT_NEAR(odd, 45, 15);
  EXPECT_THAT(order_of(Sampler::for_evaluation(2, 8, 50), 0), ElementsAre(0, 1));
}

TEST(Slices, TileTheBatchInOrderAndAreBalanced) {
  for (int64_t batch = 0; batch < 40; ++batch) {
    for (int ranks = 1; ranks <= 5; ++ranks) {
      for (int micro_batches = 1; micro_batches <= 4; ++micro_batches) {
        int64_t next = 0;
        std::set<int64_t> sizes;
        for (int part = 0; part < ranks * micro_batches; ++part) {
          const Slice slice = micro_batch_slice(batch, {part / micro_batches, ranks, micro_batches},
                                                part % micro_batches);
          ASSERT_EQ(slice.first, next);
          next += slice.size;
          sizes.insert(slice.size);
        }
        ASSERT_EQ(next, batch);
        ASSERT_LE(*sizes.rbegin() - *sizes.begin(), 1);
      }
    }
  }
}

TEST(Sampler, DropsSamplesOfAnyLength) {
  std::vector<int32_t> lengths(25, 8);
  std::fill(lengths.end() - 5, lengths.end(), 16);
  const Sampler sampler({.samples = 25, .batch_size = 10, .shuffle = true, .drop_last = true},
                        lengths);
  std::set<int64_t> seen;
  for (int64_t step = 0; step < 40; ++step) {
    for (int64_t position = 0; position < 10; ++position)
      seen.insert(sampler.sample(step, position));
  }
  EXPECT_EQ(seen.size(), 25);
}

}  // namespace
}  // namespace tutti
