#include "core/graph/tensor.h"

#include <gmock/gmock.h>

#include <cmath>

#include "core/base/error.h"
#include "core/base/philox.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Tensor matrix() { return Tensor::from<float>({2, 3}, {0, 1, 2, 3, 4, 5}); }

auto fails_with(const std::string& text) { return ThrowsMessage<Error>(HasSubstr(text)); }

TEST(Tensor, ViewsShareMemoryAndLeaveTheirSourceAlone) {
  const Tensor x = matrix();
  const Tensor view = flip(slice(transpose(x), 0, 1, 3), 1);
  EXPECT_EQ(view.memory(), x.memory());
  EXPECT_THAT(view.values(), ElementsAre(4, 1, 5, 2));
  EXPECT_THAT(x.values(), ElementsAre(0, 1, 2, 3, 4, 5));
  x.elements<float>()[4] = 9;
  EXPECT_THAT(view.values(), ElementsAre(9, 1, 5, 2));
}

TEST(Tensor, ReshapeCopiesOnlyWhenStridesCannotExpressIt) {
  const Tensor x = matrix();
  EXPECT_EQ(reshape(transpose(x), {3, 1, 2}).memory(), x.memory());
  EXPECT_NE(flatten(transpose(x)).memory(), x.memory());
  EXPECT_THAT(flatten(transpose(x)).values(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Tensor, IntegersKeepAllTheirBits) {
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
  EXPECT_EQ((Tensor::scalar(kOdd, DType::int64) + 2).item().integer(), kOdd + 2);
  EXPECT_EQ((Tensor::scalar(UINT64_MAX, DType::uint64) / 2).item().natural(), UINT64_MAX / 2);
  EXPECT_EQ((Tensor::scalar(INT64_MIN, DType::int64) / -1).item().integer(), INT64_MIN);
  EXPECT_EQ((Tensor::scalar(7, DType::int32) / 0).item().integer(), 0);
}

TEST(Tensor, MisuseNamesTheOpTheRuleAndTheShapes) {
  const Tensor x = matrix();
  const ModulePath path("head");
  EXPECT_THAT([&] { matmul(x, x); },
              fails_with("matmul in 'head': inner sizes differ: [2, 3] x [2, 3]"));
  EXPECT_THAT([&] { x + transpose(x); },
              fails_with("add in 'head': shapes do not broadcast: [2, 3], [3, 2]"));
  EXPECT_THAT([&] { x* iota(3); }, fails_with("types differ"));
  EXPECT_THAT([&] { iota(3) * 0.5; }, fails_with("int64 cannot hold 0.5"));
  EXPECT_THAT([&] { reshape(x, {4, -1}); }, fails_with("[2, 3] cannot become [4, -1]"));
  EXPECT_THAT([&] { sum(x, {2}); }, fails_with("[2, 3] has no axis 2"));
  EXPECT_THAT([&] { sum(x, {1, -1}); }, fails_with("an axis is named twice"));
  EXPECT_THAT([&] { take(x, 1, iota(4)); }, fails_with("index 3 is outside an axis of size 3"));
  EXPECT_THAT([&] { conv(reshape(x, {1, 2, 3}), ones({DType::float32, {1, 2, 4}})); },
              fails_with("a [4] window does not fit"));
  EXPECT_THAT([&] { broadcast_to(x, {1 << 30, 1 << 30, 2, 3}); },
              fails_with("no tensor can have the shape"));
  EXPECT_THAT([&] { x.elements<double>(); }, fails_with("are not float64"));
}

TEST(Tensor, ATracedValueHasNoDataAndStaysInItsTrace) {
  Tensor escaped;
  trace([&](const Tensors& x) { return Tensors{escaped = x[0]}; }, {matrix().type()});
  EXPECT_THAT([&] { escaped.values(); }, fails_with("has no data to read"));
  EXPECT_THAT([&] { trace([&](const Tensors&) { return Tensors{-escaped}; }, {}); },
              fails_with("outside its own trace"));
}

TEST(Random, PhiloxMatchesItsAuthorsKnownAnswers) {
  EXPECT_THAT(philox({0, 0, 0, 0}, 0), ElementsAre(0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8));
  EXPECT_THAT(philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
              ElementsAre(0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1));
}

Tensor draw(int step, int first_sample, int samples) {
  const auto number = [](int value) { return Tensor::scalar(value, DType::int64); };
  const RandomKey key(number(1), number(step), number(first_sample), samples);
  return uniform({DType::float32, {samples, 7}});
}

TEST(Random, ASliceOfTheBatchDrawsWhatTheWholeBatchWould) {
  EXPECT_EQ(concat({draw(4, 0, 3), draw(4, 3, 2)}).values(), draw(4, 0, 5).values());
  EXPECT_NE(draw(5, 0, 5).values(), draw(4, 0, 5).values());
}

TEST(Random, DistributionsHaveTheirMoments) {
  const RandomKey key(3);
  const TensorType many{DType::float32, {200000}};
  const Moments flat = moments(uniform(many, 1, 4), {0});
  EXPECT_NEAR(flat.mean.item().real(), 2.5, 0.01);
  EXPECT_NEAR(flat.variance.item().real(), 0.75, 0.01);
  const Tensor bell = normal(many, -1, 2);
  EXPECT_NEAR(mean(bell).item().real(), -1, 0.02);
  EXPECT_NEAR(mean(cast(abs(bell + 1) < 2, DType::float32)).item().real(), std::erf(M_SQRT1_2),
              0.005);
}

}  // namespace
}  // namespace tutti
