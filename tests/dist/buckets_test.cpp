#include "dist/buckets.h"

#include <gmock/gmock.h>

#include <random>

#include "core/base/error.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Variables vectors(const std::vector<int64_t>& counts) {
  Variables variables;
  for (const int64_t count : counts)
    variables.emplace_back("v", TensorType{DType::float32, {count}});
  return variables;
}

std::vector<size_t> pieces_in_each(const std::vector<int64_t>& counts) {
  std::vector<size_t> pieces;
  for (const Packing& bucket : make_buckets(vectors(counts)))
    pieces.push_back(bucket.pieces.size());
  return pieces;
}

TEST(Buckets, ALargeHeadLeavesBeforeTheConvolutionsAreDone) {
  EXPECT_THAT(pieces_in_each({10, 1280, 128, 401'408, 64, 64, 18'432, 32, 32, 288}),
              ElementsAre(4, 6));
}

TEST(Buckets, AWideLayerDoesNotWaitForAWiderOne) {
  EXPECT_THAT(pieces_in_each({10, 5120, 512, 262'144, 512, 401'408}), ElementsAre(4, 2));
}

TEST(Buckets, ADeepModelEndsWithASmallBucketAndHasFew) {
  const std::vector<Packing> deep = make_buckets(vectors(std::vector<int64_t>(1000, 25'000)));
  EXPECT_LE(deep.back().length * 4, 400'000);
  EXPECT_LE(deep.size(), 20);
}

TEST(Buckets, AnyLayoutIsOrderedAlignedAndWithinItsCapacity) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> counts(random() % 30);
    for (int64_t& count : counts) count = random() % (1 << random() % 20);
    const int64_t capacity = 1 + random() % 1'000'000;

    int next = 0;
    for (const Packing& bucket : make_buckets(vectors(counts), capacity)) {
      int64_t end = 0;
      for (const Piece& piece : bucket.pieces) {
        ASSERT_EQ(piece.tensor, next++);
        ASSERT_EQ(piece.offset, round_up(end, 4));
        end = piece.offset + counts[piece.tensor];
      }
      ASSERT_EQ(bucket.length, round_up(end, 4));
      ASSERT_TRUE(end * 4 <= capacity || bucket.pieces.size() == 1);
    }
    ASSERT_EQ(next, std::ssize(counts));
  }
}

TEST(Packing, PadsWithZerosAndUnpacksToViews) {
  Tensors tensors = {Tensor::from<float>({3}, {1, 2, 3}), Tensor::from<float>({1}, {4})};
  const Packing packing = make_buckets(vectors({3, 1}))[0].padded_to(5);
  const Tensor flat = packing.pack(tensors);
  EXPECT_THAT(flat.values(), ElementsAre(1, 2, 3, 0, 4, 0, 0, 0, 0, 0));
  packing.unpack(flat, tensors);
  EXPECT_EQ(tensors[1].data(), flat.data() + 4 * sizeof(float));
}

TEST(Packing, PartsAreEqualWhateverTheTensors) {
  Tensors tensors = {Tensor::from<float>({1}, {0}),
                     Tensor::from<float>({8}, {1, 2, 3, 4, 5, 6, 7, 8}),
                     Tensor::from<float>({1}, {9})};
  const auto third = [](int index) { return Packing::part_of(vectors({1, 8, 1}), index, 3); };
  EXPECT_THAT(third(0).pack(tensors).values(), ElementsAre(0, 1, 2));
  EXPECT_THAT(third(1).pack(tensors).values(), ElementsAre(3, 4, 5));
  EXPECT_THAT(third(2).pack(tensors).values(), ElementsAre(6, 7, 8, 9));
  third(1).unpack(zeros({DType::float32, {3}}), tensors);
  EXPECT_THAT(tensors[1].values(), ElementsAre(1, 2, 0, 0, 0, 6, 7, 8));
}

TEST(Packing, RefusesATensorOfAnotherType) {
  EXPECT_THAT([] { Packing::end_to_end(vectors({3})).pack({zeros({DType::float32, {4}})}); },
              ThrowsMessage<Error>(HasSubstr("should be float32[3], not float32[4]")));
}

}  // namespace
}  // namespace tutti
