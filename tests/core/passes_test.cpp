// Random graphs, with their gradients, give the same results whichever passes run.

#include <gtest/gtest.h>

#include <random>

#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

constexpr int kGraphs = 150;
const TensorType kImage{DType::float32, {2, 4, 6, 4}};

/// Grows a graph of smooth, bounded ops on tensors of one shape, so that any two can be combined.
class RandomGraph {
 public:
  RandomGraph(unsigned seed, Tensors sources) : random_(seed), pool_(std::move(sources)) {
    for (int size = 3 + pick(20); size > 0; --size) pool_.push_back(grow());
  }

  /// Mostly one of the latest, so that graphs are deep and values die.
  Tensor any() {
    const auto count = static_cast<int>(pool_.size());
    return pool_[count - 1 - pick(pick(3) == 0 ? count : 2)];
  }

 private:
  int pick(int count) { return static_cast<int>(random_() % count); }

  Axes some_axes() {
    Axes axes = all_axes(4);
    std::erase_if(axes, [mask = 1 + pick(15)](int axis) { return (mask >> axis) % 2 == 0; });
    return axes;
  }

  Tensor grow() {
    const Tensor a = any();
    const Tensor b = any();
    const int axis = pick(4);
    switch (pick(16)) {
      case 0: return tanh(a);
      case 1: return (a + b) * 0.5;
      case 2: return tanh(a * b);
      case 3: return (a * 1) - 0;
      case 4: return where(iota(4) < 2, a, b);
      case 5: return a - mean(b, some_axes(), KeepAxes::yes);
      case 6: return broadcast_to(moments(a, some_axes(), KeepAxes::yes).variance, kImage.shape);
      case 7: return softmax(a, axis);
      case 8: return transpose(a, 1, 3);
      case 9: return reshape(move_axis(a, axis, 0), kImage.shape);
      case 10: return flip(a, axis);
      case 11: return concat({slice(a, axis, 0, 1), -slice(b, axis, 1, 9)}, axis);
      case 12: return pad(slice(a, axis, 1, 9), axis, 1, 0, 0.5);
      case 13: return matmul(a, slice(b, 2, 1, 5)) * 0.25;
      case 14:
        return conv(a, slice(reshape(b, {4, 4, 3, 4}), 3, 0, 3), {}, {.padding = {1}}) * 0.125;
      default: return average_pool(a, {{3}, {1}, {1}});
    }
  }

  std::mt19937 random_;
  Tensors pool_;
};

/// The outputs, then the variables, after two runs.
Tensors outcome(unsigned seed, Backend& backend, const CompileOptions& options) {
  const RandomKey key(seed);
  const Tensors arguments{uniform(kImage, -1, 1), uniform(kImage, -1, 1)};
  const Variables variables{{"a", kImage}, {"b", kImage}};
  for (const Variable& variable : variables) variable.assign(uniform(kImage, -1, 1));

  const Function function = [&](const Tensors& x) {
    Tensors results;
    const Tensors gradients = weighted_gradient([&](const Tensors& sources) {
      RandomGraph graph(seed, {sources[0], variables[0], variables[1], sources[1]});
      results = {graph.any(), graph.any()};
      for (const Variable& variable : variables) variable.assign(graph.any());
      return results;
    })(x);
    results.insert(results.end(), gradients.begin(), gradients.end());
    return results;
  };
  Program program(trace(function, types_of(arguments)), backend, options);
  program.run(arguments);
  Tensors results = program.run(arguments);
  results.insert(results.end(), variables.begin(), variables.end());
  return results;
}

void expect_same(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(compare(actual[i], expected[i], 1e-4).value_or(""), "") << "result " << i;
  }
}

TEST(Passes, LeaveTheResultsOfRandomGraphsAlone) {
  set_thread_count(1);
  const std::array switches{&CompileOptions::simplify, &CompileOptions::inherit_layouts,
                            &CompileOptions::fuse, &CompileOptions::overlap,
                            &CompileOptions::reuse_memory};
  for (unsigned seed = 0; seed < kGraphs && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Tensors plain =
        outcome(seed, reference_backend(), {false, false, false, false, false, false});
    expect_same(outcome(seed, cpu_backend(), {}), plain);
    CompileOptions all_but_one;
    all_but_one.*switches[seed % switches.size()] = false;
    expect_same(outcome(seed, cpu_backend(), all_but_one), plain);
    expect_same(outcome(seed, cpu_backend(), {.recompute_segments = static_cast<int>(seed % 5)}),
                plain);
  }
}

TEST(Passes, JoinTheGradientsOfASplitTensorWithoutPadding) {
  const Function function = [](const Tensors& x) {
    const auto part = [&](int i) { return slice(x[0], 1, 2 * i, (2 * i) + 2); };
    return grad(sum((part(1) * 2) + (part(2) * 3) + part(0)), x);
  };
  const Tensors arguments{ones({DType::float32, {1, 6}}).clone()};
  Program program(trace(function, types_of(arguments)), cpu_backend());
  EXPECT_EQ(program.run(arguments)[0].values(), (std::vector<double>{1, 1, 2, 2, 3, 3}));
  for (const Node& node : program.graph().nodes) EXPECT_FALSE(is<op::Pad>(node.op));
}

TEST(Passes, CompileARecurrenceOnceForAnyLength) {
  const auto kernels = [](int64_t length) {
    const auto gradients = [](const Tensors& in) {
      return grad(sum(recur(Cell::lstm, in[0], {in[1], in[2]}, {}).states), in);
    };
    const TensorType weight{DType::float32, {32, 8}};
    return Compiled(gradients)
        .program({{DType::float32, {length, 2, 8}}, weight, weight})
        .kernel_count();
  };
  EXPECT_EQ(kernels(1000), kernels(10));
}

TEST(Passes, RecomputeADeepChainInAFractionOfItsMemory) {
  set_thread_count(1);
  const Function function = [](const Tensors& in) {
    Tensor x = in[0];
    for (int layer = 0; layer < 64; ++layer) x = tanh(matmul(x, in[1]));
    return grad(sum(x), {in[1]});
  };
  const RandomKey key(1);
  const Tensors arguments{uniform({DType::float32, {8192, 8}}),
                          uniform({DType::float32, {8, 8}}, -0.7, 0.7)};
  const Graph graph = trace(function, types_of(arguments));
  Program keeping(graph, cpu_backend());
  Program recomputing(graph, cpu_backend(), {.recompute_segments = CompileOptions::kLeanest});
  EXPECT_LT(recomputing.arena_bytes(), keeping.arena_bytes() / 3);
  EXPECT_EQ(recomputing.run(arguments)[0].values(), keeping.run(arguments)[0].values());
}

TEST(Passes, CutALongChainIntoLoopsThatFit) {
  Tensors arguments;
  for (int i = 0; i < 100; ++i) arguments.push_back(full({DType::float32, {40}}, i).clone());
  Compiled total([](const Tensors& x) {
    Tensor sum = x[0];
    for (int i = 1; i < 1000; ++i) sum = sum + x[i % 100];
    return Tensors{sum};
  });
  EXPECT_EQ(total(arguments)[0].values(), std::vector<double>(40, 49500));
}

}  // namespace
}  // namespace tutti
