#include "dist/buckets.h"

#include <gmock/gmock.h>

#include <random>

#include "core/error.h"
#include "core/ops.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

TensorTypes vectors(const std::vector<int64_t>& counts) {
  TensorTypes types;
  for (const int64_t count : counts) types.push_back({DType::float32, {count}});
  return types;
}

std::vector<size_t> pieces_in_each(const Buckets& buckets) {
  std::vector<size_t> counts;
  for (int i = 0; i < buckets.size(); ++i) counts.push_back(buckets[i].pieces.size());
  return counts;
}

TEST(Buckets, ALargeHeadLeavesBeforeTheConvolutionsAreDone) {
  const Buckets cnn(vectors({10, 1280, 128, 401'408, 64, 64, 18'432, 32, 32, 288}), 1);
  EXPECT_THAT(pieces_in_each(cnn), ElementsAre(4, 6));
}

TEST(Buckets, AWideLayerDoesNotWaitForAWiderOne) {
  const Buckets mlp(vectors({10, 5120, 512, 262'144, 512, 401'408}), 1);
  EXPECT_THAT(pieces_in_each(mlp), ElementsAre(4, 2));
}

TEST(Buckets, ADeepModelEndsWithASmallBucketAndHasFew) {
  const Buckets deep(vectors(std::vector<int64_t>(1000, 25'000)), 1);  // 100 MB
  EXPECT_LE(deep[deep.size() - 1].length * 4, 400'000);
  EXPECT_LE(deep.size(), 20);
}

TEST(Buckets, AnyLayoutIsOrderedAlignedAndWithinItsCapacity) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int64_t> counts(random() % 30);
    for (int64_t& count : counts) count = random() % (1 << random() % 20);
    const int64_t multiple = 1 + random() % 2000;
    const int64_t capacity = 1 + random() % 1'000'000;
    const Buckets buckets(vectors(counts), multiple, capacity);

    int next = 0;
    for (int i = 0; i < buckets.size(); ++i) {
      int64_t end = 0;
      for (const Buckets::Piece& piece : buckets[i].pieces) {
        ASSERT_EQ(piece.gradient, next++);
        ASSERT_EQ(piece.offset, round_up(end, 4));
        end = piece.offset + counts[piece.gradient];
      }
      ASSERT_EQ(buckets[i].length, round_up(round_up(end, 4), multiple));
      ASSERT_TRUE(end * 4 <= capacity || buckets[i].pieces.size() == 1);
    }
    ASSERT_EQ(next, std::ssize(counts));
  }
}

TEST(Buckets, PackPadsWithZerosAndUnpackGivesViews) {
  const Tensors gradients = {Tensor::from<float>({1, 3}, {1, 2, 3}), Tensor(),
                             Tensor::scalar(4, DType::float32)};
  const Buckets buckets({gradients[0].type(), {DType::float32, {2}}, gradients[2].type()}, 7);
  const Tensor flat = buckets.pack(0, gradients);
  EXPECT_THAT(flat.values(), ElementsAre(1, 2, 3, 0, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0));

  const Tensors unpacked = buckets.unpack(0, flat);
  ASSERT_EQ(unpacked.size(), 3);
  EXPECT_EQ(unpacked[0].shape(), (Shape{1, 3}));
  EXPECT_THAT(unpacked[0].values(), ElementsAre(1, 2, 3));
  EXPECT_EQ(unpacked[2].data(), flat.data() + 8 * sizeof(float));
}

TEST(Buckets, RefuseAGradientOfAnotherType) {
  const Buckets buckets(vectors({3}), 1);
  EXPECT_THAT([&] { buckets.pack(0, {zeros({DType::float32, {4}})}); },
              ThrowsMessage<Error>(HasSubstr("to be float32[3], not float32[4]")));
}

TEST(Buckets, TrafficOfAnImaginaryJobIsThatOfARingAndHalvesWithFp16) {
  const auto traffic = [](int ranks, const char* name) {
    const std::unique_ptr<Codec> codec = codecs().create(name);
    const Buckets buckets(vectors({1 << 20}), codec->length_multiple(ranks));
    return buckets.bytes_to_send(*imaginary_job(ranks), *codec);
  };
  EXPECT_EQ(traffic(1, "fp16"), 0);
  EXPECT_EQ(traffic(8, "none"), 2 * 7 * (4 << 20) / 8);
  EXPECT_NEAR(static_cast<double>(traffic(8, "none")) / traffic(8, "fp16"), 2, 0.01);
}

}  // namespace
}  // namespace tutti
