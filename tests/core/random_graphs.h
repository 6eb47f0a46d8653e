#pragma once

// Random graphs with their gradients, on which back ends and passes are compared.

#include <gtest/gtest.h>

#include <random>

#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti::random_graphs {

inline const TensorType kImage{DType::float32, {2, 4, 6, 4}};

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
    switch (pick(20)) {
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
      case 15: return layer_norm(a, select(select(select(b, 0, 0), 0, 0), 0, 0), {}, 0.5);
      case 16: return take(a, 2, Tensor::from<int64_t>({6}, {5, 0, 0, -2, 3, 1}));
      case 17: return dropout(a, 0.25) * 0.75;
      case 18: return a + (matmul(b, slice(a, 2, 0, 4)) * 0.25);
      default: return average_pool(a, {{3}, {1}, {1}});
    }
  }

  std::mt19937 random_;
  Tensors pool_;
};

/// The outputs, then the variables, after two runs.
inline Tensors outcome(unsigned seed, Backend& backend, const CompileOptions& options) {
  const RandomKey key(seed);
  const Tensors arguments{uniform(kImage, -1, 1), uniform(kImage, -1, 1)};
  const Variables variables{{"a", kImage}, {"b", kImage}};
  for (const Variable& variable : variables) variable.assign(uniform(kImage, -1, 1));

  const Function function = [&](const Tensors& x) {
    const TrainingMode training;
    const RandomKey inner(seed);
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
  for (const Variable& variable : variables) variable.move_to(backend);
  Program program(trace(function, types_of(arguments)), backend, options);
  program.run(arguments);
  Tensors results = program.run(arguments);
  results.insert(results.end(), variables.begin(), variables.end());
  return results;
}

inline void expect_same(const Tensors& actual, const Tensors& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(compare(actual[i], expected[i], 1e-4).value_or(""), "") << "result " << i;
  }
}

}  // namespace tutti::random_graphs
