#include "io/data/loader.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <set>

#include "tests/failure.h"

namespace tutti {
namespace {

using testing::ElementsAre;

/// Sample i has the image [[3i, 3i + 1, 3i + 2]] and the target i.
class Counting final : public Dataset {
 public:
  explicit Counting(int64_t size, int64_t unreadable = -1) : size_(size), unreadable_(unreadable) {}

  int64_t size() const override { return size_; }
  const Fields& fields() const override { return fields_; }
  void read(int64_t sample, size_t field, std::byte* out) const override {
    if (sample == unreadable_) throw InputError(locate(sample, field));
    const std::array image = {3 * sample, (3 * sample) + 1, (3 * sample) + 2};
    std::memcpy(out, field == 0 ? image.data() : &sample, fields_[field].type.bytes());
  }
  std::string fingerprint() const override { return {}; }
  std::string locate(int64_t sample, size_t /*field*/) const override {
    return "sample " + std::to_string(sample);
  }

 private:
  int64_t size_;
  int64_t unreadable_;
  Fields fields_ = {{.name = "input", .type = {DType::int64, {1, 3}}},
                    {.name = "target", .role = Field::Role::target, .type = {DType::int64, {}}}};
};

Pipeline flipping(int64_t size, int64_t unreadable = -1) {
  return {std::make_shared<Counting>(size, unreadable),
          Setting::list({Setting::map({{"name", "horizontal_flip"}})}), 3};
}

std::vector<int64_t> copy_of(const Tensor& tensor) {
  const auto elements = tensor.elements<int64_t>();
  return {elements.begin(), elements.end()};
}

/// The inputs of each step's global batch, put together from all ranks.
std::vector<std::vector<int64_t>> global_batches(int ranks, int micro_batches, int workers,
                                                 int64_t first_step) {
  const Sampler sampler({.samples = 23, .batch_size = 10, .seed = 3, .shuffle = true});
  std::vector<std::vector<int64_t>> batches(12);
  for (int rank = 0; rank < ranks; ++rank) {
    Loader loader(flipping(23), sampler, {{rank, ranks, micro_batches}, first_step, workers});
    for (int64_t call = first_step * micro_batches; call < 12 * micro_batches; ++call) {
      const Batch& batch = loader.next();
      std::vector<int64_t>& global = batches[call / micro_batches];
      EXPECT_EQ(batch.first_sample * 3, std::ssize(global));
      EXPECT_EQ(batch.inputs.at(0).shape(), (Shape{batch.size, 1, 3}));
      EXPECT_EQ(batch.weights.shape(), Shape{batch.size});
      EXPECT_TRUE(
          std::ranges::all_of(batch.weights.elements<float>(), [](float w) { return w == 1; }));
      std::ranges::copy(copy_of(batch.inputs[0]), std::back_inserter(global));
    }
  }
  batches.erase(batches.begin(), batches.begin() + first_step);
  return batches;
}

TEST(Loader, GlobalBatchesDoNotDependOnRanksMicroBatchesOrThreads) {
  const auto alone = global_batches(1, 1, 0, 0);
  EXPECT_EQ(global_batches(4, 1, 0, 0), alone);
  EXPECT_EQ(global_batches(1, 1, 1, 0), alone);
  EXPECT_EQ(global_batches(3, 2, 3, 0), alone);
  EXPECT_EQ(global_batches(12, 3, 2, 0), alone);
}

TEST(Loader, StartsAtAnyStep) {
  auto rest = global_batches(1, 1, 0, 0);
  rest.erase(rest.begin(), rest.begin() + 4);
  EXPECT_EQ(global_batches(2, 2, 2, 4), rest);
}

TEST(Loader, EvaluationRepeatsInFileOrder) {
  Loader loader(flipping(10), Sampler::for_evaluation(10, 3, 5), {.workers = 2});
  for (int pass = 0; pass < 2; ++pass) {
    EXPECT_THAT(copy_of(loader.next().targets.at(0)), ElementsAre(1, 3, 5));
    EXPECT_THAT(copy_of(loader.next().targets.at(0)), ElementsAre(7, 8));
  }
}

TEST(Loader, ReusesBuffersButNotThoseOfTheLastTwoBatches) {
  for (const int workers : {0, 1, 4}) {
    Loader loader(flipping(5000), Sampler::for_evaluation(5000, 1), {.workers = workers});
    std::set<const std::byte*> addresses;
    const Batch* previous = &loader.next();
    for (int64_t step = 1; step < 5000; ++step) {
      const Batch& batch = loader.next();
      ASSERT_THAT(copy_of(batch.targets[0]), ElementsAre(step));
      ASSERT_THAT(copy_of(previous->targets[0]), ElementsAre(step - 1));
      addresses.insert(batch.targets[0].data());
      previous = &batch;
    }
    EXPECT_EQ(addresses.size(), workers + 2);
  }
}

TEST(Loader, ThrowsAFailureInItsTurn) {
  for (const int workers : {0, 3}) {
    Loader loader(flipping(10, 5), Sampler::for_evaluation(10, 2), {.workers = workers});
    loader.next();
    EXPECT_THAT(copy_of(loader.next().targets[0]), ElementsAre(2, 3));
    EXPECT_EQ(failure_of([&] { loader.next(); }), "sample 5");
  }
}

}  // namespace
}  // namespace tutti
