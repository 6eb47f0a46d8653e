#include <algorithm>
#include <cmath>

#include "autograd/cases/rows.h"

namespace tutti::cases {
namespace {

using Numbers = std::vector<double>;

/// What is added to the score of query i[2] and a key.
using ScoreShift = std::function<double(const Arrays&, const Shape& i, int64_t key)>;

using OptionsOf = std::function<AttentionOptions(const Tensors&)>;

OpCase attention_row(std::string name, std::vector<Argument> arguments, bool is_causal,
                     const ScoreShift& shift = {}, const OptionsOf& options = {}) {
  Shape shape = arguments[0].shape;
  shape[3] = arguments[2].shape[3];
  const auto op = [=](const Tensors& x) {
    return attention(
        x[0], x[1], x[2],
        options ? options(x) : AttentionOptions{x.size() > 3 ? x[3] : Tensor(), is_causal});
  };
  const auto expected = [=](const Arrays& x, const Shape& i) {
    const int64_t group = i[1] / (x[0].shape[1] / x[1].shape[1]);
    const int64_t width = x[0].shape[3];
    double total = 0;
    double weighted = 0;
    for (int64_t key = 0; key < x[1].shape[2] && (!is_causal || key <= i[2]); ++key) {
      double score = 0;
      for (int64_t d = 0; d < width; ++d) {
        score += x[0][{i[0], i[1], i[2], d}] * x[1][{i[0], group, key, d}];
      }
      const double power = std::exp((score / std::sqrt(width)) + (shift ? shift(x, i, key) : 0));
      total += power;
      weighted += power * x[2][{i[0], group, key, i[3]}];
    }
    return total > 0 ? weighted / total : 0;
  };
  return {std::move(name), std::move(arguments), op, shape, expected};
}

double hidden_unless(bool is_seen) { return is_seen ? 0 : -HUGE_VAL; }

/// Their heads are as wide as cuDNN needs.
Rows masked_attentions() {
  const Argument one{{1, 2, 7, 8}};
  const Argument two{{2, 2, 7, 8}};
  const auto listed = [](std::vector<double> numbers) {
    return Argument{
        .shape = {std::ssize(numbers)}, .dtype = DType::int64, .listed = std::move(numbers)};
  };
  const Argument boundaries = listed({0, 2, 2, 6, 7});
  const auto in_document = [](const Arrays& x, const Shape& i, int64_t key) {
    return hidden_unless(std::ranges::none_of(x[3].values, [&](double start) {
      return (start <= static_cast<double>(key)) != (start <= static_cast<double>(i[2]));
    }));
  };
  const Argument left_padding{.shape = {2, 1, 1, 7},
                              .dtype = DType::boolean,
                              .listed = {0, 0, 1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 0, 0}};
  return {
      attention_row("attention_with_left_padding", {two, two, two, left_padding}, true,
                    [](const Arrays& x, const Shape& i, int64_t key) {
                      return std::log(x[3][{i[0], 0, 0, key}]);
                    }),
      attention_row(
          "attention_in_a_window", {two, two, two}, true,
          [](const Arrays&, const Shape& i, int64_t key) { return hidden_unless(i[2] - key < 3); },
          [](const Tensors&) { return AttentionOptions{.is_causal = true, .window = 3}; }),
      attention_row("attention_in_documents", {one, one, one, boundaries}, false, in_document,
                    [](const Tensors& x) { return AttentionOptions{.boundaries = x[3]}; }),
      attention_row(
          "attention_in_causal_documents", {one, {{1, 1, 7, 8}}, {{1, 1, 7, 8}}, boundaries}, true,
          in_document,
          [](const Tensors& x) { return AttentionOptions{.is_causal = true, .boundaries = x[3]}; }),
      attention_row(
          "attention_to_a_cache", {{{2, 2, 2, 8}}, two, two, listed({4, 1})}, false,
          [](const Arrays& x, const Shape& i, int64_t key) {
            return hidden_unless(static_cast<double>(key - i[2]) <= x[3][{i[0]}]);
          },
          [](const Tensors& x) { return AttentionOptions{.is_causal = true, .offsets = x[3]}; })};
}

Rows attentions() {
  const Argument queries{{2, 2, 3, 4}};
  const Argument keys{{2, 2, 5, 4}};
  const Argument values{{2, 2, 5, 3}};
  const Argument padding{
      .shape = {2, 1, 1, 5}, .dtype = DType::boolean, .listed = {1, 0, 1, 1, 0, 0, 0, 0, 0, 0}};
  return {
      attention_row("attention", {queries, keys, values}, false),
      attention_row("attention_that_is_causal", {keys, keys, values}, true),
      attention_row("attention_in_groups", {{{1, 4, 3, 2}}, {{1, 2, 5, 2}}, {{1, 2, 5, 3}}}, true),
      attention_row("attention_as_wide_as_cudnn_needs",
                    {{{1, 2, 3, 8}}, {{1, 1, 3, 8}}, {{1, 1, 3, 8}}}, true),
      attention_row("attention_with_a_bias", {queries, keys, values, {{3, 5}}}, false,
                    [](const Arrays& x, const Shape& i, int64_t key) { return x[3][{i[2], key}]; }),
      attention_row("attention_with_padding", {queries, keys, values, padding}, false,
                    [](const Arrays& x, const Shape& i, int64_t key) {
                      return std::log(x[3][{i[0], 0, 0, key}]);
                    }),
      {"rotate_by_position",
       {{{2, 5, 6}}},
       [](const Tensors& x) { return rotate_by_position(x[0], 100); },
       {2, 5, 6},
       [](const Arrays& x, const Shape& i) {
         const int64_t pair = i[2] % 3;
         const double angle =
             static_cast<double>(i[1]) / std::pow(100, static_cast<double>(pair) / 3);
         const double a = x[0][{i[0], i[1], pair}];
         const double b = x[0][{i[0], i[1], pair + 3}];
         const double turned = std::atan2(b, a) + angle;
         return std::hypot(a, b) * (i[2] < 3 ? std::cos(turned) : std::sin(turned));
       }},
  };
}

constexpr int64_t kSteps = 3;
constexpr int64_t kInputs = 2;
constexpr int64_t kUnits = 3;

/// Takes one sample's state and cell through step t. The arguments are those of `op::Recurrence`,
/// but that x is [N, T, I].
void advance(Cell cell, const Arrays& x, int64_t sample, int64_t t, Numbers& state,
             Numbers& memory) {
  const Numbers earlier = state;
  for (int64_t unit = 0; unit < kUnits; ++unit) {
    Numbers fed;
    Numbers recalled;
    for (int64_t row = unit; row < gate_count(cell) * kUnits; row += kUnits) {
      fed.push_back(x[3][{row}]);
      recalled.push_back(x[4][{row}]);
      for (int64_t k = 0; k < kInputs; ++k) fed.back() += x[1][{row, k}] * x[0][{sample, t, k}];
      for (int64_t k = 0; k < kUnits; ++k) recalled.back() += x[2][{row, k}] * earlier[k];
    }
    const auto gate = [&](int k) { return logistic(fed[k] + recalled[k]); };
    if (cell == Cell::tanh) state[unit] = std::tanh(fed[0] + recalled[0]);
    if (cell == Cell::relu) state[unit] = std::max(0.0, fed[0] + recalled[0]);
    if (cell == Cell::gru) {
      const double fresh = std::tanh(fed[2] + (gate(0) * recalled[2]));
      state[unit] = ((1 - gate(1)) * fresh) + (gate(1) * earlier[unit]);
    }
    if (cell == Cell::lstm) {
      memory[unit] = (gate(1) * memory[unit]) + (gate(0) * std::tanh(fed[2] + recalled[2]));
      state[unit] = gate(3) * std::tanh(memory[unit]);
    }
  }
}

/// The result is each step's state, and then the last of what is carried: a state or a cell.
OpCase recurrence_row(std::string name, Cell cell, bool starts_from_zeros = false) {
  const int64_t rows = gate_count(cell) * kUnits;
  std::vector<Argument> arguments{{{2, kSteps, kInputs}},
                                  {{rows, kInputs}, -1, 1},
                                  {{rows, kUnits}, -1, 1},
                                  {{rows}, -1, 1},
                                  {{rows}, -1, 1}};
  if (!starts_from_zeros)
    arguments.insert(arguments.end(), carried_count(cell), {{2, kUnits}, -1, 1});
  const auto op = [cell](const Tensors& x) {
    const Recurred y =
        recur(cell, transpose(x[0], 0, 1), {x[1], x[2], x[3], x[4]}, {x.begin() + 5, x.end()});
    return concat({transpose(y.states, 0, 1), unsqueeze(y.last.back(), 1)}, 1);
  };
  const auto expected = [=](const Arrays& x, const Shape& i) {
    Numbers state(kUnits);
    Numbers memory(kUnits);
    for (int64_t unit = 0; unit < kUnits && !starts_from_zeros; ++unit) {
      state[unit] = x[5][{i[0], unit}];
      memory[unit] = x.back()[{i[0], unit}];
    }
    for (int64_t t = 0; t <= std::min(i[1], kSteps - 1); ++t)
      advance(cell, x, i[0], t, state, memory);
    return (i[1] == kSteps && cell == Cell::lstm ? memory : state)[i[2]];
  };
  return {std::move(name), arguments, op, {2, kSteps + 1, kUnits}, expected};
}

}  // namespace

Rows sequences() {
  Rows rows = attentions();
  std::ranges::move(masked_attentions(), std::back_inserter(rows));
  rows.insert(rows.end(), {recurrence_row("rnn_with_tanh", Cell::tanh),
                           recurrence_row("rnn_with_relu", Cell::relu),
                           recurrence_row("gru", Cell::gru), recurrence_row("lstm", Cell::lstm),
                           recurrence_row("lstm_from_zeros", Cell::lstm, true)});
  return rows;
}

}  // namespace tutti::cases
