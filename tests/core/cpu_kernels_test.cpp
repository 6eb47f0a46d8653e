// The CPU's own kernels against the reference in float64, at sizes that cross all their blocks and
// edges, on one thread and on three, with every instruction set that this processor has.

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <random>

#include "autograd/grad.h"
#include "autograd/gradient_check.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/narrow_kernels.h"
#include "core/backends/cpu/simd/philox_blocks.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/compile/mixed_precision.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/scan.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

Tensors uniform_tensors(const std::vector<Shape>& shapes) {
  const RandomKey key(1);
  Tensors tensors;
  for (const Shape& shape : shapes) tensors.push_back(uniform({DType::float32, shape}, -1, 1));
  return tensors;
}

Tensors cast_all(Tensors tensors, DType dtype) {
  for (Tensor& tensor : tensors) tensor = cast(tensor, dtype);
  return tensors;
}

void expect_reference_results(const Function& function, const Tensors& arguments,
                              double tolerance = 2e-5) {
  SCOPED_TRACE(to_string(arguments[0].shape()) + " and " + to_string(arguments.back().shape()));
  const Tensors expected =
      cast_all(Compiled(function, reference_backend())(cast_all(arguments, DType::float64)),
               arguments[0].dtype());
  hwy::SetSupportedTargetsForTest(0);
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_NEON, HWY_SCALAR}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target | HWY_SCALAR);
    for (const int threads : {1, 3}) {
      set_thread_count(threads);
      const Tensors actual = Compiled(function)(arguments);
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_EQ(compare(actual[i], expected[i], tolerance).value_or(""), "")
            << "result " << i << " with " << hwy::TargetName(target) << " on " << threads;
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// The result of a function of two operands, and its gradients for weights given as a third.
void expect_both_ways(const std::function<Tensor(const Tensor&, const Tensor&)>& function,
                      const Shape& left, const Shape& right, DType dtype = DType::float32) {
  Tensors arguments = uniform_tensors({left, right});
  const Shape result = function(arguments[0], arguments[1]).shape();
  arguments.push_back(uniform_tensors({result})[0]);
  expect_reference_results(
      [&](const Tensors& x) {
        const Tensor y = function(x[0], x[1]);
        Tensors results = grad({y}, {x[2]}, {x[0], x[1]});
        results.push_back(y);
        return results;
      },
      cast_all(arguments, dtype), dtype == DType::float32 ? 5e-5 : 2e-2);
}

TEST(CpuProducts, MatchTheReferenceInEveryOrientation) {
  // Few rows, narrow and ragged panels, several blocks of depth and of columns, crowded strides.
  for (const Shape& size : {Shape{1, 1, 1},
                            {5, 7, 3},
                            {29, 70, 24},
                            {16, 700, 130},
                            {37, 330, 300},
                            {256, 40, 140},
                            {13, 5000, 9}}) {
    const int64_t rows = size[0];
    const int64_t depth = size[1];
    const int64_t columns = size[2];
    expect_both_ways([](const Tensor& a, const Tensor& b) { return matmul(a, b); }, {rows, depth},
                     {depth, columns});
    expect_both_ways([](const Tensor& x,
                        const Tensor& weight) { return linear(x, weight, select(weight, 1, 0)); },
                     {rows, depth}, {columns, depth});
  }
}

TEST(CpuProducts, CopyAStridedOperandToTheStartOfItsBuffer) {
  const Function biased = [](const Tensors& x) {
    return Tensors{linear(x[0], x[1], select(x[1], 1, 5))};
  };
  const Tensors arguments = uniform_tensors({{4, 9}, {7, 9}});
  const Program program(trace(biased, types_of(arguments)), cpu_backend());
  for (const Node& node : program.graph().nodes)
    EXPECT_TRUE(is_view(node.op) || node.layouts[0].offset == 0);
  expect_reference_results(biased, arguments);
}

TEST(CpuProducts, ShareOneCopyOfAWeight) {
  expect_both_ways(
      [](Tensor x, const Tensor& weight) {
        for (int step = 0; step < 4; ++step) x = linear(x, weight) * 0.2;
        return x;
      },
      {5, 128}, {128, 128});
}

TEST(CpuProducts, StartFromAMatrixThatTheyMayOverwrite) {
  const Function residual = [](const Tensors& x) {
    const Tensor first = matmul(x[0], x[1]);
    return Tensors{first + linear(x[0], transpose(x[1], 0, 1) * 0.5), x[2] + matmul(-x[0], x[1])};
  };
  for (const Shape& size : {Shape{5, 7, 3}, {16, 64, 700}, {90, 330, 130}}) {
    const Tensors arguments =
        uniform_tensors({{size[0], size[1]}, {size[1], size[2]}, {size[0], size[2]}});
    const Program program(trace(residual, types_of(arguments)), cpu_backend());
    EXPECT_EQ(
        std::ranges::count(program.graph().nodes, Op(op::MatMul{{.adds_matrix = true}}), &Node::op),
        2);
    expect_reference_results(residual, arguments, 1e-4);
  }
}

/// Each step of `x` times the same weight, which the loop packs once.
Tensor looped_matmul(const Tensor& x, const Tensor& weight) {
  const op::Scan loop([](const Tensors& step) { return Tensors{matmul(step[0], step[1])}; }, 0, 1);
  return perform(op::Composite(loop), {x, weight})[0];
}

TEST(CpuProducts, MatchInALoopForAWeightOfAnySize) {
  for (const Shape& size : {Shape{1, 1, 1}, {5, 7, 3}, {16, 531, 130}, {101, 40, 70}}) {
    expect_reference_results(
        [](const Tensors& x) {
          return Tensors{looped_matmul(x[0], x[1]), looped_matmul(x[0], transpose(x[2], 0, 1))};
        },
        uniform_tensors({{3, size[0], size[1]}, {size[1], size[2]}, {size[2], size[1]}}), 5e-5);
  }
}

void expect_convolution(const Shape& image, const Shape& weight, const ConvOptions& options,
                        DType dtype = DType::float32) {
  expect_both_ways([&](const Tensor& x, const Tensor& w) { return conv(x, w, {}, options); }, image,
                   weight, dtype);
}

TEST(CpuConvolutions, WinogradMatchesAtEveryEdge) {
  expect_convolution({9, 16, 14, 14}, {32, 16, 3, 3}, {.padding = {1}});
  expect_convolution({7, 16, 9, 10}, {48, 16, 3, 3}, {.padding = {0, 1}});
  expect_convolution({8, 32, 6, 4}, {16, 32, 3, 3}, {.padding = {2, 3}});
  expect_convolution({6, 21, 11, 12}, {9, 21, 3, 3}, {.padding = {1}});
}

TEST(CpuConvolutions, WinogradMatchesWithManyWeights) {
  // The weights are scaled as a layer's are, so that the results are near 1 like the tolerance.
  expect_both_ways(
      [](const Tensor& x, const Tensor& w) { return conv(x, w * 0.05, {}, {.padding = {1}}); },
      {8, 139, 4, 4}, {125, 139, 3, 3});
}

TEST(CpuConvolutions, PatchesMatchForAnyWindow) {
  expect_convolution({9, 1, 20, 19}, {20, 1, 3, 3}, {.padding = {1}});
  expect_convolution({3, 3, 17, 18}, {40, 3, 7, 7}, {.stride = {2}, .padding = {3}});
  expect_convolution({2, 24, 9, 9}, {35, 24, 1, 1}, {.stride = {2}});
  expect_convolution({2, 5, 40}, {6, 5, 4}, {.padding = {2}, .dilation = {3}});
  expect_convolution({1, 2, 5, 6, 7}, {3, 2, 2, 3, 2}, {.padding = {1}});
}

TEST(CpuConvolutions, PointwiseDepthwiseAndGroupedMatch) {
  expect_convolution({4, 24, 15, 15}, {96, 24, 1, 1}, {});
  expect_convolution({5, 150, 9, 8}, {150, 1, 3, 3}, {.padding = {1}, .groups = 150});
  expect_convolution({3, 35, 12, 11}, {35, 1, 5, 5}, {.stride = {2}, .padding = {2}, .groups = 35});
  expect_convolution({2, 12, 6, 6}, {18, 4, 3, 3}, {.padding = {1}, .groups = 3});
  expect_convolution({6, 40, 12, 11}, {40, 8, 3, 3}, {.padding = {1}, .groups = 5});
  expect_convolution({3, 36, 9, 9}, {36, 4, 3, 3}, {.stride = {2}, .padding = {1}, .groups = 9});
  expect_convolution({6, 32, 12, 11}, {32, 16, 3, 3}, {.padding = {1}, .groups = 2});
  expect_convolution({6, 25, 12, 11}, {25, 5, 3, 3}, {.padding = {1}, .groups = 5});
  expect_convolution({3, 42, 7, 5}, {34, 21, 1, 1}, {.groups = 2});
  expect_convolution({2, 11, 20}, {22, 1, 5}, {.groups = 11});
}

/// Runs a test with each format of 16-bit products that this processor has.
void in_every_narrow_format(const std::function<void()>& test) {
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_AVX3, HWY_AVX2}) {
    for (const bool integers : {false, true}) {
      if ((supported & target) == 0) continue;
      hwy::SetSupportedTargetsForTest(target | HWY_SCALAR);
      cpu::prefer_integers_for_test(integers);
      SCOPED_TRACE(std::string(hwy::TargetName(target)) + (integers ? " with integers" : ""));
      if (cpu::narrow_kernels()) test();
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  cpu::prefer_integers_for_test(false);
}

Function rounding(const Function& function) {
  return [function](const Tensors& x) { return with_rounded_operands(function, x); };
}

double distance(const Tensor& a, const Tensor& b) {
  return std::sqrt(sum(square(cast(a, DType::float64) - b)).item().real());
}

/// The results and gradients are rounded, but no more than by operands in bfloat16.
void expect_rounding(const std::function<Tensor(const Tensor&, const Tensor&)>& function,
                     const Shape& left, const Shape& right) {
  const Function both_ways = [&](const Tensors& x) {
    const Tensor y = function(x[0], x[1]);
    Tensors results = grad({y}, {x[2]}, {x[0], x[1]});
    results.push_back(y);
    return results;
  };
  Tensors arguments = uniform_tensors({left, right});
  arguments.push_back(uniform_tensors({function(arguments[0], arguments[1]).shape()})[0]);
  Compiled reference(both_ways, reference_backend());
  const Tensors exact =
      Compiled(both_ways, reference_backend())(cast_all(arguments, DType::float64));
  const Tensors coarse = reference(cast_all(cast_all(arguments, DType::bfloat16), DType::float64));
  in_every_narrow_format([&] {
    for (const int threads : {1, 3}) {
      set_thread_count(threads);
      const Tensors actual = Compiled(rounding(both_ways))(arguments);
      for (size_t i = 0; i < actual.size(); ++i) {
        const double error = distance(actual[i], exact[i]) / distance(coarse[i], exact[i]);
        EXPECT_LT(error, 1.01) << to_string(left) << ", result " << i;
        if (threads == 1) {
          EXPECT_GT(error, 0.01) << to_string(left) << ", result " << i;
        }
      }
    }
  });
}

TEST(NarrowProducts, AreAsExactAsBFloat16InEveryOrientation) {
  for (const Shape& size : {Shape{97, 99, 101}, {101, 531, 90}, {300, 64, 403}}) {
    expect_rounding([](const Tensor& a, const Tensor& b) { return matmul(a, b); },
                    {size[0], size[1]}, {size[1], size[2]});
    expect_rounding([](const Tensor& x, const Tensor& weight) { return linear(x, weight); },
                    {size[0], size[1]}, {size[2], size[1]});
  }
  expect_rounding([](const Tensor& x, const Tensor& w) { return conv(x, w, {}, {.stride = {2}}); },
                  {4, 20, 13, 13}, {90, 20, 3, 3});
}

TEST(NarrowProducts, LeaveWinogradInFloat32) {
  const Function padded = [](const Tensors& x) {
    return Tensors{conv(x[0], x[1], {}, {.padding = {1}})};
  };
  const Tensors arguments = uniform_tensors({{7, 65, 15, 16}, {67, 65, 3, 3}});
  EXPECT_EQ(Compiled(rounding(padded))(arguments)[0].values(),
            Compiled(padded)(arguments)[0].values());
}

TEST(NarrowProducts, ServeFewRowsInALoop) {
  const Function looped = [](const Tensors& x) { return Tensors{looped_matmul(x[0], x[1])}; };
  const Tensors arguments = uniform_tensors({{3, 5, 301}, {301, 90}});
  const auto product = [&](DType dtype) {
    const Tensors x = cast_all(cast_all(arguments, dtype), DType::float64);
    return matmul(x[0], x[1]);
  };
  const Tensor exact = product(DType::float32);
  const double coarse = distance(product(DType::bfloat16), exact);
  in_every_narrow_format([&] {
    const double error = distance(Compiled(rounding(looped))(arguments)[0], exact) / coarse;
    EXPECT_GT(error, 0.01);
    EXPECT_LT(error, 1.01);
  });
}

TEST(NarrowProducts, KeepWhatIsNotFiniteInItsRowAndTakeAnyMagnitude) {
  const Function product = [](const Tensors& x) { return Tensors{matmul(x[0], x[1])}; };
  const Tensor factor = ones({DType::float32, {256, 96}});
  const Tensor rows = ones({DType::float32, {96, 256}}).to(cpu_backend());
  const std::array sizes{0.0F, 1e-30F, 1e30F};
  const std::span<float> numbers = rows.elements<float>();
  for (size_t row = 0; row < sizes.size(); ++row) std::fill_n(&numbers[row * 256], 256, sizes[row]);
  numbers[(3 * 256) + 7] = NAN;
  numbers[(4 * 256) + 9] = -HUGE_VALF;
  in_every_narrow_format([&] {
    const Tensor plain = Compiled(rounding(product))({rows, factor})[0];
    const Tensor turned = Compiled(rounding([](const Tensors& x) {
      return Tensors{matmul(transpose(x[1], 0, 1), transpose(x[0], 0, 1))};
    }))({rows, factor})[0];
    for (const Tensor& result : {select(plain, 1, 5), select(turned, 0, 5)}) {
      const std::vector<double> sums = result.values();
      for (size_t row = 0; row < sizes.size(); ++row)
        EXPECT_NEAR(sums[row], 256.0 * sizes[row], sizes[row]);
      EXPECT_FALSE(std::isfinite(sums[3]) || std::isfinite(sums[4]));
      EXPECT_NEAR(sums[5], 256, 1e-3);
    }
  });
}

TEST(CpuKernels, DrawTheWordsOfPhiloxFromAnyPlace) {
  const RandomStream stream{0x123456789ABCDEF, 0xFEDCBA9876543210, (uint64_t{1} << 40) + 3};
  for (const uint64_t first : {uint64_t{0}, uint64_t{3}, (uint64_t{1} << 34) - 9}) {
    std::vector<uint32_t> words(1030);
    cpu::draw_words(stream, first, words);
    for (size_t i = 0; i < words.size(); ++i) ASSERT_EQ(words[i], stream.word(first + i)) << i;
  }
}

TEST(CpuKernels, MultiplyBFloat16WhereTheProcessorCan) {
  if (!cpu::multiplies_bfloat16()) GTEST_SKIP() << "this processor has no such instructions";
  expect_both_ways([](const Tensor& x, const Tensor& weight) { return linear(x, weight); },
                   {2, 9, 70}, {24, 70}, DType::bfloat16);
  expect_convolution({2, 8, 9, 9}, {16, 8, 3, 3}, {.stride = {2}, .padding = {1}}, DType::bfloat16);
  expect_convolution({2, 8, 9, 9}, {8, 1, 3, 3}, {.padding = {1}, .groups = 8}, DType::bfloat16);
}

TEST(CpuLoops, MatchTheReferenceForEveryBroadcastAndReduction) {
  std::mt19937 random(1);
  const std::array sizes{1, 2, 3, 16, 24, 50, 128, 144, 600, 4500};
  for (int trial = 0; trial < 60; ++trial) {
    Shape shape;
    while (shape.empty() || element_count(shape) > 60'000)
      shape = {sizes[random() % 6], sizes[random() % 10], sizes[random() % 10]};
    Shape spread = shape;
    Axes axes;
    for (int axis = 0; axis < 3; ++axis) {
      if (random() % 2 == 0) spread[axis] = 1;
      if (random() % 2 == 0) axes.push_back(axis);
    }
    const bool is_crossed = random() % 4 == 0;
    const Shape other = is_crossed ? Shape{shape[0], shape[2], shape[1]} : shape;
    SCOPED_TRACE(testing::PrintToString(axes));
    expect_reference_results(
        [&](const Tensors& x) {
          const Tensor second = is_crossed ? transpose(x[1], 1, 2) : x[1];
          const Tensor centred = x[0] - x[2];
          const Tensor y = where(x[0] < second, square(centred), x[2] / (2 + sin(second)));
          return Tensors{y, y * centred, cast(x[0] < x[2], x[0].dtype()), sum(abs(y), axes),
                         max(centred, axes)};
        },
        uniform_tensors({shape, other, spread}));
  }
}

TEST(CpuLoops, TakeMomentsFarFromZeroInOnePass) {
  const Tensor x = uniform_tensors({{32, 24, 9, 9}})[0] + 1000;
  expect_reference_results(
      [](const Tensors& in) { return Tensors{moments(in[0], {0, 2, 3}).variance}; }, {x});
}

}  // namespace
}  // namespace tutti
