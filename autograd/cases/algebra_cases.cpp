#include <cmath>

#include "autograd/cases/rows.h"
#include "core/ops/algebra.h"
#include "core/ops/csr.h"
#include "core/ops/grid_sample.h"

namespace tutti::cases {
namespace {

void add_products(Rows& rows) {
  rows.push_back({"tensordot",
                  {{{2, 3, 4}}, {{4, 5, 2}}},
                  [](const Tensors& x) { return tensordot(x[0], x[1], {0, -1}, {2, 0}); },
                  {3, 5},
                  [](const Arrays& x, const Shape& i) {
                    return summed(8, [&](int64_t k) {
                      return x[0][{k / 4, i[0], k % 4}] * x[1][{k % 4, i[1], k / 4}];
                    });
                  }});
  rows.push_back({"einsum",
                  {{{2, 3, 3}}, {{3, 4}}, {{2}}},
                  [](const Tensors& x) { return einsum("bii,ij,b->jb", x); },
                  {4, 2},
                  [](const Arrays& x, const Shape& i) {
                    return summed(3, [&](int64_t k) {
                      return x[0][{i[1], k, k}] * x[1][{k, i[0]}] * x[2][{i[1]}];
                    });
                  }});
  rows.push_back({"khatri_rao",
                  {{{2, 3}}, {{4, 3}}},
                  [](const Tensors& x) { return khatri_rao(x); },
                  {8, 3},
                  [](const Arrays& x, const Shape& i) {
                    return x[0][{i[0] / 4, i[1]}] * x[1][{i[0] % 4, i[1]}];
                  }});
}

// The first three arguments are a matrix [4, 5] with an empty row, two entries in one place, and a
// spare one.

std::vector<Argument> with_sparse(Shape dense) {
  return {listed({0, 2, 2, 5, 6}, DType::int64),
          listed({3, 0, 4, 1, 4, 3, 99}, DType::int32),
          {{7}},
          {std::move(dense)}};
}

Csr sparse(const Tensors& x) { return {x[0], x[1], x[2], 5}; }

double sparse_at(const Arrays& x, int64_t row, int64_t column) {
  return summed(7, [&](int64_t k) {
    const auto entry = static_cast<double>(k);
    const bool is_in_row = entry >= x[0][{row}] && entry < x[0][{row + 1}];
    return is_in_row && x[1][{k}] == static_cast<double>(column) ? x[2][{k}] : 0;
  });
}

void add_sparse_matmuls(Rows& rows) {
  rows.push_back({"csr_times_dense",
                  with_sparse({5, 3}),
                  [](const Tensors& x) { return matmul(sparse(x), x[3]); },
                  {4, 3},
                  [](const Arrays& x, const Shape& i) {
                    return summed(
                        5, [&](int64_t k) { return sparse_at(x, i[0], k) * x[3][{k, i[1]}]; });
                  }});
  const auto dense_times_sparse = [](const Arrays& x, const Shape& i) {
    return summed(4, [&](int64_t k) { return x[3][{i[0], k}] * sparse_at(x, k, i[1]); });
  };
  rows.push_back({"dense_times_csr",
                  with_sparse({3, 4}),
                  [](const Tensors& x) { return matmul(x[3], sparse(x)); },
                  {3, 5},
                  dense_times_sparse});
  rows.push_back({"dense_times_csr_as_csr",
                  with_sparse({3, 4}),
                  [](const Tensors& x) { return matmul_as_csr(x[3], sparse(x)).to_dense(); },
                  {3, 5},
                  dense_times_sparse});
  rows.push_back({"padded_rows_times_dense",
                  {integers({2, 3}, 0, 5), {{2, 3}}, {{5, 4}}},
                  [](const Tensors& x) { return matmul(Csr::from_padded(x[0], x[1], 5), x[2]); },
                  {2, 4},
                  [](const Arrays& x, const Shape& i) {
                    return summed(3, [&](int64_t k) {
                      return x[1][{i[0], k}] * x[2][{std::llround(x[0][{i[0], k}]), i[1]}];
                    });
                  }});
}

void add_sampling(Rows& rows) {
  rows.push_back({"affine_grid",
                  {{{2, 2, 3}}},
                  [](const Tensors& x) { return affine_grid(x[0], {2, 4}); },
                  {2, 2, 4, 2},
                  [](const Arrays& x, const Shape& i) {
                    const auto centre = [](int64_t pixel, double size) {
                      return (static_cast<double>((2 * pixel) + 1) / size) - 1;
                    };
                    return (x[0][{i[0], i[3], 0}] * centre(i[2], 4)) +
                           (x[0][{i[0], i[3], 1}] * centre(i[1], 2)) + x[0][{i[0], i[3], 2}];
                  }});
  // Bilinear interpolation: each pixel is weighted by a tent function centred on it.
  rows.push_back(
      {"grid_sample",
       {{{2, 2, 3, 4}}, {{2, 2, 3, 2}, -1.4, 1.4}},
       [](const Tensors& x) { return grid_sample(x[0], x[1]); },
       {2, 2, 2, 3},
       [](const Arrays& x, const Shape& i) {
         const auto tent = [&](int64_t coordinate, double size, int64_t pixel) {
           const double at = (((x[1][{i[0], i[2], i[3], coordinate}] + 1) * size) - 1) / 2;
           return std::max(0.0, 1 - std::abs(at - static_cast<double>(pixel)));
         };
         return summed(12, [&](int64_t k) {
           return x[0][{i[0], i[1], k / 4, k % 4}] * tent(1, 3, k / 4) * tent(0, 4, k % 4);
         });
       }});
}

}  // namespace

Rows algebra() {
  Rows rows;
  for (const auto add : {add_products, add_sparse_matmuls, add_sampling}) add(rows);
  return rows;
}

}  // namespace tutti::cases
