// The CPU's tiled attention at sizes of several tiles, against the definition in float64.

#include <gtest/gtest.h>

#include <cmath>

#include "autograd/gradient_check.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/attention.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

/// The result, and then the gradients.
Function both_ways(const Function& function) {
  return [function](const Tensors& x) {
    Tensors results = weighted_gradient(function)(x);
    results.insert(results.begin(), function(x)[0]);
    return results;
  };
}

Tensors normal_tensors(const std::vector<Shape>& shapes) {
  const RandomKey key(7);
  Tensors tensors;
  for (const Shape& shape : shapes) tensors.push_back(normal({DType::float32, shape}));
  return tensors;
}

void expect_the_definitions_results(const Function& function, const Tensors& arguments) {
  Tensors exact;
  for (const Tensor& x : arguments)
    exact.push_back(is_floating(x.dtype()) ? cast(x, DType::float64) : x);
  const Tensors expected = Compiled(both_ways(function), reference_backend())(exact);
  for (const int threads : {1, 3}) {
    set_thread_count(threads);
    Compiled tiled(both_ways(function), cpu_backend());
    Tensors first;
    for (const Tensor& result : tiled(arguments)) first.push_back(result.clone());
    const Tensors second = tiled(arguments);
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_EQ(compare(first[i], expected[i], 2e-5).value_or(""), "") << "result " << i;
      EXPECT_EQ(first[i].values(), second[i].values());
    }
  }
}

Tensors causal(const Tensors& x) { return {attention(x[0], x[1], x[2], {.is_causal = true})}; }

/// Queries, keys and values of two heads that lie side by side in x [N, L, 6 D].
Tensors packed(const Tensors& x) {
  const Tensor all =
      permute(reshape(x[0], {x[0].size(0), x[0].size(1), 3, 2, -1}), {2, 0, 3, 1, 4});
  return causal({select(all, 0, 0), select(all, 0, 1), select(all, 0, 2)});
}

TEST(TiledAttention, IsCausalAcrossTilesOfStridedViews) {
  expect_the_definitions_results(packed, normal_tensors({{1, 330, 18}}));
}

TEST(TiledAttention, GivesNoGradientToKeysAfterTheLastQuery) {
  expect_the_definitions_results(causal,
                                 normal_tensors({{2, 2, 70, 3}, {2, 1, 270, 3}, {2, 1, 270, 1}}));
}

TEST(TiledAttention, TakesMasksThatHideWholeTilesOrEveryKey) {
  Tensors x = normal_tensors({{1, 2, 66, 3}, {1, 2, 530, 3}, {1, 2, 530, 2}});
  x.push_back(iota(530) >= unsqueeze(iota(66), 1) * 9);
  expect_the_definitions_results(
      [](const Tensors& in) { return Tensors{attention(in[0], in[1], in[2], {in[3]})}; }, x);
}

TEST(TiledAttention, SkipsWhatIsOutsideAWindowOrADocument) {
  Tensors x = normal_tensors({{1, 2, 700, 3}, {1, 1, 700, 3}, {1, 1, 700, 2}});
  x.push_back(Tensor::from<int64_t>({6}, {0, 1, 70, 70, 690, 700}));
  for (const AttentionOptions& given :
       {AttentionOptions{}, {.is_causal = true}, {.is_causal = true, .window = 300}}) {
    expect_the_definitions_results(
        [options = given](const Tensors& in) mutable {
          options.boundaries = in[3];
          return Tensors{attention(in[0], in[1], in[2], options)};
        },
        x);
  }
}

TEST(TiledAttention, GivesZerosToQueriesWhoseWindowIsPastTheKeys) {
  Tensors x = normal_tensors({{2, 1, 140, 3}, {2, 1, 300, 3}, {2, 1, 300, 2}});
  x.push_back(Tensor::from<int64_t>({2}, {100, 280}));
  expect_the_definitions_results(
      [](const Tensors& in) {
        return Tensors{
            attention(in[0], in[1], in[2], {.is_causal = true, .window = 9, .offsets = in[3]})};
      },
      x);
}

Tensors dropping(const Tensors& x) {
  const TrainingMode training;
  const RandomKey key(5);
  return {attention(x[0], x[1], x[2], {.is_causal = true, .dropout = 0.3})};
}

TEST(TiledAttention, DropsWhatDropoutOnTheProbabilitiesWould) {
  const Tensors x = normal_tensors({{2, 2, 301, 3}, {2, 2, 301, 3}, {2, 2, 301, 2}});
  expect_the_definitions_results(dropping, x);
  const TrainingMode training;
  const RandomKey key(5);
  const Tensor scores = where(iota(301) <= unsqueeze(iota(301), 1),
                              matmul(x[0], transpose(x[1])) / std::sqrt(3), -HUGE_VAL);
  const Tensor by_hand = matmul(dropout(softmax(scores, 3), 0.3), x[2]);
  EXPECT_EQ(compare(dropping(x)[0], by_hand, 2e-5).value_or(""), "");

  const Program program(
      trace(weighted_gradient(dropping), TensorTypes(3, {DType::float32, {1, 1, 4096, 8}})),
      cpu_backend());
  EXPECT_LT(program.arena_bytes(), size_t{4096} * 4096 * sizeof(float) / 10);
}

TEST(TiledAttention, PassesANanOnToTheQueriesThatSeeIt) {
  const Tensors x = normal_tensors({{1, 1, 20, 4}, {1, 1, 20, 4}, {1, 1, 20, 1}});
  x[1].elements<float>()[4 * 11] = NAN;
  const std::vector<double> y = causal(x)[0].values();
  for (size_t query = 0; query < y.size(); ++query) EXPECT_EQ(std::isnan(y[query]), query >= 11);
}

TEST(TiledAttention, NeitherStoresTheScoresNorCopiesItsOperands) {
  set_thread_count(1);
  constexpr int64_t kLength = 4096;
  const TensorTypes types{{DType::float32, {1, kLength, 48}}};
  const Program forward(trace(packed, types), cpu_backend());
  for (const Node& node : forward.graph().nodes) {
    if (!is<op::Attention>(node.op)) continue;
    for (const Value operand : node.inputs) {
      EXPECT_TRUE(is<op::Input>(forward.graph().producer(forward.graph().owner(operand)).op));
    }
  }
  const Program both(trace(both_ways(packed), types), cpu_backend());
  EXPECT_LT(both.arena_bytes(), kLength * kLength * sizeof(float) / 10);
}

}  // namespace
}  // namespace tutti
