// What neither the table of op cases nor test_numpy.py shows of sparse products and sampling.

#include <gmock/gmock.h>

#include <cmath>

#include "autograd/grad.h"
#include "autograd/row_gradient.h"
#include "core/ops/csr.h"
#include "core/ops/grid_sample.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"

namespace tutti {
namespace {

using testing::Each;
using testing::ElementsAre;

Tensor integers(const std::vector<int64_t>& values) {
  return Tensor::from({std::ssize(values)}, values);
}

TEST(Csr, KeepsTheEntriesOfADenseMatrixInScipysOrder) {
  const Tensor dense = Tensor::from<float>({3, 3}, {0, 5, 6, 0, 0, 0, 7, 0, 0});
  const Csr sparse = Csr::from_dense(dense);
  EXPECT_THAT(sparse.row_starts().values(), ElementsAre(0, 2, 2, 3));
  EXPECT_THAT(sparse.columns().values(), ElementsAre(1, 2, 0));
  EXPECT_THAT(sparse.values().values(), ElementsAre(5, 6, 7));
  EXPECT_EQ(sparse.to_dense().values(), dense.values());
}

TEST(Csr, IsNeverMadeDense) {
  constexpr int64_t kWidth = int64_t{1} << 40;
  const Csr wide(integers({0, 1, 3}), integers({kWidth - 1, 7, kWidth - 1}),
                 Tensor::from<float>({3}, {1, 2, 3}), kWidth);
  EXPECT_THAT(matmul(wide, full({DType::float32, {kWidth}}, 2)).values(), ElementsAre(2, 10));
  const Csr product = matmul_as_csr(Tensor::from<float>({1, 2}, {10, 1}), wide);
  EXPECT_THAT(product.row_starts().values(), ElementsAre(0, 2));
  EXPECT_THAT(slice(product.columns(), 0, 0, 2).values(), ElementsAre(7, kWidth - 1));
  EXPECT_THAT(slice(product.values(), 0, 0, 2).values(), ElementsAre(2, 13));
  Compiled traced([&](const Tensors& x) {
    return Tensors{matmul_as_csr(x[0], Csr(x[1], x[2], wide.values(), kWidth)).values()};
  });
  const Tensors inputs{Tensor::from<float>({1, 2}, {10, 1}), wide.row_starts(), wide.columns()};
  EXPECT_THAT(traced(inputs)[0].values(), ElementsAre(2, 13, 0));
}

TEST(Csr, MayHaveSpareRoomBesideAnEmptyAxis) {
  const Tensor spare = Tensor::from<float>({1}, {1});
  const Csr no_rows(integers({0}), integers({0}), spare, 3);
  const Csr no_columns(integers({0, 0}), integers({0}), spare, 0);
  const auto dense = [](Shape shape) { return ones({DType::float32, std::move(shape)}); };
  EXPECT_THAT(matmul(dense({1, 0}), no_rows).values(), ElementsAre(0, 0, 0));
  EXPECT_THAT(matmul_as_csr(dense({1, 0}), no_rows).to_dense().values(), ElementsAre(0, 0, 0));
  EXPECT_THAT(matmul(no_columns, dense({0, 2})).values(), ElementsAre(0, 0));
  EXPECT_EQ(matmul(no_rows, dense({3, 2})).shape(), (Shape{0, 2}));
}

TEST(RowGradient, ListsEachLookupAndNeverHoldsTheWhole) {
  const Variable table("table", {DType::float32, {100'000, 2}});
  Compiled rows([&](const Tensors& x) {
    Tensor y = sum(take(table, 0, x[0]));
    y += 3 * sum(take(table, 0, x[0] + 1));
    const RowGradient gradient = as_rows(grad(y, {table})[0]).value();
    EXPECT_FALSE(as_rows(grad(y + sum(table), {table})[0]));
    return Tensors{gradient.rows, select(gradient.values, 1, 0)};
  });
  const Tensors index{integers({9, 4})};
  EXPECT_THAT(rows(index)[0].values(), ElementsAre(10, 5, 9, 4));
  EXPECT_THAT(rows(index)[1].values(), ElementsAre(3, 3, 1, 1));
  EXPECT_LT(rows.program_for(index).arena_bytes(), 10'000);
}

TEST(GridSample, IsSafeFarOutsideTheImage) {
  using enum SampleOptions::Filter;
  using enum SampleOptions::Outside;
  const Tensor image = full({DType::float32, {1, 1, 3, 4}}, 5);
  const Tensor far = Tensor::from<float>(
      {1, 5, 2}, {1e9, 0, 0, -3e38, INFINITY, -INFINITY, 0x1p63, 0x1p31, NAN, 0});
  for (const auto filter : {nearest, linear, cubic}) {
    for (const auto outside : {SampleOptions::Outside::zeros, border, reflection}) {
      Compiled sample([&](const Tensors& x) {
        const Tensor y = grid_sample(x[0], x[1], {filter, outside});
        Tensors results = grad(sum(y), x);
        if (!results[1].defined()) results[1] = tutti::zeros(far.type());
        return Tensors{y, is_finite(results[0]), is_finite(results[1])};
      });
      const Tensors& results = sample({image, far});
      const double edge = outside == SampleOptions::Outside::zeros ? 0 : 5;
      EXPECT_THAT(results[0].values(),
                  testing::Pointwise(testing::DoubleNear(1e-5), {edge, edge, edge, edge, 0.0}));
      EXPECT_THAT(results[1].values(), Each(1));
      EXPECT_THAT(results[2].values(), Each(1));
    }
  }
}

TEST(CompoundAssignment, WritesAVariableAndOnlyRepointsATensor) {
  const Variable variable("w", {DType::float32, {2}});
  (variable += 6) /= Tensor::from<float>({2}, {2, 3});
  Tensor view = flip(variable, 0);
  view *= 10;
  EXPECT_THAT(view.values(), ElementsAre(20, 30));
  EXPECT_THAT(variable.data().values(), ElementsAre(3, 2));
}

TEST(Compiled, TakesItsOwnResultsAndVariablesAsArguments) {
  Compiled swap([](const Tensors& x) { return Tensors{flip(x[1], 0), x[0] * 2}; });
  Tensors pair{Tensor::from<float>({2}, {1, 2}), Tensor::from<float>({2}, {3, 4})};
  for (int i = 0; i < 2; ++i) pair = swap(pair);
  EXPECT_THAT(concat(pair).values(), ElementsAre(4, 2, 8, 6));

  const Variable state("state", {DType::float32, {4}});
  state.assign(concat(pair));
  Compiled add_flipped([&](const Tensors& x) {
    state += flip(x[0], 0);
    return Tensors();
  });
  add_flipped({state});
  EXPECT_THAT(state.data().values(), Each(10));
}

}  // namespace
}  // namespace tutti
