#include "core/runtime/program.h"
#include "autograd/grad.h"
#include "core/graph/context.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "core/backends/cpu/simd/threads.h"
#include "core/base/error.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

using testing::ElementsAre;

const TensorType kVector{DType::float32, {1024}};

Program compile(const Function& function, const TensorTypes& arguments) {
  return {trace(function, arguments), cpu_backend()};
}

Variable variable_of(const std::vector<float>& values) {
  Variable variable("v", {DType::float32, {std::ssize(values)}});
  variable.assign(Tensor::from({std::ssize(values)}, values));
  return variable;
}

TEST(Program, UpdatesSeeOnlyOldValues) {
  const Variable a = variable_of({1, 2});
  const Variable b = variable_of({3, 4});
  Program swap = compile(
      [&](const Tensors&) {
        const Tensor old = a;
        a.assign(b);
        b.assign(flip(old, 0));
        return Tensors{old};
      },
      {});
  EXPECT_THAT(a.data().values(), ElementsAre(1, 2));
  EXPECT_THAT(swap.run()[0].values(), ElementsAre(1, 2));
  EXPECT_THAT(a.data().values(), ElementsAre(3, 4));
  EXPECT_THAT(b.data().values(), ElementsAre(2, 1));
}

TEST(Program, AMomentumUpdateIsOneKernelWithoutBuffers) {
  const TensorType large{DType::float32, {1 << 20}};
  const Variable weight("weight", large);
  const Variable velocity("velocity", large);
  Program update = compile(
      [&](const Tensors& x) {
        velocity.assign((velocity * 0.5) + x[0]);
        weight.assign(weight - velocity);
        return Tensors{};
      },
      {large});
  EXPECT_EQ(update.kernel_count(), 1);
  EXPECT_LT(update.arena_bytes(), large.bytes() / 8);
  update.run({ones(large)});
  update.run({ones(large)});
  EXPECT_EQ(max(abs(weight + 2.5)).item().real(), 0);
}

TEST(Program, AChainOfLayersNeedsTwoBuffers) {
  set_thread_count(1);  // Each thread has some scratch memory too.
  const TensorType square{DType::float32, {1024, 1024}};
  const Program chain = compile(
      [](const Tensors& x) {
        Tensor y = x[0];
        for (int layer = 0; layer < 10; ++layer) y = relu(matmul(y, x[1]));
        return Tensors{y};
      },
      {square, square});
  EXPECT_LT(chain.arena_bytes(), 5 * square.bytes() / 2);
}

TEST(Program, TheGatesOfACellAreOneLoop) {
  const Program cell = compile(
      [](const Tensors& x) {
        const Tensors gates{sigmoid(slice(x[0], 1, 0, 8)), tanh(slice(x[0], 1, 8, 16))};
        return Tensors{gates[0], gates[1], gates[0] * gates[1]};
      },
      {{DType::float32, {4, 16}}});
  EXPECT_EQ(cell.kernel_count(), 1);
}

TEST(Program, DropoutKeepsAByteAnElementForBackward) {
  const Program step = compile(
      [](const Tensors& x) {
        const TrainingMode training(true);
        const RandomKey key(1);
        return grad(sum(square(matmul(dropout(x[0], 0.5), x[0]))), x);
      },
      {{DType::float32, {16, 16}}});
  const Graph& graph = step.graph();
  int readers_of_bits = 0;
  int masks = 0;
  for (const Node& node : graph.nodes) {
    if (is_view(node.op)) continue;
    for (const Value input : node.inputs)
      readers_of_bits += graph.type(input).dtype == DType::uint32 ? 1 : 0;
    masks += static_cast<int>(std::ranges::count(node.types, DType::boolean, &TensorType::dtype));
  }
  EXPECT_EQ(readers_of_bits, 1);
  EXPECT_EQ(masks, 1);
}

TEST(Program, ConvolutionsHandTheirLayoutOn) {
  const Program network = compile(
      [](const Tensors& x) {
        Tensor y = x[0];
        for (int layer = 0; layer < 3; ++layer) y = relu(conv(y, x[1], {}, {.padding = {1}}));
        return Tensors{sum(y)};
      },
      {{DType::float32, {2, 8, 6, 6}}, {DType::float32, {8, 8, 3, 3}}});
  // One copy to channels-last, then a convolution and a loop for each layer.
  EXPECT_EQ(network.kernel_count(), 7);
}

TEST(Program, PartsAreComputedInsideTheirConcatenation) {
  const Program joined = compile(
      [](const Tensors& x) { return Tensors{concat({exp(x[0]), -x[1]})}; }, {kVector, kVector});
  EXPECT_EQ(joined.kernel_count(), 2);
}

TEST(Program, RefusesArgumentsOfOtherTypes) {
  Program negate = compile([](const Tensors& x) { return Tensors{-x[0]}; }, {kVector});
  EXPECT_THROW(negate.run({iota(1024)}), Error);
  EXPECT_THROW(negate.run({}), Error);
}

TEST(Compiled, TracesOnceForEachShape) {
  int traces = 0;
  Compiled total([&](const Tensors& x) {
    ++traces;
    return Tensors{sum(x[0])};
  });
  for (const int count : {3, 5, 3, 5})
    EXPECT_EQ(total({iota(count)})[0].item().integer(), count * (count - 1) / 2);
  EXPECT_EQ(traces, 2);
}

/// Doubles its operand, but only when it is awaited, as a slow network would. It logs its calls.
class LateDouble : public Routine {
 public:
  LateDouble(std::string name, std::vector<std::string>& log)
      : name_(std::move(name)), log_(&log) {}

  std::string name() const override { return name_; }
  TensorTypes result_types(const TensorTypes& operands) const override { return operands; }
  bool is_asynchronous() const override { return true; }
  Kernel bind(const Call& call, Backend& /*backend*/) const override {
    return {[this, count = static_cast<size_t>(call.inputs[0].type.count())](const Launch& launch) {
      log_->push_back("start " + name_);
      input_ = {launch.input<float>(0), count};
      output_ = launch.output<float>(0);
    }};
  }
  void poll() const override { log_->emplace_back("poll"); }
  void await(Stream& /*stream*/) const override {
    log_->push_back("await " + name_);
    std::ranges::transform(input_, output_, [](float x) { return 2 * x; });
  }

 private:
  std::string name_;
  std::vector<std::string>* log_;
  mutable std::span<const float> input_;
  mutable float* output_ = nullptr;
};

class CallOuts : public testing::Test {
 protected:
  Tensor doubled(const std::string& name, const Tensor& x) {
    const auto routine = std::make_shared<LateDouble>(name, log);
    return perform(op::Await{routine}, perform(op::CallOut{routine}, {x}))[0];
  }

  /// Four kernels that leave a tensor as it is.
  static Tensor busy(Tensor x) {
    for (int i = 0; i < 4; ++i) x = take(x, 0, flip(iota(x.count()), 0));
    return x;
  }

  int polls_between(const std::string& first, const std::string& second) const {
    return static_cast<int>(
        std::count(std::ranges::find(log, first), std::ranges::find(log, second), "poll"));
  }

  std::vector<std::string> log;
};

TEST_F(CallOuts, StartEarlyEndLateAndKeepTheirOperands) {
  Program program = compile(
      [&](const Tensors& x) {
        const Tensor early = x[0] + 1;
        const Tensor late = busy(early * 3);
        const Tensor first = doubled("a", early);
        return Tensors{first + doubled("b", late)};
      },
      {kVector});
  EXPECT_EQ(max(abs(program.run({ones(kVector)})[0] - 16)).item().real(), 0);
  EXPECT_GE(polls_between("start a", "start b"), 4);
  std::erase(log, "poll");
  EXPECT_THAT(log, ElementsAre("start a", "start b", "await a", "await b"));
}

TEST_F(CallOuts, BothLegsOfARelayOverlapComputation) {
  Program program = compile(
      [&](const Tensors& x) {
        const Tensor late = busy(busy(x[0]));
        const Tensor relayed = doubled("second leg", doubled("first leg", x[0]));
        return Tensors{relayed + doubled("next", late)};
      },
      {kVector});
  EXPECT_EQ(max(abs(program.run({ones(kVector)})[0] - 6)).item().real(), 0);
  EXPECT_GE(polls_between("start first leg", "start second leg"), 4);
  EXPECT_GE(polls_between("start second leg", "start next"), 4);
}

}  // namespace
}  // namespace tutti
