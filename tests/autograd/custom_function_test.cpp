#include "autograd/custom_function.h"

#include <gmock/gmock.h>

#include <cmath>

#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "core/ops/ops.h"
#include "core/runtime/host_call.h"
#include "core/runtime/program.h"
#include "models/layers/layers.h"
#include "models/layers/spatial_transformer.h"
#include "tests/failure.h"

namespace tutti {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Tensors point() { return {Tensor::from<float>({3}, {0.25, -1.75, 2})}; }

Tensors slopes_of(const Function& function) {
  return Compiled([&](const Tensors& x) { return grad(sum(function(x)[0]), x); })(point());
}

Tensors raw_exp(const Tensors& x) {
  return host_call("Exp", x, types_of(x), [](const Tensors& operands, const Tensors& results) {
    std::ranges::transform(operands[0].elements<const float>(),
                           results[0].elements<float>().begin(),
                           [](float each) { return std::exp(each); });
  });
}

CustomFunction exp_with(const Backward& backward) { return {"my_exp", raw_exp, backward}; }

TEST(CustomFunction, UsesItsOwnBackwardAndNotItsForwards) {
  const CustomFunction straight_through{
      "round", [](const Tensors& x) { return Tensors{round(x[0]) * 7}; },
      [](const Tensors&, const Tensors&, const Tensors& dy) { return dy; }};
  EXPECT_THAT(straight_through(point())[0].values(), ElementsAre(0, -14, 14));
  EXPECT_THAT(slopes_of(straight_through)[0].values(), ElementsAre(1, 1, 1));
}

TEST(CustomFunction, OfARawKernelHasFirstAndSecondDerivatives) {
  const CustomFunction function = exp_with(
      [](const Tensors&, const Tensors& y, const Tensors& dy) { return Tensors{y[0] * dy[0]}; });
  const Function of_a_view = [&](const Tensors& x) { return function({flip(x[0], 0)}); };
  EXPECT_EQ(compare(Compiled(of_a_view)(point())[0], exp(flip(point()[0], 0)), 1e-6), std::nullopt);
  EXPECT_EQ(check_gradient(of_a_view, point()), std::nullopt);
  EXPECT_EQ(check_gradient(weighted_gradient(of_a_view), point()), std::nullopt);
}

TEST(CustomFunction, GetsZerosForAResultThatIsNotUsed) {
  const CustomFunction both{"both", [](const Tensors& x) { return Tensors{sin(x[0]), cos(x[0])}; },
                            [](const Tensors&, const Tensors& y, const Tensors& dy) {
                              return Tensors{(y[1] * dy[0]) - (y[0] * dy[1])};
                            }};
  EXPECT_EQ(compare(slopes_of(both)[0], cos(point()[0]), 1e-6), std::nullopt);
}

TEST(CustomFunction, WithAWrongBackwardIsCaught) {
  const auto giving = [](const Function& gradients) {
    return exp_with(
        [=](const Tensors&, const Tensors&, const Tensors& dy) { return gradients(dy); });
  };
  const auto refusal = [](const Function& function) {
    return failure_of<Error>([&] { slopes_of(function); });
  };
  EXPECT_THAT(check_gradient(giving(std::identity()), point()).value_or(""),
              HasSubstr("the gradient of argument 0"));
  EXPECT_THAT(
      refusal(giving([](const Tensors& dy) { return Tensors{sum(dy[0])}; })),
      testing::ContainsRegex(
          R"(my_exp.*: its backward gave float32\[\] for operand 0, which is float32\[3\])"));
  EXPECT_THAT(refusal(giving([](const Tensors&) { return Tensors(); })),
              HasSubstr("gave 0 gradients for 1 operands"));
  EXPECT_THAT(refusal(raw_exp), HasSubstr("Exp has no gradient"));
}

TEST(HostCall, PassesOnWhatItsKernelThrowsAndCanRunAgain) {
  Compiled function(raw_exp);
  EXPECT_THAT(failure_of<Error>([&] { function({iota(3)}); }), HasSubstr("are not float32"));
  EXPECT_THAT(function({zeros({DType::float32, {2}})})[0].values(), ElementsAre(1, 1));
}

/// The gradient penalty of a small critic.
class Penalty final : public Module {
  Linear& first_ = add<Linear>("first", 3, 4);
  Linear& second_ = add<Linear>("second", 4, 1);

  Tensor forward(const Tensor& x) override {
    const Tensor slopes = grad(sum(second_(tanh(first_(x)))), {x})[0];
    return square(sqrt(sum(square(slopes), {1})) - 1);
  }
};

TEST(GradientCheck, HoldsAGradientPenaltyToFiniteDifferences) {
  Penalty penalty;
  EXPECT_EQ(check_gradient(penalty, {normal({DType::float32, {2, 3}})}), std::nullopt);
}

TEST(GradientCheck, NamesTheParameterWhoseGradientIsWrong) {
  class Leaky final : public Module {
    Variable gain_ = parameter("gain", {3}, init::constant(2));
    Tensor forward(const Tensor& x) override { return x * gain_ * stop_gradient(gain_); }
  } module;
  EXPECT_THAT(check_gradient(module, point()).value_or(""), HasSubstr("the gradient of 'gain'"));
  EXPECT_THAT(module.parameters()[0].data().values(), ElementsAre(2, 2, 2));
}

TEST(SpatialTransformer, StartsAsTheIdentityAndLearnsItsMap) {
  SpatialTransformer layer(std::make_unique<Flatten>(), 12);
  const Tensor images = normal({DType::float32, {2, 1, 3, 4}});
  EXPECT_EQ(compare(layer(images), images, 1e-5), std::nullopt);
  // The identity samples exactly at the kinks.
  for (const Variable& weight : layer.parameters()) weight += normal(weight.type(), 0, 0.05);
  EXPECT_EQ(check_gradient(layer, {images}), std::nullopt);
}

}  // namespace
}  // namespace tutti
