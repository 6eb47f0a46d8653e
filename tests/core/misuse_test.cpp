// Whatever a caller gets wrong, the outcome is an `Error`. The sanitizers make these tests strict.

#include <gmock/gmock.h>
#include <malloc.h>

#include <cmath>
#include <random>
#include <set>

#include "tests/failure.h"
#include "tutti.h"

namespace tutti {
namespace {

using testing::HasSubstr;

Tensor floats(Shape shape) { return ones({DType::float32, std::move(shape)}); }

void expect_refusal(const std::function<void()>& misuse, const std::string& message) {
  EXPECT_THAT(failure_of<Error>(misuse), HasSubstr(message));
}

TEST(Misuse, OfTheAlgebraNamesTheOpAndTheShapes) {
  const Tensor x = floats({2, 3});
  expect_refusal([&] { einsum("ij,jk", {x, x}); },
                 "einsum: 'ij,jk': the sizes of 'j' differ: float32[2, 3], float32[2, 3]");
  expect_refusal([&] { einsum("ij->k", {x}); }, "a label that no operand has");
  expect_refusal([&] { einsum("i", {}); }, "one term for each operand");
  expect_refusal([&] { tensordot(x, x, {0}, {1}); },
                 "tensordot: axes [0] and [1]: their sizes differ: float32[2, 3], float32[2, 3]");
  expect_refusal([&] { khatri_rao({x, transpose(x)}); }, "columns: float32[2, 3], float32[3, 2]");
  expect_refusal([&] { grid_sample(floats({2, 1, 4, 4}), x); }, "grid_sample: it takes");
  expect_refusal([&] { grid_sample(floats({1, 1, 0, 2}), floats({1, 1, 2})); }, "has no pixels");
  expect_refusal([&] { matmul(floats({2, 1, 2}), floats({3, 2, 1})); }, "[2, 1, 2] x [3, 2, 1]");
  expect_refusal([&] { argmax(floats({2, 0}), 1); }, "argmax: the axis is empty: float32[2, 0]");
  expect_refusal([&] { affine_grid(x, {4, 4}); }, "floats [N, 2, 3], not float32[2, 3]");
  Tensor row = floats({3});
  expect_refusal([&] { row += x; }, "[2, 3]");
  expect_refusal([&] { Tensor::empty({DType::int8, {1LL << 40, 1LL << 40}}); }, "no tensor can");
}

TEST(Misuse, OfASparseMatrixIsFoundInATraceToo) {
  const Tensor starts = iota(3);
  expect_refusal([&] { Csr(starts, iota(2) + 4, floats({2}), 5); },
                 "csr: column 5 is outside float32 CSR [2, 5]");
  expect_refusal([&] { Csr(flip(starts, 0), iota(2), floats({2}), 5); }, "must rise from 0");
  expect_refusal([&] { matmul(Csr(starts, iota(2), floats({2}), 5), floats({4, 2})); },
                 "not float32 CSR [2, 5] x float32[4, 2]");
  Compiled product([](const Tensors& x) {
    return Tensors{matmul(Csr(x[0], x[1], floats({2}), 5), floats({5}))};
  });
  expect_refusal([&] { product({starts, iota(2) + 4}); }, "index 5 is outside an axis of size 5");
  expect_refusal([&] { product({starts * 9, iota(2)}); }, "index 9 is outside");
  expect_refusal([&] { product({starts, iota(2) - 1}); }, "is outside an axis of size 5");
  for (const Tensor& wrong : {Tensor::from<int64_t>({3}, {0, 2, 1}), maximum(starts, 1), -starts})
    expect_refusal([&] { product({wrong, iota(2)}); }, "in 'the row starts of float32 CSR [2, 5]'");
  Compiled padded([](const Tensors& x) {
    return Tensors{matmul(Csr::from_padded(x[0], floats({1, 2}), 5), floats({5}))};
  });
  expect_refusal([&] { padded({reshape(iota(2) - 1, {1, 2})}); }, "outside an axis of size 5");
  Compiled dense(
      [](const Tensors& x) { return Tensors{Csr(x[0], x[1], floats({2}), 5).to_dense()}; });
  expect_refusal([&] { dense({starts, 5 - (5 * iota(2))}); },
                 "index 5 is outside an axis of size 5");
  Compiled sparse_matmul([](const Tensors& x) {
    return Tensors{matmul_as_csr(floats({1, 2}), Csr(x[0], x[1], floats({2}), 5)).values()};
  });
  expect_refusal([&] { sparse_matmul({starts, iota(2) * 7}); },
                 "in 'the columns of float32 CSR [2, 5]': index 7 is outside");
  expect_refusal([&] { sparse_matmul({starts, -iota(2)}); }, "in 'the columns of");
}

/// Operands and numbers that often fit an op, and often do not.
class Dice {
 public:
  int number(int low = -2, int high = 4) {
    return low + static_cast<int>(engine_() % static_cast<unsigned>(high - low + 1));
  }

  Shape shape() {
    Shape sizes(number(0, 4));
    for (int64_t& size : sizes) size = std::array{2, 2, 2, 2, 2, 3, 1, 1, 0}[number(0, 8)];
    return sizes;
  }

  Tensor tensor(DType likely = DType::float32) {
    if (number(0, 49) == 0) return {};
    const Shape sizes = shape();
    const Tensor values = reshape(iota(element_count(sizes)) + number(-1, 0), sizes);
    const Tensor x = cast(values, number(0, 7) > 0 ? likely : static_cast<DType>(number(0, 12)));
    return x.rank() > 1 && number(0, 2) == 0 ? flip(transpose(x), 0) : x;
  }

 private:
  std::mt19937 engine_{1};
};

struct Throw {
  Tensor x;
  Tensor y;
  Tensor z;
  Tensor index;
  int a;
  int b;
  Shape shape;
};

std::vector<Tensor (*)(const Throw&)> ops() {
  using T = const Throw&;
  return {
      [](T t) { return where(t.x > 0, t.y / t.z, pow(t.x, t.a)); },
      [](T t) { return clamp(exp(t.x), t.y, t.a); },
      [](T t) { return matmul(t.x, t.y); },
      [](T t) { return linear(t.x, t.y, t.z); },
      [](T t) { return tensordot(t.x, t.y, t.a); },
      [](T t) { return tensordot(t.x, t.y, {t.a}, {t.b}); },
      [](T t) { return einsum("i...j,...jj", {t.x, t.y}); },
      [](T t) { return khatri_rao({t.x, t.y}); },
      [](T t) { return reshape(t.x, {t.a, t.b}); },
      [](T t) { return permute(t.x, {t.a, t.b}); },
      [](T t) { return move_axis(t.x, t.a, t.b); },
      [](T t) { return broadcast_to(t.x, t.shape); },
      [](T t) { return slice(t.x, t.a, t.b, t.a, t.b); },
      [](T t) { return select(t.x, t.a, t.b); },
      [](T t) { return pad(t.x, t.a, t.b, t.a); },
      [](T t) { return pad(t.x, t.a, t.b, t.a, static_cast<Border>((t.b + 2) % 3)); },
      [](T t) { return concat({t.x, t.y}, t.a); },
      [](T t) { return gather(t.x, t.a, t.index); },
      [](T t) { return take(t.x, t.a, t.index); },
      [](T t) { return scatter(t.x, t.a, t.index, t.y); },
      [](T t) { return scatter_add(t.x, t.a, t.index, t.y); },
      [](T t) { return mean(t.x, {t.a, t.b}) + max(t.x, {t.a}) + product(t.x, {t.a}); },
      [](T t) { return argmax(t.x, t.a) + argsort(t.x, t.a); },
      [](T t) { return cumulative_sum(t.x, t.a); },
      [](T t) { return largest_magnitudes(t.x, t.a); },
      [](T t) { return moments(t.x, {t.a}).variance; },
      [](T t) { return softmax(t.x, t.a); },
      [](T t) { return cross_entropy(t.x, t.index); },
      [](T t) { return layer_norm(t.x, t.y, {}); },
      [](T t) { return batch_norm(t.x, t.y, t.y, t.y, t.y); },
      [](T t) { return group_norm(t.x, t.a, {}, {}); },
      [](T t) { return conv(t.x, t.y, {}, {.stride = {t.a}, .padding = {t.b}}); },
      [](T t) { return conv(t.x, t.x, {}, {.dilation = {t.a}, .groups = t.b}); },
      [](T t) { return conv_transpose(t.x, t.x, {}, {.stride = {t.a}}, {t.b}); },
      [](T t) { return max_pool(t.x, {.size = {t.a}, .padding = {t.b}}); },
      [](T t) { return average_pool(t.x, {.size = t.shape, .stride = {t.b}}); },
      [](T t) { return upsample(t.x, {t.a}, static_cast<Interpolation>(t.b > 0)); },
      [](T t) { return attention(t.x, t.x, t.y, {.is_causal = t.a > 0}); },
      [](T t) { return attention(t.x, t.x, t.x, {.mask = t.y}); },
      [](T t) { return rotate_by_position(t.x); },
      [](T t) { return recur(Cell::lstm, t.x, {t.y, t.z}).states; },
      [](T t) { return crelu(t.x, t.a); },
      [](T t) { return affine_grid(t.x, {t.a}); },
      [](T t) { return grid_sample(t.x, t.y); },
      [](T t) { return Csr(iota(t.a), t.index, t.x, t.b).to_dense(); },
      [](T t) { return matmul(t.x, Csr::from_dense(t.y)); },
      [](T t) { return matmul(Csr::from_padded(t.index, t.x, t.b), t.y); },
      [](T t) { return matmul_as_csr(t.x, Csr::from_dense(t.y)).to_dense(); },
      [](T t) { return normal({DType::float32, {t.a, t.b}}); },
  };
}

TEST(Misuse, OfAnyOpThrowsAnErrorAndNothingElse) {
  Dice dice;
  int refused = 0;
  int accepted = 0;
  for (int round = 0; round < 250; ++round) {
    const Throw operands{dice.tensor(), dice.tensor(), dice.tensor(), dice.tensor(DType::int64),
                         dice.number(), dice.number(), dice.shape()};
    for (const auto op : ops()) {
      try {
        to_string(op(operands));
        ++accepted;
      } catch (const Error&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(accepted, 500);
  EXPECT_GT(refused, 5000);
}

TEST(Misuse, OfNullsAndLayoutsThrows) {
  expect_refusal([] { channels_last({3}); }, "[3] has no axis of channels");
  expect_refusal([] { dense_layout({2, 3}, {0, 5}); }, "each of its axes once");
  expect_refusal([] { Tensor::wrap({DType::float32, {1}}, row_major({1}), nullptr); },
                 "null pointer");
  expect_refusal([] { Compiled(Function{})({}); }, "one is null");
  expect_refusal([] { layers().add({"none", ""}, nullptr); }, "'none' has no factory");
  expect_refusal([] { select(floats({2, 3}), 0, 2); },
                 "select: index 2 is outside axis 0 of [2, 3]");
}

TEST(Misuse, OfWeightsForALossDoesNotBroadcastThem) {
  const WeightedSum column = weighted(floats({4, 1}) * 3, floats({4}));
  EXPECT_EQ(column.sum.item().real(), 12);
  EXPECT_EQ(column.weight.item().real(), 4);
  expect_refusal([] { weighted(floats({4}), floats({4, 1})); }, "the terms [4] need a weight each");
}

TEST(CrossEntropy, IgnoresANegativeLabel) {
  Compiled run([](const Tensors& x) {
    const Tensor terms = cross_entropy(x[0], x[1]);
    return Tensors{terms, grad(sum(terms), {x[0]})[0]};
  });
  const Tensors& results = run({floats({2, 2}), Tensor::from<int64_t>({2}, {-1, 1})});
  EXPECT_THAT(results[0].values(), testing::ElementsAre(0, testing::DoubleNear(std::log(2), 1e-6)));
  EXPECT_THAT(results[1].values(),
              testing::Pointwise(testing::DoubleNear(1e-6), {0.0, 0.0, 0.5, -0.5}));
}

TEST(Variables, CompareByValueAndAreKeysByIdentity) {
  const Variable low("low", {DType::float32, {2}});
  const Variable high("high", {DType::float32, {2}});
  high.assign(Tensor::from<float>({2}, {1, -1}));
  EXPECT_THAT((low < high).values(), testing::ElementsAre(1, 0));
  EXPECT_EQ(std::set({low, high, low}).size(), 2);
}

TEST(Module, KeepsWhatWasAssignedBeforeItsFirstCall) {
  Linear layer(2, 1);
  for (const Variable& parameter : layer.parameters()) parameter.assign(ones(parameter.type()));
  EXPECT_EQ(layer(floats({1, 2})).item().real(), 3);
}

TEST(Compiled, FollowsTheTrainingModeAndDrawsOnlyUnderAKeyOfItsOwn) {
  Compiled keyed([](const Tensors& x) {
    const RandomKey key(x[1], x[1], x[1] * 0, 1);
    return Tensors{dropout(x[0], 0.5)};
  });
  const auto kept = [&](int64_t step) {
    return keyed({floats({64}), Tensor::scalar(step, DType::int64)})[0].values();
  };
  {
    const TrainingMode training;
    EXPECT_NE(kept(1), kept(2));
    const RandomKey outside(1);
    Compiled frozen([](const Tensors& x) { return Tensors{dropout(x[0], 0.5)}; });
    expect_refusal([&] { frozen({floats({64})}); }, "make a RandomKey inside it");
  }
  EXPECT_THAT(kept(1), testing::Each(1));
}

TEST(Compiled, BecomesPartOfAnother) {
  Compiled twice([](const Tensors& x) { return Tensors{2 * x[0]}; });
  Compiled slope([&](const Tensors& x) { return grad(sum(twice(twice(x))[0]), x); });
  EXPECT_THAT(slope({floats({2})})[0].values(), testing::Each(4));
}

TEST(Compiled, TakesItsOwnResultBackThroughDlpack) {
  Compiled rows(
      [](const Tensors& x) { return Tensors{x[0] * Tensor::from<float>({3, 1}, {1, 2, 3})}; });
  const Tensor middle = select(rows({floats({8192})})[0], 0, 1);
  EXPECT_THAT(select(rows({from_dlpack(to_dlpack(middle))})[0], 0, 2).values(), testing::Each(6));
}

TEST(Memory, IsFlatOverTenThousandStepsOfCompiledAndImmediateOps) {
  Linear model(4, 2);
  const Tensor weight = model.parameters()[0];
  Compiled slope([&](const Tensors& x) { return grad(sum(model(x[0])), {model.weight()}); });
  const auto heap_after = [&](int steps) {
    for (int i = 0; i < steps; ++i) weight.copy_from(weight - slope({floats({3, 4})})[0]);
    return static_cast<double>(mallinfo2().uordblks);
  };
  const double before = heap_after(100);
  EXPECT_NEAR(heap_after(10'000), before, 10'000);
}

}  // namespace
}  // namespace tutti
