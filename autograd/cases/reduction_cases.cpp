#include <algorithm>
#include <cmath>
#include <numeric>

#include "autograd/cases/rows.h"
#include "core/graph/trace.h"
#include "core/ops/composites/linear_cross_entropy.h"

namespace tutti::cases {
namespace {

using Numbers = std::vector<double>;

/// The elements that differ from `index` only along the axes.
Numbers along(const Array& x, Shape index, const Axes& axes) {
  Shape extent;
  for (const int axis : axes) extent.push_back(x.shape[axis]);
  Numbers numbers;
  for_each_index(extent, [&](const Shape& inner) {
    for (size_t i = 0; i < axes.size(); ++i) index[axes[i]] = inner[i];
    numbers.push_back(x[index]);
  });
  return numbers;
}

double total(const Numbers& x) { return std::accumulate(x.begin(), x.end(), 0.0); }
double average(const Numbers& x) { return total(x) / static_cast<double>(x.size()); }
double multiplied(const Numbers& x) {
  return std::accumulate(x.begin(), x.end(), 1.0, std::multiplies{});
}
double least(const Numbers& x) { return std::ranges::min(x); }
double greatest(const Numbers& x) { return std::isnan(total(x)) ? NAN : std::ranges::max(x); }

double variance(Numbers x) {
  const double centre = average(x);
  for (double& number : x) number = std::pow(number - centre, 2);
  return average(x);
}

double log_sum_exp(Numbers x) {
  const double peak = greatest(x);
  for (double& number : x) number = std::exp(number - peak);
  return peak + std::log(total(x));
}

OpCase reduction(std::string name, const Argument& x, const Axes& axes,
                 Tensor (*op)(const Tensor&, const Axes&, KeepAxes),
                 const std::function<double(const Numbers&)>& formula, Use use = Use::everything) {
  Shape shape = x.shape;
  for (const int axis : axes) shape[axis] = 1;
  return {
      std::move(name),
      {x},
      [op, axes](const Tensors& in) { return op(in[0], axes, KeepAxes::yes); },
      shape,
      [formula, axes](const Arrays& in, const Shape& i) { return formula(along(in[0], i, axes)); },
      use};
}

Rows primitives() {
  const Argument x{{3, 5, 11}};
  const auto first_greatest = [](const Tensor& in, const Axes& axes, KeepAxes keep) {
    return argmax(in, axes[0], keep);
  };
  const auto first_least = [](const Tensor& in, const Axes& axes, KeepAxes keep) {
    return argmin(in, axes[0], keep);
  };
  return {
      reduction("sum_of_rows", x, {2}, sum, total),
      reduction("sum_of_columns", x, {0, 1}, sum, total),
      reduction("sum_of_middle_axis", x, {1}, sum, total),
      reduction("sum_of_outer_and_inner_axes", x, {0, 2}, sum, total),
      reduction("sum_of_long_rows", {{3, 1100}}, {1}, sum, total, Use::values),
      reduction("sum_of_long_columns", {{700, 9}}, {0}, sum, total, Use::values),
      reduction("sum_of_wide_columns", {{3, 1100}}, {0}, sum, total, Use::values),
      reduction("sum_of_everything", {{70, 1000}}, {0, 1}, sum, total, Use::values),
      reduction("sum_of_nothing", {{3, 0}}, {1}, sum, total),
      reduction("sum_of_integers", integers({3, 11}, -9, 9), {1}, sum, total),
      reduction("mean", x, {1, 2}, mean, average),
      reduction("product", {{4, 3}}, {1}, product, multiplied),
      reduction("product_with_a_zero", listed({2, 0, -1.5}), {0}, product, multiplied),
      reduction("max", x, {2}, max, greatest),
      reduction("max_with_a_nan", listed({1, 2, NAN, 4, 5, 6, 7, 8, 9, 10}), {0}, max, greatest,
                Use::values),
      reduction("max_of_negative_integers", integers({3, 5}, -9, -1, DType::int32), {1}, max,
                greatest),
      reduction("min", x, {0, 1}, min, least),
      reduction("argmax_with_ties", integers({6, 9}, 0, 3, DType::int32), {1}, first_greatest,
                [](const Numbers& in) { return std::ranges::max_element(in) - in.begin(); }),
      reduction("argmin", x, {1}, first_least,
                [](const Numbers& in) { return std::ranges::min_element(in) - in.begin(); }),
  };
}

OpCase largest(std::string name, const Argument& x, int64_t count) {
  const auto chosen = [count](const Arrays& in, const Shape& i) {
    const Numbers& all = in[0].values;
    std::vector<int64_t> order(all.size());
    std::iota(order.begin(), order.end(), 0);
    const auto precedes = [&](int64_t a, int64_t b) {
      return std::pair(-std::abs(all[a]), a) < std::pair(-std::abs(all[b]), b);
    };
    std::partial_sort(order.begin(), order.begin() + count, order.end(), precedes);
    std::sort(order.begin(), order.begin() + count);
    return static_cast<double>(order[i[0]]);
  };
  return {std::move(name),
          {x},
          [count](const Tensors& in) { return largest_magnitudes(in[0], count); },
          {count},
          chosen,
          Use::training};
}

OpCase running_total(std::string name, const Argument& x, int axis, Use use = Use::everything) {
  return {std::move(name),
          {x},
          [axis](const Tensors& in) { return cumulative_sum(in[0], axis); },
          x.shape,
          [axis](const Arrays& in, const Shape& i) {
            Numbers line = along(in[0], i, {axis});
            line.resize(i[axis] + 1);
            return total(line);
          },
          use};
}

OpCase sorting(std::string name, const Argument& x, int axis, Order order,
               Use use = Use::everything) {
  const auto position = [axis, order](const Arrays& in, const Shape& i) {
    const Numbers line = along(in[0], i, {axis});
    std::vector<int64_t> positions(line.size());
    std::iota(positions.begin(), positions.end(), 0);
    std::ranges::stable_sort(positions, {}, [&](int64_t at) {
      const double key = std::isnan(line[at]) ? HUGE_VAL : line[at];
      return order == Order::ascending ? key : -key;
    });
    return static_cast<double>(positions[i[axis]]);
  };
  return {std::move(name),
          {x},
          [axis, order](const Tensors& in) { return argsort(in[0], axis, order); },
          x.shape,
          position,
          use};
}

Rows lines() {
  return {
      running_total("cumulative_sum", {{3, 5, 4}}, 1),
      running_total("cumulative_sum_of_long_rows", integers({2, 300}, -9, 9), 1, Use::values),
      sorting("argsort", {{3, 7, 2}}, 1, Order::ascending, Use::values),
      sorting("argsort_with_ties", integers({2, 19}, 0, 4), 1, Order::descending),
      sorting("argsort_of_one", integers({3, 1}, 0, 4), 1, Order::ascending),
      // ONNX does not say where a NaN goes.
      sorting("argsort_with_nans", listed({2, NAN, -1, NAN}), 0, Order::descending, Use::training),
  };
}

Rows composites() {
  const Argument image{{3, 4, 2, 5}};
  const Argument channel{{4}};
  const auto spread = [](const Tensor& x, const Axes& axes, KeepAxes keep) {
    return moments(x, axes, keep).variance;
  };
  const auto normalised = [](const Arrays& x, const Shape& i, double mean, double variance) {
    return ((x[0][i] - mean) / std::sqrt(variance + 1e-5) * x[1][{i[1]}]) + x[2][{i[1]}];
  };
  const auto log_probability = [](const Arrays& x, const Shape& i) {
    return x[0][i] - log_sum_exp(along(x[0], i, {1}));
  };
  const auto negative_log_likelihood = [](const Arrays& x, const Shape& i) {
    const Numbers logits = along(x[0], {i[0], 0}, {1});
    return log_sum_exp(logits) - logits[static_cast<size_t>(x[1][i])];
  };
  const auto loss = [](const Tensors& x) { return cross_entropy(x[0], x[1]); };
  return {
      reduction("variance", image, {0, 2, 3}, spread, variance),
      reduction("variance_far_from_zero", {{2, 50}, 1000, 1002, DType::float32}, {1}, spread,
                variance, Use::values),
      {"batch_norm",
       {image, channel, channel, channel, {{4}, 0.5}},
       [](const Tensors& x) { return batch_norm(x[0], x[1], x[2], x[3], x[4]); },
       image.shape,
       [=](const Arrays& x, const Shape& i) {
         return normalised(x, i, x[3][{i[1]}], x[4][{i[1]}]);
       }},
      {"batch_norm_by_its_own_moments",
       {image, channel, channel},
       [](const Tensors& x) {
         const Moments batch = moments(x[0], {0, 2, 3});
         return batch_norm(x[0], x[1], x[2], batch.mean, batch.variance);
       },
       image.shape,
       [=](const Arrays& x, const Shape& i) {
         const Numbers peers = along(x[0], i, {0, 2, 3});
         return normalised(x, i, average(peers), variance(peers));
       }},
      {"layer_norm",
       {image, {{2, 5}}, {{2, 5}}},
       [](const Tensors& x) { return layer_norm(x[0], x[1], x[2]); },
       image.shape,
       [](const Arrays& x, const Shape& i) {
         const Numbers peers = along(x[0], i, {2, 3});
         const double standard = (x[0][i] - average(peers)) / std::sqrt(variance(peers) + 1e-5);
         return (standard * x[1][{i[2], i[3]}]) + x[2][{i[2], i[3]}];
       }},
      {"rms_norm",
       {{{3, 11}}, {{11}}},
       [](const Tensors& x) { return rms_norm(x[0], x[1]); },
       {3, 11},
       [](const Arrays& x, const Shape& i) {
         const Numbers peers = along(x[0], i, {1});
         const double mean_square = variance(peers) + std::pow(average(peers), 2);
         return x[0][i] / std::sqrt(mean_square + 1e-6) * x[1][{i[1]}];
       }},
      {"group_norm",
       {image, channel, channel},
       [](const Tensors& x) { return group_norm(x[0], 2, x[1], x[2]); },
       image.shape,
       [=](const Arrays& x, const Shape& i) {
         const Numbers peers = along({{3, 2, 20}, x[0].values}, {i[0], i[1] / 2, 0}, {2});
         return normalised(x, i, average(peers), variance(peers));
       }},
      {"softmax",
       {{{3, 11}}},
       [](const Tensors& x) { return softmax(x[0]); },
       {3, 11},
       [=](const Arrays& x, const Shape& i) { return std::exp(log_probability(x, i)); }},
      {"log_softmax",
       {{{3, 5, 2}}},
       [](const Tensors& x) { return log_softmax(x[0], 1); },
       {3, 5, 2},
       log_probability},
      {"cross_entropy", {{{6, 11}}, integers({6}, 0, 11)}, loss, {6}, negative_log_likelihood},
      {"linear_cross_entropy",
       {{{11, 3}},
        {.shape = {11, 1}, .dtype = DType::int64, .listed = {4, -1, 0, 2, 2, -100, 1, 3, 0, -1, 4}},
        {{5}},
        {{5, 3}}},
       [](const Tensors& x) {
         op::LinearCrossEntropy layer(5, /*adds_bias=*/true, {});
         layer.chunk_elements = 20;
         return cast(perform(layer, x)[0], x[0].dtype());
       },
       {11, 1},
       [](const Arrays& x, const Shape& i) {
         Numbers logits = x[2].values;
         for_each_index(x[3].shape,
                        [&](const Shape& at) { logits[at[0]] += x[0][{i[0], at[1]}] * x[3][at]; });
         return x[1][i] < 0 ? 0 : log_sum_exp(logits) - logits[static_cast<size_t>(x[1][i])];
       },
       Use::training},
      {"cross_entropy_of_large_logits",
       {{{6, 11}, -500, 500}, integers({6}, 0, 11)},
       loss,
       {6},
       negative_log_likelihood,
       Use::values},
  };
}

}  // namespace

Rows reductions() {
  Rows rows = primitives();
  rows.push_back(largest("largest", {{9000}, -2, 2, DType::float32}, 11));
  rows.push_back(largest("largest_with_ties", integers({300}, -3, 4), 100));
  rows.push_back(largest("largest_of_all", integers({5}, 0, 2), 5));
  std::ranges::move(lines(), std::back_inserter(rows));
  std::ranges::move(composites(), std::back_inserter(rows));
  return rows;
}

}  // namespace tutti::cases
