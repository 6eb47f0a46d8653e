#include "dist/codec.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <random>

#include "core/base/error.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

#include "dist/collectives.h"
#include "tests/dist/job.h"

namespace tutti {
namespace {

using testing::DoubleNear;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// It suits every codec on one to four ranks.
constexpr int64_t kLength = 12 * 512;

std::vector<float> noise(int rank) {
  std::mt19937 random(rank + 1);
  std::normal_distribution<float> normal;
  std::vector<float> values(kLength);
  for (float& value : values) value = normal(random);
  return values;
}

class EachCodec : public testing::TestWithParam<std::string> {
 protected:
  std::vector<double> sum_of(const std::vector<float>& values) {
    return compiled({Tensor::from({kLength}, values)})[0].values();
  }

  std::unique_ptr<Codec> codec = codecs().create(GetParam());
  Channel channel{*codec, {.length = kLength}, job().size(), cpu_backend()};
  Compiled compiled{[this](const Tensors& x) { return Tensors{channel.sum(job(), x[0])}; }};
};

TEST_P(EachCodec, MeansOfLargeAndTinyValuesAreRightToATenthOfAPercent) {
  for (const float value : {40'000.0F, 1e5F, 1e-8F, -3e37F, 2e-38F}) {
    const double expected = double{value} * job().size();
    EXPECT_THAT(sum_of(std::vector<float>(kLength, value)),
                Each(DoubleNear(expected, 1e-3 * std::abs(expected))));
  }
}

TEST_P(EachCodec, ZerosStayZeros) {
  std::vector<float> values(kLength);
  EXPECT_THAT(sum_of(values), Each(0.0));
  values[0] = 1;
  EXPECT_EQ(std::ranges::count(sum_of(values), 0.0), kLength - 1);
}

TEST_P(EachCodec, ErrorsAreThoseOfTwoRoundingsThoughMagnitudesVaryAlongTheTensor) {
  const auto data_of = [](int rank) {
    std::vector<float> values = noise(rank);
    for (int i = 0; i < kLength; ++i) values[i] = std::ldexp(values[i], 12 * (i / 512) - 70);
    return values;
  };
  std::vector<double> exact(kLength);
  std::vector<double> magnitude(kLength);
  for (int rank = 0; rank < job().size(); ++rank) {
    const std::vector<float> values = data_of(rank);
    for (int i = 0; i < kLength; ++i) {
      exact[i] += values[i];
      magnitude[i] += std::abs(values[i]);
    }
  }
  const std::vector<double> sums = sum_of(data_of(job().rank()));
  int wrong = 0;
  for (int i = 0; i < kLength; ++i) wrong += !(std::abs(sums[i] - exact[i]) <= 1e-3 * magnitude[i]);
  EXPECT_EQ(wrong, 0);
}

TEST_P(EachCodec, AllRanksAndAllRunsGetTheSameBits) {
  const std::vector<double> sums = sum_of(noise(job().rank()));
  EXPECT_EQ(sum_of(noise(job().rank())), sums);
  EXPECT_EQ(broadcast(job(), Tensor::from({kLength}, sums)).wait().values(), sums);
}

TEST_P(EachCodec, WhatIsNotFiniteOnOneRankIsNotFiniteOnAll) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const float bad : {kInfinity, -kInfinity, std::numeric_limits<float>::quiet_NaN()}) {
    for (const int64_t place : {int64_t{0}, kLength / 2 + 7, kLength - 1}) {
      std::vector<float> values = noise(job().rank());
      if (job().rank() == place % job().size()) values[place] = bad;
      EXPECT_FALSE(std::isfinite(sum_of(values)[place]));
    }
  }
}

TEST_P(EachCodec, RefusesAnotherType) {
  EXPECT_THAT([&] { channel.sum(job(), zeros({DType::float32, {kLength, 1}})); },
              ThrowsMessage<Error>(HasSubstr("it carries float32[6144]")));
}

TEST_P(EachCodec, SendsWhatItsGraphPredicts) {
  const int64_t before = job().bytes_sent();
  sum_of(noise(job().rank()));
  EXPECT_EQ(job().bytes_sent() - before,
            bytes_to_send(compiled.program({channel.packing().type()}).graph()));
}

TEST(LossyCodecs, LoseNothingInTheLongRun) {
  const Variable matrix("matrix", {DType::float32, {12, 512}});
  for (const char* name : {"topk", "threshold", "2bit", "powersgd"}) {
    const std::unique_ptr<Codec> codec = codecs().create(name);
    const Channel channel(*codec, Packing::end_to_end({matrix}), job().size(), cpu_backend());
    Compiled send([&](const Tensors& x) { return Tensors{channel.sum(job(), x[0])}; });
    const Tensor message = Tensor::from({kLength}, noise(job().rank()));
    Tensor delivered = zeros(message.type());
    for (int step = 0; step < 5; ++step) delivered = delivered + send({message})[0];

    const Tensor owed = all_reduce(job(), (message * 5) - channel.state().back().variable).wait();
    EXPECT_LT(max(abs(delivered - owed)).item().real(), 1e-4) << name;
    EXPECT_GT(max(abs(delivered)).item().real(), 0) << name;
  }
}

TEST(TwoBit, SendsMostOfAMessageWhateverItsScale) {
  const Variable matrix("matrix", {DType::float32, {12, 512}});
  const std::unique_ptr<Codec> codec = codecs().create("2bit");
  for (const double scale : {1e-6, 1.0, 1e4}) {
    const Channel channel(*codec, Packing::end_to_end({matrix}), job().size(), cpu_backend());
    Compiled send([&](const Tensors& x) { return Tensors{channel.sum(job(), x[0])}; });
    const Tensor message = Tensor::from({kLength}, noise(job().rank())) * scale;
    const Tensor exact = all_reduce(job(), message).wait();
    const Tensor error = send({message})[0] - exact;
    // The best three levels leave a ninth of uniform noise's energy, and a fifth of normal noise's.
    EXPECT_LT((sum(square(error)) / sum(square(exact))).item().real(), 0.25) << scale;
  }
}

INSTANTIATE_TEST_SUITE_P(Codecs, EachCodec, testing::Values("none", "fp16"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace tutti
