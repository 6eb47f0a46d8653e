#include <algorithm>
#include <cmath>

#include "autograd/cases/rows.h"

namespace tutti::cases {
namespace {

/// An op case whose result takes each element from the position in its one argument that `source`
/// names.
OpCase moved(std::string name, Shape from, Tensor (*op)(const Tensor&), Shape to,
             Shape (*source)(const Shape&)) {
  return {std::move(name),
          {{std::move(from)}},
          [op](const Tensors& x) { return op(x[0]); },
          std::move(to),
          [source](const Arrays& x, const Shape& i) { return x[0][source(i)]; }};
}

int64_t wrapped(double index, int64_t size) { return (static_cast<int64_t>(index) + size) % size; }

Rows views() {
  return {
      moved(
          "reshape", {2, 6}, [](const Tensor& x) { return reshape(x, {2, -1, 2}); }, {2, 3, 2},
          [](const Shape& i) { return Shape{i[0], (2 * i[1]) + i[2]}; }),
      moved(
          "reshape_of_transpose", {3, 4}, [](const Tensor& x) { return flatten(transpose(x)); },
          {12}, [](const Shape& i) { return Shape{i[0] % 3, i[0] / 3}; }),
      moved(
          "permute", {2, 3, 4}, [](const Tensor& x) { return permute(x, {2, 0, 1}); }, {4, 2, 3},
          [](const Shape& i) { return Shape{i[1], i[2], i[0]}; }),
      moved(
          "move_axis", {2, 3, 4}, [](const Tensor& x) { return move_axis(x, 1, -1); }, {2, 4, 3},
          [](const Shape& i) { return Shape{i[0], i[2], i[1]}; }),
      moved(
          "broadcast_to", {3, 1}, [](const Tensor& x) { return broadcast_to(x, {2, 3, 4}); },
          {2, 3, 4}, [](const Shape& i) { return Shape{i[1], 0}; }),
      moved(
          "slice", {3, 9}, [](const Tensor& x) { return slice(x, 1, 1, -1, 3); }, {3, 3},
          [](const Shape& i) { return Shape{i[0], 1 + (3 * i[1])}; }),
      moved(
          "slice_backwards", {3, 9}, [](const Tensor& x) { return slice(x, 1, 7, 2, -2); }, {3, 3},
          [](const Shape& i) { return Shape{i[0], 7 - (2 * i[1])}; }),
      moved(
          "flip", {3, 4}, [](const Tensor& x) { return flip(x, 1); }, {3, 4},
          [](const Shape& i) { return Shape{i[0], 3 - i[1]}; }),
      moved(
          "select", {3, 4}, [](const Tensor& x) { return select(x, 1, -2); }, {3},
          [](const Shape& i) { return Shape{i[0], 2}; }),
  };
}

Rows enlargements() {
  return {
      moved(
          "pad_with_edges", {2, 4}, [](const Tensor& x) { return pad(x, 1, 5, 1, Border::edge); },
          {2, 10}, [](const Shape& i) { return Shape{i[0], std::clamp<int64_t>(i[1] - 5, 0, 3)}; }),
      moved(
          "pad_by_reflection", {2, 4},
          [](const Tensor& x) { return pad(x, 1, 3, 2, Border::reflect); }, {2, 9},
          [](const Shape& i) { return Shape{i[0], 3 - std::abs(3 - std::abs(i[1] - 3))}; }),
      moved(
          "pad_by_wrapping", {2, 4}, [](const Tensor& x) { return pad(x, 1, 1, 2, Border::wrap); },
          {2, 7}, [](const Shape& i) { return Shape{i[0], (i[1] + 3) % 4}; }),
      moved(
          "upsample", {2, 3, 2, 2}, [](const Tensor& x) { return upsample(x, {2, 3}); },
          {2, 3, 4, 6}, [](const Shape& i) { return Shape{i[0], i[1], i[2] / 2, i[3] / 3}; }),
      {"upsample_linearly",
       {{{2, 2, 3, 2}}},
       [](const Tensors& x) { return upsample(x[0], {2, 3}, Interpolation::linear); },
       {2, 2, 6, 6},
       [](const Arrays& x, const Shape& i) {
         const double row = std::clamp(((static_cast<double>(i[2]) + 0.5) / 2) - 0.5, 0.0, 2.0);
         const double column = std::clamp(((static_cast<double>(i[3]) + 0.5) / 3) - 0.5, 0.0, 1.0);
         const auto across = [&](double r) {
           const auto at = static_cast<int64_t>(r);
           return std::lerp(x[0][{i[0], i[1], at, 0}], x[0][{i[0], i[1], at, 1}], column);
         };
         return std::lerp(across(std::floor(row)), across(std::ceil(row)), row - std::floor(row));
       }},
  };
}

}  // namespace

Rows arrangement() {
  Rows rows = views();
  std::ranges::move(enlargements(), std::back_inserter(rows));
  rows.push_back({"pad",
                  {{{3, 4}}},
                  [](const Tensors& x) { return pad(x[0], 1, 2, 1, 0.5); },
                  {3, 7},
                  [](const Arrays& x, const Shape& i) {
                    return i[1] < 2 || i[1] > 5 ? 0.5 : x[0][{i[0], i[1] - 2}];
                  }});
  rows.push_back({"concat",
                  {{{2, 3}}, {{2, 0}}, {{2, 4}}},
                  [](const Tensors& x) { return concat(x, 1); },
                  {2, 7},
                  [](const Arrays& x, const Shape& i) {
                    return i[1] < 3 ? x[0][i] : x[2][{i[0], i[1] - 3}];
                  }});
  rows.push_back({"concat_of_results",
                  {{{2, 4}}},
                  [](const Tensors& x) {
                    const Tensor twice = x[0] * 2;
                    return concat({twice, -x[0], twice});
                  },
                  {6, 4},
                  [](const Arrays& x, const Shape& i) {
                    return x[0][{i[0] % 2, i[1]}] * (i[0] / 2 == 1 ? -1 : 2);
                  }});
  rows.push_back({"stack",
                  {{{3}}, {{3}}},
                  [](const Tensors& x) { return stack(x, 1); },
                  {3, 2},
                  [](const Arrays& x, const Shape& i) { return x[i[1]][{i[0]}]; }});
  rows.push_back(
      {"gather",
       {{{3, 4}}, integers({3, 6}, -4, 4)},
       [](const Tensors& x) { return gather(x[0], 1, x[1]); },
       {3, 6},
       [](const Arrays& x, const Shape& i) { return x[0][{i[0], wrapped(x[1][i], 4)}]; }});
  rows.push_back({"take",
                  {{{5, 3}}, integers({2, 4}, 0, 5, DType::int32)},
                  [](const Tensors& x) { return take(x[0], 0, x[1]); },
                  {2, 4, 3},
                  [](const Arrays& x, const Shape& i) {
                    return x[0][{wrapped(x[1][{i[0], i[1]}], 5), i[2]}];
                  }});
  rows.push_back({"scatter_add",
                  {{{3, 4}}, integers({3, 6}, -4, 4), {{3, 6}}},
                  [](const Tensors& x) { return scatter_add(x[0], 1, x[1], x[2]); },
                  {3, 4},
                  [](const Arrays& x, const Shape& i) {
                    double total = x[0][i];
                    for (int64_t k = 0; k < 6; ++k)
                      total += wrapped(x[1][{i[0], k}], 4) == i[1] ? x[2][{i[0], k}] : 0;
                    return total;
                  }});
  rows.push_back({"scatter",
                  {{{3, 4}}, integers({3, 5}, -4, 4), {{3, 5}}},
                  [](const Tensors& x) { return scatter(x[0], 1, x[1], x[2]); },
                  {3, 4},
                  [](const Arrays& x, const Shape& i) {
                    double last = x[0][i];
                    for (int64_t k = 0; k < 5; ++k)
                      last = wrapped(x[1][{i[0], k}], 4) == i[1] ? x[2][{i[0], k}] : last;
                    return last;
                  }});
  rows.push_back({"scatter_rows",
                  {{{4, 3}}, integers({5, 1}, 0, 4), {{5, 3}}},
                  [](const Tensors& x) { return scatter(x[0], 0, x[1], x[2]); },
                  {4, 3},
                  [](const Arrays& x, const Shape& i) {
                    double last = x[0][i];
                    for (int64_t k = 0; k < 5; ++k)
                      last = wrapped(x[1][{k, 0}], 4) == i[0] ? x[2][{k, i[1]}] : last;
                    return last;
                  }});
  rows.push_back({"crelu",
                  {{{3, 2}}},
                  [](const Tensors& x) { return crelu(x[0]); },
                  {3, 4},
                  [](const Arrays& x, const Shape& i) {
                    return std::max(x[0][{i[0], i[1] % 2}] * (i[1] < 2 ? 1 : -1), 0.0);
                  }});
  return rows;
}

}  // namespace tutti::cases
