#include "autograd/grad.h"

#include <gmock/gmock.h>

#include "autograd/gradient_check.h"
#include "autograd/module.h"
#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

using testing::ElementsAre;

std::vector<double> gradient_at(const std::vector<float>& point,
                                Tensor (*function)(const Tensor&)) {
  Compiled gradient([&](const Tensors& x) { return grad(sum(function(x[0])), x); });
  return gradient({Tensor::from({std::ssize(point)}, point)})[0].values();
}

TEST(Grad, TakesPyTorchsSideAtKinks) {
  EXPECT_THAT(gradient_at({-1, 0, 1}, relu), ElementsAre(0, 0, 1));
  EXPECT_THAT(gradient_at({-1, 0, 1}, abs), ElementsAre(-1, 0, 1));
  EXPECT_THAT(gradient_at({3, 1, 3}, max), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(gradient_at({-1, 0, 1}, [](const Tensor& x) { return maximum(x, 0); }),
              ElementsAre(0, 0.5, 1));
  EXPECT_THAT(
      gradient_at({2, 2}, [](const Tensor& x) { return max_pool(reshape(x, {1, 1, 2}), {{2}}); }),
      ElementsAre(1, 0));
}

TEST(Grad, StopsWhereItIsTold) {
  EXPECT_THAT(gradient_at({3}, [](const Tensor& x) { return x * stop_gradient(x); }),
              ElementsAre(3));
}

TEST(Grad, IsUndefinedForWhatTheResultIgnores) {
  Trace trace;
  const Tensor used = trace.input({DType::float32, {}});
  const Tensor ignored = trace.input({DType::float32, {}});
  const Tensors gradients = grad(where(ignored > 0, used, 0), {used, ignored});
  EXPECT_TRUE(gradients[0].defined());
  EXPECT_FALSE(gradients[1].defined());
}

TEST(Grad, NeedsATraceAndAScalar) {
  const Tensor data = Tensor::scalar(1, DType::float32);
  EXPECT_THROW(grad(data, {data}), Error);
  Trace trace;
  const Tensor x = trace.input({DType::float32, {2}});
  EXPECT_THROW(grad(x, {x}), Error);
}

TEST(GradientCheck, CatchesAWrongGradient) {
  const Tensors point{Tensor::from<double>({2}, {1, 2})};
  EXPECT_FALSE(check_gradient([](const Tensors& x) { return Tensors{x[0] * x[0]}; }, point));
  EXPECT_TRUE(
      check_gradient([](const Tensors& x) { return Tensors{x[0] * stop_gradient(x[0])}; }, point));
}

class Scale : public Module {
  Variable gain_ = parameter("gain", {3}, [](const TensorType& type) { return uniform(type); });
  Tensor forward(const Tensor& x) override { return x * gain_; }
};

class Pair : public Module {
  Scale& first_ = add<Scale>("first");
  Scale& second_ = add<Scale>("second");
  Tensor forward(const Tensor& x) override { return second_(first_(x)); }
};

class Outer : public Module {
  Pair& pair_ = add<Pair>("pair");
  Tensor forward(const Tensor& x) override { return pair_(x); }
};

TEST(Module, NamesItsStateAndItsErrorsByPath) {
  Outer model;
  EXPECT_EQ(model.parameters()[0].name(), "pair.first.gain");
  EXPECT_EQ(model.parameters()[1].name(), "pair.second.gain");
  EXPECT_THAT([&] { model(ones({DType::float32, {2}})); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("multiply in 'pair.first'")));
}

TEST(Module, InitialValuesDependOnNameAndSeed) {
  const auto initial = [](int64_t seed, int parameter) {
    Pair model;
    model.initialize(seed);
    return model.parameters()[parameter].data().values();
  };
  EXPECT_EQ(initial(1, 0), initial(1, 0));
  EXPECT_NE(initial(1, 0), initial(1, 1));
  EXPECT_NE(initial(1, 0), initial(2, 0));
}

}  // namespace
}  // namespace tutti
