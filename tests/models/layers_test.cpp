#include "models/layers/layers.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "tests/failure.h"

namespace tutti {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;

testing::Matcher<std::vector<double>> are_near(const std::vector<double>& expected) {
  return testing::Pointwise(DoubleNear(1e-5), expected);
}

/// 0, 1, 2 and so on, in row-major order.
Tensor counting(const Shape& shape) {
  return reshape(cast(iota(element_count(shape)), DType::float32), shape);
}

TEST(Conv, GroupsSeeOnlyTheirOwnChannels) {
  Conv layer(4, 2, {1, 1}, {.groups = 2}, Bias::no);
  layer.initialize(0);
  layer.parameters()[0].assign(Tensor::from<float>({2, 2, 1, 1}, {1, 10, 100, 1000}));
  EXPECT_THAT(layer(counting({1, 4, 1, 1})).values(), ElementsAre(10, 3200));
}

TEST(Conv, DilationStrideAndPaddingPlaceTheWindow) {
  Conv layer(1, 1, {1, 2}, {.stride = {1, 2}, .padding = {0, 1}, .dilation = {1, 3}});
  layer.initialize(0);
  layer.parameters()[0].assign(Tensor::from<float>({1, 1, 1, 2}, {100, 1}));
  layer.parameters()[1].assign(Tensor::from<float>({1}, {0.5}));
  // The taps fall on (padding, 2), (1, 4) and (3, padding).
  EXPECT_THAT(layer(counting({1, 1, 1, 6})).values(), ElementsAre(2.5, 104.5, 300.5));
}

TEST(Conv, GroupsMustDivideTheChannels) {
  EXPECT_THAT(failure_of<Error>([] { const Conv layer(4, 6, {3}, {.groups = 4}); }),
              HasSubstr("4 groups do not divide both 4 and 6 channels"));
}

TEST(BatchNorm, TrainingUsesTheBatchAndInferenceTheRunningStatistics) {
  BatchNorm layer(1, /*momentum=*/0.1, /*epsilon=*/0);
  const Tensor x = Tensor::from<float>({2, 1}, {1, 5});
  {
    const TrainingMode training;
    EXPECT_THAT(layer(x).values(), are_near({-1, 1}));
  }
  // The running variance follows the unbiased one, which is 8.
  const double deviation = std::sqrt(0.9 + 0.8);
  EXPECT_THAT(layer(x).values(), are_near({0.7 / deviation, 4.7 / deviation}));
  EXPECT_THAT(layer.buffers()[0].data().values(), are_near({0.3}));
  EXPECT_THAT(layer.buffers()[1].data().values(), are_near({1.7}));
}

TEST(BatchNorm, OneValueLeavesTheRunningStatisticsAlone) {
  BatchNorm layer(1);
  const TrainingMode training;
  layer(Tensor::from<float>({1, 1}, {7}));
  EXPECT_THAT(layer.buffers()[0].data().values(), ElementsAre(0));
  EXPECT_THAT(layer.buffers()[1].data().values(), ElementsAre(1));
}

TEST(BatchNorm, FrozenKeepsToItsRunningStatisticsInTraining) {
  BatchNorm layer(1, /*momentum=*/0.1, /*epsilon=*/0);
  for (const Variable& parameter : layer.parameters()) parameter.set_frozen(true);
  const TrainingMode training;
  EXPECT_THAT(layer(Tensor::from<float>({2, 1}, {1, 5})).values(), are_near({1, 5}));
  EXPECT_THAT(layer.buffers()[0].data().values(), ElementsAre(0));
}

TEST(Dropout, DropsAtItsRateAndScalesTheRestOnlyInTraining) {
  Dropout layer(0.2);
  const Tensor x = ones({DType::float32, {100, 200}});
  EXPECT_EQ(layer(x).values(), x.values());

  const TrainingMode training;
  const RandomKey key(1);
  const std::vector<double> y = layer(x).values();
  EXPECT_EQ(std::ranges::count(y, 0) + std::ranges::count(y, 1.25), 20000);
  EXPECT_NEAR(std::ranges::count(y, 0), 4000, 230);  // Four standard deviations.
}

TEST(Pooling, TakesTheMaximumOrTheMeanOfEachWindow) {
  const Tensor x = counting({1, 1, 2, 4});
  EXPECT_THAT(MaxPool({.size = {2}})(x).values(), ElementsAre(5, 7));
  EXPECT_THAT(AveragePool({.size = {2}})(x).values(), ElementsAre(2.5, 4.5));
  EXPECT_THAT(GlobalAveragePool()(x).values(), ElementsAre(3.5));
}

TEST(Activation, EachNameIsPyTorchsFunction) {
  const std::map<std::string, std::vector<double>> expected{{"relu", {0, 7}},
                                                            {"relu6", {0, 6}},
                                                            {"leaky_relu", {-0.01, 7}},
                                                            {"elu", {-0.632121, 7}},
                                                            {"selu", {-1.111331, 7.354907}},
                                                            {"mish", {-0.303401, 6.999988}},
                                                            {"hard_sigmoid", {0.333333, 1}},
                                                            {"hard_swish", {-0.333333, 7}},
                                                            {"softsign", {-0.5, 0.875}},
                                                            {"gelu", {-0.158655, 7}},
                                                            {"gelu_tanh", {-0.158808, 7}},
                                                            {"silu", {-0.268941, 6.993623}},
                                                            {"sigmoid", {0.268941, 0.999089}},
                                                            {"softplus", {0.313262, 7.000911}},
                                                            {"tanh", {-0.761594, 0.999998}}};
  const Tensor x = Tensor::from<float>({2}, {-1, 7});
  for (const std::string& name : Activation::names())
    EXPECT_THAT(Activation(name)(x).values(), are_near(expected.at(name))) << name;
}

void expect_uniform_within(Module& layer, double bound) {
  layer.initialize(0);
  for (const Variable& parameter : layer.parameters()) {
    const std::vector<double> values = parameter.data().values();
    const auto [least, most] = std::ranges::minmax(values);
    EXPECT_NEAR(least, -0.99 * bound, 0.01001 * bound) << parameter.name();
    EXPECT_NEAR(most, 0.99 * bound, 0.01001 * bound) << parameter.name();
    const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
    EXPECT_NEAR(squares / static_cast<double>(values.size()) / (bound * bound), 1.0 / 3, 0.04);
  }
}

TEST(InitialWeights, AreUniformWithinOneOverTheRootOfTheFanIn) {
  Linear dense(25, 1000);
  expect_uniform_within(dense, 1.0 / 5);
  Conv grouped(8, 1000, {3, 3}, {.groups = 2});
  expect_uniform_within(grouped, 1.0 / 6);
}

TEST(InitialWeights, DifferBetweenLayersAndSeeds) {
  Sequential network;
  network.append<Linear>(4, 4, Bias::no);
  network.append<Linear>(4, 4, Bias::no);
  const auto weights = [&](int64_t seed, size_t layer) {
    network.initialize(seed);
    return network.parameters()[layer].data().values();
  };
  EXPECT_EQ(weights(0, 0), weights(0, 0));
  EXPECT_NE(weights(0, 0), weights(0, 1));
  EXPECT_NE(weights(0, 0), weights(1, 0));
}

}  // namespace
}  // namespace tutti
