#include <algorithm>
#include <cmath>

#include "autograd/cases/rows.h"

namespace tutti::cases {
namespace {

Rows products() {
  const auto product = [](const Tensors& x) { return matmul(x[0], x[1]); };
  const auto plain = [](const Arrays& x, const Shape& i) {
    return summed(x[1].shape[0], [&](int64_t k) { return x[0][{i[0], k}] * x[1][{k, i[1]}]; });
  };
  return {
      {"matmul", {{{5, 7}}, {{7, 3}}}, product, {5, 3}, plain},
      {"matmul_of_a_column_and_a_row", {{{5, 1}}, {{1, 3}}}, product, {5, 3}, plain},
      {"matmul_over_nothing", {{{2, 0}}, {{0, 3}}}, product, {2, 3}, plain},
      {"matmul_of_integers",
       {integers({2, 4}, -5, 5), integers({4, 3}, -5, 5)},
       product,
       {2, 3},
       plain},
      {"matmul_of_vectors",
       {{{7}}, {{7}}},
       product,
       {},
       [](const Arrays& x, const Shape&) {
         return summed(7, [&](int64_t k) { return x[0][{k}] * x[1][{k}]; });
       }},
      {"matmul_of_views",
       {{{4, 5}}, {{3, 8}}},
       [](const Tensors& x) { return matmul(transpose(x[0]), transpose(slice(x[1], 1, 1, 8, 2))); },
       {5, 3},
       [](const Arrays& x, const Shape& i) {
         return summed(4, [&](int64_t k) { return x[0][{k, i[0]}] * x[1][{i[1], 1 + (2 * k)}]; });
       }},
      {"matmul_with_broadcast_batches",
       {{{2, 1, 3, 4}}, {{3, 4, 2}}},
       product,
       {2, 3, 3, 2},
       [](const Arrays& x, const Shape& i) {
         return summed(4,
                       [&](int64_t k) { return x[0][{i[0], 0, i[2], k}] * x[1][{i[1], k, i[3]}]; });
       }},
      {"linear",
       {{{2, 3, 5}}, {{4, 5}}, {{4}}},
       [](const Tensors& x) { return linear(x[0], x[1], x[2]); },
       {2, 3, 4},
       [](const Arrays& x, const Shape& i) {
         return x[2][{i[2]}] +
                summed(5, [&](int64_t k) { return x[0][{i[0], i[1], k}] * x[1][{i[2], k}]; });
       }},
  };
}

/// The element of x under one tap of the window at output position `place`, in `channel`, or
/// nothing in the padding.
template <typename Options>
std::optional<double> tapped(const Array& x, Shape place, int64_t channel, const Shape& tap,
                             const Options& options) {
  const auto along = [](const Shape& values, size_t axis) { return values[axis % values.size()]; };
  place[1] = channel;
  for (size_t axis = 0; axis < tap.size(); ++axis) {
    int64_t& at = place[axis + 2];
    at = (at * along(options.stride, axis)) - along(options.padding, axis) +
         (tap[axis] * along(options.dilation, axis));
    if (at < 0 || at >= x.shape[axis + 2]) return std::nullopt;
  }
  return x[place];
}

OpCase convolution(std::string name, const Shape& input, const Shape& weight,
                   const ConvOptions& options, Shape output) {
  return {std::move(name),
          {{input, -1, 1}, {weight, -1, 1}, {{weight[0]}}},
          [options](const Tensors& x) { return conv(x[0], x[1], x[2], options); },
          std::move(output),
          [=](const Arrays& x, const Shape& i) {
            const int64_t group = i[1] * options.groups / weight[0];
            double total = x[2][{i[1]}];
            for_each_index({weight.begin() + 1, weight.end()}, [&](Shape k) {
              const auto seen =
                  tapped(x[0], i, (group * weight[1]) + k[0], {k.begin() + 1, k.end()}, options);
              k.insert(k.begin(), i[1]);
              total += seen.value_or(0) * x[1][k];
            });
            return total;
          }};
}

/// Two groups, each from 2 channels to 3, with a stride of 2 and a padding of 1.
double transposed_convolution(const Arrays& x, const Shape& i) {
  double total = x[2][{i[1]}];
  for_each_index({2, 3, 2, 3, 2}, [&](const Shape& k) {
    const int64_t channel = (i[1] / 3 * 2) + k[0];
    if ((2 * k[1]) + k[3] - 1 == i[2] && (2 * k[2]) + k[4] - 1 == i[3]) {
      total += x[0][{i[0], channel, k[1], k[2]}] * x[1][{channel, i[1] % 3, k[3], k[4]}];
    }
  });
  return total;
}

OpCase pooling(std::string name, Pooling kind, const Shape& input, const PoolOptions& options,
               Shape output) {
  return {std::move(name),
          {{input}},
          [=](const Tensors& x) {
            return kind == Pooling::max ? max_pool(x[0], options) : average_pool(x[0], options);
          },
          std::move(output),
          [=](const Arrays& x, const Shape& i) {
            double greatest = -HUGE_VAL;
            double total = 0;
            for_each_index(options.size, [&](const Shape& tap) {
              const auto seen = tapped(x[0], i, i[1], tap, options);
              greatest = std::max(greatest, seen.value_or(-HUGE_VAL));
              total += seen.value_or(0);
            });
            return kind == Pooling::max ? greatest
                                        : total / static_cast<double>(element_count(options.size));
          }};
}

Rows windows() {
  return {
      convolution("conv", {2, 3, 5, 4}, {4, 3, 3, 3}, {.padding = {1}}, {2, 4, 5, 4}),
      convolution("conv_of_one_channel", {2, 1, 5, 5}, {9, 1, 3, 3}, {.padding = {1}},
                  {2, 9, 5, 5}),
      convolution("conv_pointwise", {2, 8, 2, 3}, {8, 8, 1, 1}, {}, {2, 8, 2, 3}),
      convolution("conv_strided", {2, 2, 7, 6}, {3, 2, 3, 2}, {.stride = {2, 3}, .padding = {1, 0}},
                  {2, 3, 4, 2}),
      convolution("conv_dilated", {1, 2, 7, 7}, {2, 2, 3, 3}, {.padding = {1}, .dilation = {2}},
                  {1, 2, 5, 5}),
      convolution("conv_grouped", {2, 4, 4, 4}, {6, 2, 2, 2}, {.groups = 2}, {2, 6, 3, 3}),
      convolution("conv_depthwise", {1, 8, 5, 5}, {8, 1, 3, 3},
                  {.stride = {2}, .padding = {1}, .groups = 8}, {1, 8, 3, 3}),
      convolution("conv_1d", {2, 3, 9}, {2, 3, 4}, {.stride = {2}, .padding = {1}}, {2, 2, 4}),
      convolution("conv_3d", {1, 2, 3, 4, 3}, {2, 2, 2, 2, 2}, {}, {1, 2, 2, 3, 2}),
      {"conv_transpose",
       {{{2, 4, 3, 2}, -1, 1}, {{4, 3, 3, 2}, -1, 1}, {{6}}},
       [](const Tensors& x) {
         return conv_transpose(x[0], x[1], x[2], {.stride = {2}, .padding = {1}, .groups = 2},
                               {1, 0});
       },
       {2, 6, 6, 2},
       transposed_convolution},
      pooling("max_pool", Pooling::max, {2, 17, 4, 5}, {{2, 2}, {2}}, {2, 17, 2, 2}),
      pooling("max_pool_overlapping", Pooling::max, {2, 3, 5, 5}, {{3, 3}, {2}, {1}}, {2, 3, 3, 3}),
      pooling("max_pool_dilated_1d", Pooling::max, {2, 2, 9}, {{3}, {1}, {0}, {2}}, {2, 2, 5}),
      pooling("average_pool", Pooling::average, {2, 17, 4, 4}, {{3, 3}, {2}, {1}}, {2, 17, 2, 2}),
      pooling("average_pool_3d", Pooling::average, {1, 2, 3, 4, 2}, {{2, 2, 2}, {1}},
              {1, 2, 2, 3, 1}),
      {"global_average_pool",
       {{{2, 3, 2, 2}}},
       [](const Tensors& x) { return global_average_pool(x[0]); },
       {2, 3, 1, 1},
       [](const Arrays& x, const Shape& i) {
         return summed(4, [&](int64_t k) { return x[0][{i[0], i[1], k / 2, k % 2}]; }) / 4;
       }},
      {"max_pool_of_relu",
       {{{2, 9, 6}}},
       [](const Tensors& x) { return max_pool(relu(x[0]), {{2}, {1}}); },
       {2, 9, 5},
       [](const Arrays& x, const Shape& i) {
         return std::max({0.0, x[0][i], x[0][{i[0], i[1], i[2] + 1}]});
       }},
      {"global_max_pool",
       {{{2, 3, 2}}},
       [](const Tensors& x) { return global_max_pool(x[0]); },
       {2, 3, 1},
       [](const Arrays& x, const Shape& i) {
         return std::max(x[0][{i[0], i[1], 0}], x[0][{i[0], i[1], 1}]);
       }},
  };
}

}  // namespace

Rows contractions() {
  Rows rows = products();
  std::ranges::move(windows(), std::back_inserter(rows));
  return rows;
}

}  // namespace tutti::cases
