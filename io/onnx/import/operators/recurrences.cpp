// RNN, GRU and LSTM. The forms that PyTorch has run as one `recur` for each direction, and the rest
// are unrolled.

#include <algorithm>
#include <cctype>
#include <cmath>

#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

struct Activation {
  std::string name;  ///< In lower case.
  double alpha = 0;
  double beta = 0;

  Tensor operator()(const Tensor& x) const {
    if (name == "relu") return relu(x);
    if (name == "tanh") return tanh(x);
    if (name == "sigmoid") return sigmoid(x);
    if (name == "softsign") return softsign(x);
    if (name == "softplus") return softplus(x);
    if (name == "leakyrelu") return leaky_relu(x, alpha);
    if (name == "thresholdedrelu") return where(x > alpha, x, 0);
    if (name == "elu") return elu(x, alpha);
    if (name == "scaledtanh") return tanh(x * beta) * alpha;
    const Tensor line = (x * alpha) + beta;
    return name == "affine" ? line : clamp(line, 0, 1);
  }
};

std::vector<Activation> activations_of(NodeView& node, const Names& defaults) {
  // The defaults of the parameters that each takes. The lists hold only those that are taken.
  static const std::map<std::string, std::vector<double>> known{{"relu", {}},
                                                                {"tanh", {}},
                                                                {"sigmoid", {}},
                                                                {"softsign", {}},
                                                                {"softplus", {}},
                                                                {"leakyrelu", {0.01}},
                                                                {"thresholdedrelu", {1}},
                                                                {"elu", {1}},
                                                                {"scaledtanh", {1, 1}},
                                                                {"affine", {1, 0}},
                                                                {"hardsigmoid", {0.2, 0.5}}};
  using Reals = std::vector<double>;
  std::array lists{node.attribute<Reals>("activation_alpha", Reals()),
                   node.attribute<Reals>("activation_beta", Reals())};
  Names names = node.attribute<Names>("activations", defaults);
  node.require(names.size() >= defaults.size(), "it has too few activations");
  names.resize(defaults.size());
  std::vector<Activation> activations;
  for (std::string& name : names) {
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    const auto found = known.find(name);
    node.require(found != known.end(), "the activation '" + name + "' is not supported");
    Reals parameters = found->second;
    for (size_t i = 0; i < parameters.size() && !lists.at(i).empty(); ++i) {
      parameters[i] = lists.at(i).front();
      lists.at(i).erase(lists.at(i).begin());
    }
    parameters.resize(2);
    activations.push_back({name, parameters[0], parameters[1]});
  }
  return activations;
}

/// One direction, with its gates in PyTorch's order.
struct Direction {
  CellWeights weights;
  Tensor peepholes;  ///< [3, H] for the input, output and forget gates, or undefined.
  std::vector<Activation> activations;
};

class RecurrentLayer {
 public:
  /// `order` holds the place in ONNX of each of PyTorch's gates.
  RecurrentLayer(NodeView& node, Cell cell, Shape order, Names usual)
      : node_(node), cell_(cell), order_(std::move(order)), usual_(std::move(usual)) {}

  Tensors run() {
    const Tensor x = time_major(node_.ranked(0, 3));
    const std::string direction =
        node_.choice("direction", {"forward", "reverse", "bidirectional"});
    const int64_t directions = direction == "bidirectional" ? 2 : 1;
    const int64_t rows = gate_count(cell_) * units_;
    node_.require(node_.integer("hidden_size", units_) == units_ && x.size(0) > 0 &&
                      node_[1].shape() == Shape{directions, rows, x.size(2)} &&
                      node_[2].shape() == Shape{directions, rows, units_},
                  "the weights do not fit the input and the hidden size");
    Names defaults = usual_;
    if (directions == 2) defaults.insert(defaults.end(), usual_.begin(), usual_.end());
    const std::vector<Activation> activations = activations_of(node_, defaults);

    std::vector<Tensors> results(cell_ == Cell::lstm ? 3 : 2);
    for (int64_t d = 0; d < directions; ++d) {
      const bool is_reversed = d == 1 || direction == "reverse";
      const auto ordered = [&](const Tensor& steps) {
        if (!is_reversed) return steps;
        return lengths_.defined() ? reversed_within(steps, 0, 1, lengths_) : flip(steps, 0);
      };
      const Recurred recurred = run(ordered(x), direction_of(d, activations), first_states(d, x));
      results[0].push_back(ordered(recurred.states));
      for (size_t i = 0; i < recurred.last.size(); ++i) results[i + 1].push_back(recurred.last[i]);
    }
    Tensors outputs{is_batch_major_ ? move_axis(stack(results[0], 1), 2, 0) : stack(results[0], 1)};
    for (size_t i = 1; i < results.size(); ++i) outputs.push_back(time_major(stack(results[i])));
    return outputs;
  }

 private:
  Tensor time_major(const Tensor& x) const { return is_batch_major_ ? transpose(x, 0, 1) : x; }
  Tensor gate(const Tensor& gates, int axis, int64_t i) const {
    return slice(gates, axis, i * units_, (i + 1) * units_);
  }

  Tensor reordered(const Tensor& gates) const {
    Tensors parts;
    for (const int64_t i : order_) parts.push_back(gate(gates, 0, i));
    return concat(parts);
  }

  Direction direction_of(int64_t d, const std::vector<Activation>& activations) {
    const int64_t rows = gate_count(cell_) * units_;
    const Tensor biases = node_.has(3) ? reshape(select(node_[3], 0, d), {2, rows})
                                       : zeros({node_[0].dtype(), {2, rows}});
    const auto first = activations.begin() + (d * std::ssize(usual_));
    const bool peeps = cell_ == Cell::lstm && node_.has(7);
    return {{reordered(select(node_[1], 0, d)), reordered(select(node_[2], 0, d)),
             reordered(select(biases, 0, 0)), reordered(select(biases, 0, 1))},
            peeps ? reshape(select(node_[7], 0, d), {3, units_}) : Tensor(),
            {first, first + std::ssize(usual_)}};
  }

  Tensors first_states(int64_t d, const Tensor& x) {
    const TensorType type{x.dtype(), {x.size(1), units_}};
    Tensors states;
    for (size_t input = 5; input <= (cell_ == Cell::lstm ? 6 : 5); ++input) {
      states.push_back(node_.has(input) ? select(time_major(node_.ranked(input, 3)), 0, d)
                                        : zeros(type));
      node_.require(states.back().type() == type, "an initial state does not fit the batch");
    }
    return states;
  }

  Recurred run(const Tensor& x, const Direction& direction, const Tensors& first) {
    const bool is_relu = cell_ == Cell::tanh && direction.activations[0].name == "relu";
    const bool is_usual =
        is_relu || std::ranges::equal(direction.activations, usual_, {}, &Activation::name);
    node_.interpreter().spend(x.size(0) * 4);
    if (is_usual && !lengths_.defined() && !direction.peepholes.defined() && std::isinf(clip_) &&
        resets_last_) {
      return recur(is_relu ? Cell::relu : cell_, x, direction.weights, first);
    }
    const Tensor inputs = linear(x, direction.weights.input, direction.weights.input_bias);
    Tensors state = first;
    Tensors outputs;
    for (int64_t t = 0; t < x.size(0); ++t) {
      node_.interpreter().spend(16);
      const Tensors next = step(select(inputs, 0, t), direction, state);
      const Tensor is_live = lengths_.defined() ? unsqueeze(cast(lengths_, DType::int64) > t, 1)
                                                : ones({DType::boolean, {}});
      for (size_t i = 0; i < state.size(); ++i) state[i] = where(is_live, next[i], state[i]);
      outputs.push_back(where(is_live, next[0], 0));
    }
    return {stack(outputs), state};
  }

  Tensors step(const Tensor& input, const Direction& direction, const Tensors& state) const {
    const auto activate = [&](size_t which, const Tensor& x) {
      return direction.activations[which](std::isinf(clip_) ? x : clamp(x, -clip_, clip_));
    };
    const CellWeights& weights = direction.weights;
    const Tensor recurrent = linear(state[0], weights.hidden, weights.hidden_bias);
    const Tensor gates = input + recurrent;
    if (cell_ == Cell::tanh) return {activate(0, gates)};
    if (cell_ == Cell::gru) {
      const Tensor reset = activate(0, gate(gates, 1, 0));
      const Tensor update = activate(0, gate(gates, 1, 1));
      const Tensor memory = resets_last_ ? reset * gate(recurrent, 1, 2)
                                         : linear(reset * state[0], gate(weights.hidden, 0, 2),
                                                  gate(weights.hidden_bias, 0, 2));
      return {((1 - update) * activate(1, gate(input, 1, 2) + memory)) + (update * state[0])};
    }
    const auto opening = [&](int64_t which, int64_t peephole, const Tensor& cell) {
      const Tensor sum = gate(gates, 1, which);
      return activate(0, direction.peepholes.defined()
                             ? sum + (select(direction.peepholes, 0, peephole) * cell)
                             : sum);
    };
    const Tensor cell = (opening(1, 2, state[1]) * state[1]) +
                        (opening(0, 0, state[1]) * activate(1, gate(gates, 1, 2)));
    return {opening(3, 1, cell) * direction.activations[2](cell), cell};
  }

  NodeView& node_;
  Cell cell_;
  Shape order_;
  Names usual_;
  int64_t units_ = node_.narrow({node_.ranked(2, 3).size(2)})[0];
  Tensor lengths_ = node_.optional(4);
  bool is_batch_major_ = node_.flag("layout");
  bool resets_last_ = cell_ != Cell::gru || node_.flag("linear_before_reset");
  double clip_ = node_.real("clip", HUGE_VAL);
};

Tensors lstm(NodeView& node) {
  node.require(!node.flag("input_forget"), "input_forget is not supported");
  return RecurrentLayer(node, Cell::lstm, {0, 2, 3, 1}, {"sigmoid", "tanh", "tanh"}).run();
}

Tensors gru(NodeView& node) {
  return RecurrentLayer(node, Cell::gru, {1, 0, 2}, {"sigmoid", "tanh"}).run();
}
Tensors rnn(NodeView& node) { return RecurrentLayer(node, Cell::tanh, {0}, {"tanh"}).run(); }

}  // namespace

Operators recurrences() {
  return {
      {.name = "RNN", .lower = rnn, .settings = {5}},
      {.name = "GRU", .lower = gru, .settings = {5}},
      {.name = "LSTM", .lower = lstm, .settings = {5, 6}, .limits = "not `input_forget`"},
  };
}

}  // namespace tutti::onnx_import
