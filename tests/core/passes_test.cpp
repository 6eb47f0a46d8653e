// Random graphs, with their gradients, give the same results whichever passes run.

#include <gtest/gtest.h>

#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/backends/host_backend.h"
#include "core/compile/bind_kernels.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/linear_cross_entropy.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "tests/core/random_graphs.h"

namespace tutti {
namespace {

using random_graphs::expect_same;
using random_graphs::outcome;

constexpr int kGraphs = 200;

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

Tensors normal_arguments(const std::vector<Shape>& shapes) {
  const RandomKey key(3);
  Tensors tensors;
  for (const Shape& shape : shapes) tensors.push_back(normal({DType::float32, shape}));
  return tensors;
}

Program expect_the_plain_results(const Function& function, const Tensors& arguments) {
  const Graph graph = trace(function, types_of(arguments));
  Program program(graph, cpu_backend());
  expect_same(program.run(arguments),
              Program(graph, reference_backend(), {.simplify = false}).run(arguments));
  return program;
}

TEST(Passes, RunANormOrASoftmaxAsOneLoopOverBlocksOfRows) {
  const Function norm = [](const Tensors& x) {
    return Tensors{layer_norm(x[0] + x[1], x[2], x[2])};
  };
  const Function probabilities = [](const Tensors& x) {
    return Tensors{softmax((x[0] * x[2]) + x[1], -1)};
  };
  for (const int threads : {1, 3}) {
    set_thread_count(threads);
    for (const Shape& shape : {Shape{301, 200}, Shape{7, 90, 70}, Shape{2, 8000}, Shape{33}}) {
      const Tensors arguments = normal_arguments({shape, shape, {shape.back()}});
      EXPECT_EQ(expect_the_plain_results(norm, arguments).kernel_count(), 1);
      EXPECT_EQ(expect_the_plain_results(probabilities, arguments).kernel_count(), 1);
      expect_the_plain_results(weighted_gradient(norm), arguments);
    }
  }
}

TEST(Passes, KeepOnlyAnActivationsInputForBackward) {
  const Function function = [](const Tensors& x) {
    return grad(sum(square(matmul(gelu_tanh(matmul(x[0], x[1])), x[1]))), {x[1]});
  };
  const Program program = expect_the_plain_results(function, normal_arguments({{50, 8}, {8, 8}}));
  for (const Node& node : program.graph().nodes) {
    if (is<op::Fused>(node.op)) {
      EXPECT_EQ(node.types.size(), 1);
    }
  }
}

TEST(Passes, ComputeTheHalvesOfARotationInsideTheirConcatenation) {
  const Function function = [](const Tensors& x) { return Tensors{rotate_by_position(x[0])}; };
  const Program program = expect_the_plain_results(function, normal_arguments({{2, 5, 32}}));
  for (const Step& step : program.executable().steps)
    EXPECT_FALSE(is<op::Concat>(program.graph().nodes[step.node].op));
}

/// x [2, 400, 5] against 1,100 classes, whose weight is x[1] or its transpose, and whose bias is
/// x[2].
Tensor token_losses(const Tensors& x) {
  std::vector<int64_t> labels;
  for (int64_t i = 0; i < 800; ++i) labels.push_back(i % 3 == 0 ? -100 : i * 37 % 1100);
  const Tensor logits = x[1].size(0) == 5 ? matmul(x[0], x[1]) : linear(x[0], x[1], x[2]);
  return cross_entropy(logits, Tensor::from({2, 400}, labels));
}

int64_t output_layers_in(const Program& program) {
  return std::ranges::count_if(
      program.graph().nodes, [](const Node& node) { return is<op::LinearCrossEntropy>(node.op); });
}

TEST(Passes, FuseALargeOutputLayerWithItsLoss) {
  for (const int threads : {1, 3}) {
    set_thread_count(threads);
    for (const Shape& weight : {Shape{1100, 5}, Shape{5, 1100}}) {
      const Tensors arguments = normal_arguments({{2, 400, 5}, weight, {1100}});
      const auto layers = [&](const std::function<Tensor(const Tensor&)>& total, int64_t trained) {
        const Function function = [&](const Tensors& x) {
          const Tensor loss = total(token_losses(x));
          Tensors results = grad(loss, {x.begin(), x.begin() + trained});
          std::erase_if(results, std::not_fn(&Tensor::defined));
          results.push_back(loss);
          return results;
        };
        return output_layers_in(expect_the_plain_results(function, arguments));
      };
      for (const int64_t trained : {0, 1, 3})
        EXPECT_EQ(layers([](const Tensor& each) { return mean(each); }, trained), 1);
      // This gradient depends on the losses, so they come first.
      EXPECT_EQ(layers([](const Tensor& each) { return mean(square(each)); }, 3), 2);
    }
  }
}

TEST(Passes, KeepLogitsThatSomethingElseReads) {
  const Function function = [](const Tensors& x) {
    const Tensor logits = linear(x[0], x[1]);
    return grad(sum(cross_entropy(logits, iota(4))) + mean(logits), x);
  };
  EXPECT_EQ(
      output_layers_in(expect_the_plain_results(function, normal_arguments({{4, 5}, {1100, 5}}))),
      0);
}

TEST(Passes, FindALabelOutsideALargeVocabulary) {
  Compiled loss(
      [](const Tensors& x) { return Tensors{cross_entropy(linear(x[0], x[1]), iota(4) + 1097)}; });
  EXPECT_THROW(loss(normal_arguments({{4, 5}, {1100, 5}})), Error);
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

TEST(Passes, KeepOnlyTheOperandOfAnActivationThatBackwardReadsToo) {
  set_thread_count(1);
  constexpr int kLayers = 16;
  const Function function = [](const Tensors& in) {
    Tensor x = in[0];
    for (int layer = 0; layer < kLayers; ++layer) x = sin(matmul(x, in[1]));
    return grad(sum(x), {in[1]});
  };
  const RandomKey key(1);
  const Tensors arguments{uniform({DType::float32, {8192, 16}}),
                          uniform({DType::float32, {16, 16}}, -0.5, 0.5)};
  const Graph graph = trace(function, types_of(arguments));
  Program selective(graph, cpu_backend());
  Program unfused(graph, cpu_backend(), {.fuse = false});
  const size_t activation = arguments[0].type().bytes();
  EXPECT_LT(selective.arena_bytes(), (kLayers + 5) * activation);
  EXPECT_GT(unfused.arena_bytes(), ((2 * kLayers) - 2) * activation);
  expect_same(selective.run(arguments), unfused.run(arguments));
}

/// The CPU, with caches so small that a test's tensors exceed them.
class SmallCaches final : public HostBackend {
 public:
  std::string name() const override { return "cpu"; }
  std::optional<Chunking> chunking() const override { return Chunking{4096, 1}; }
  bool supports(const Call& call) const override { return cpu_backend().supports(call); }
  bool fuses(const Call& call) const override { return cpu_backend().fuses(call); }
  bool absorbs(const Call& call) const override { return cpu_backend().absorbs(call); }
  void choose_layouts(Call& call) const override { cpu_backend().choose_layouts(call); }
  Kernel bind(const Call& call) override { return cpu_backend().bind(call); }
};

TEST(Passes, ChainLayersOverChunksOfTheBatch) {
  const Function images = [](const Tensors& x) {
    Tensor y = x[0];
    for (int layer = 0; layer < 3; ++layer) {
      const Tensor z = conv(y, x[1], {}, {.padding = {1}});
      const auto [average, variance] = moments(z, {0, 2, 3});
      y = tanh(batch_norm(z, x[2], x[2], average, variance)) + y;
    }
    return grad(mean(square(average_pool(y, {.size = {2}}))), x);
  };
  const Function tokens = [](const Tensors& x) {
    Tensor y = x[0];
    for (int layer = 0; layer < 3; ++layer)
      y = layer_norm(y + gelu(matmul(y, x[1]) + x[2]), x[2], x[2]);
    return grad(mean(y * x[0]), x);
  };
  SmallCaches backend;
  const auto expect_chains = [&](const Function& function, const Tensors& arguments) {
    const Graph graph = trace(function, types_of(arguments));
    Program program(graph, backend);
    EXPECT_GE(std::ranges::count_if(program.graph().nodes,
                                    [](const Node& node) { return is<op::Chain>(node.op); }),
              2);
    expect_same(program.run(arguments),
                Program(graph, reference_backend(), {.simplify = false}).run(arguments));
  };
  for (const int64_t samples : {32, 37}) {
    set_thread_count(samples == 32 ? 1 : 2);
    expect_chains(images, normal_arguments({{samples, 4, 10, 12}, {4, 4, 3, 3}, {4}}));
    expect_chains(tokens, normal_arguments({{samples, 61, 6}, {6, 6}, {6}}));
  }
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
