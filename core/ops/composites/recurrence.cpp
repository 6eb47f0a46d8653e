// Only the matmul with the hidden weight has to wait for the step before. All others are done for
// the whole sequence at once. Gates are sliced apart before any arithmetic, so that the rest of a
// step fuses into a few loops.

#include "core/ops/composites/recurrence.h"

#include <span>
#include "core/graph/trace.h"
#include "core/ops/composites/scan.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

struct RecurrenceOperands {
  explicit RecurrenceOperands(std::span<const Tensor> in)
      : x(in[0]), weights{in[1], in[2], in[3], in[4]}, first(in.begin() + 5, in.end()) {}

  Tensor x;
  CellWeights weights;
  Tensors first;
};

/// The state, and then what the gradient needs of the step.
Tensors cell_step(Cell cell, const Tensor& from_input, const CellWeights& weights,
                  const Tensors& carried) {
  const Tensor& state = carried[0];
  const Tensor from_state = linear(state, weights.hidden);
  const auto part = [units = state.size(1)](const Tensor& all, int gate) {
    return slice(all, -1, gate * units, (gate + 1) * units);
  };
  const auto state_part = [&](int gate) {
    return part(from_state, gate) + part(weights.hidden_bias, gate);
  };
  const auto both = [&](int gate) { return part(from_input, gate) + state_part(gate); };

  if (cell == Cell::gru) {
    const Tensor reset = sigmoid(both(0));
    const Tensor update = sigmoid(both(1));
    const Tensor recalled = state_part(2);
    const Tensor fresh = tanh(part(from_input, 2) + (reset * recalled));
    return {fresh + (update * (state - fresh)), reset, update, fresh, recalled};
  }
  if (cell == Cell::lstm) {
    const Tensor input = sigmoid(both(0));
    const Tensor forget = sigmoid(both(1));
    const Tensor fresh = tanh(both(2));
    const Tensor output = sigmoid(both(3));
    const Tensor memory = (forget * carried[1]) + (input * fresh);
    return {output * tanh(memory), input, forget, fresh, output, memory};
  }
  return {cell == Cell::tanh ? tanh(both(0)) : relu(both(0))};
}

struct StepGradients {
  Tensor from_input;  ///< [N, G H]
  Tensor from_state;  ///< The same, but for a GRU's new gate.
  Tensor direct;      ///< Of a GRU's earlier state or an LSTM's earlier cell, past the gates.
};

Tensor through_sigmoid(const Tensor& y, const Tensor& dy) { return dy * y * (1 - y); }
Tensor through_tanh(const Tensor& y, const Tensor& dy) { return dy * (1 - square(y)); }

/// `kept` is what `cell_step` gave, and `earlier` the last of what it took: a state, or an LSTM's
/// cell.
StepGradients cell_step_gradients(Cell cell, const Tensors& kept, const Tensor& earlier,
                                  const Tensor& dstate, const Tensor& dcell) {
  if (cell == Cell::gru) {
    const auto& [reset, update, fresh, recalled] = std::tie(kept[1], kept[2], kept[3], kept[4]);
    const Tensor dfresh = through_tanh(fresh, dstate * (1 - update));
    const Tensor dreset = through_sigmoid(reset, dfresh * recalled);
    const Tensor dupdate = through_sigmoid(update, dstate * (earlier - fresh));
    const Tensor drecalled = dfresh * reset;
    const Tensor direct = dstate * update;
    return {concat({dreset, dupdate, dfresh}, 1), concat({dreset, dupdate, drecalled}, 1), direct};
  }
  if (cell == Cell::lstm) {
    const auto& [input, forget, fresh, output] = std::tie(kept[1], kept[2], kept[3], kept[4]);
    const Tensor shown = tanh(kept[5]);
    const Tensor dmemory = dcell + through_tanh(shown, dstate * output);
    const Tensor direct = dmemory * forget;
    const Tensor dgates =
        concat({through_sigmoid(input, dmemory * fresh), through_sigmoid(forget, dmemory * earlier),
                through_tanh(fresh, dmemory * input), through_sigmoid(output, dstate * shown)},
               1);
    return {dgates, dgates, direct};
  }
  const Tensor dgate =
      cell == Cell::tanh ? through_tanh(kept[0], dstate) : where(kept[0] <= 0, 0, dstate);
  return {dgate, dgate};
}

/// (the gradients of the carries, that of this step's output, `earlier`, `kept`, the hidden weight)
/// -> the gradients of the earlier carries, and those of the gates
Tensors step_back(Cell cell, const Tensors& arguments) {
  const auto rest = std::span(arguments).subspan(carried_count(cell));
  const StepGradients back =
      cell_step_gradients(cell, {rest.begin() + 2, rest.end() - 1}, rest[1], arguments[0] + rest[0],
                          cell == Cell::lstm ? arguments[1] : Tensor());
  const Tensor dstate = matmul(back.from_state, rest.back());
  if (cell == Cell::gru) return {dstate + back.direct, back.from_input, back.from_state};
  if (cell == Cell::lstm) return {dstate, back.direct, back.from_input};
  return {dstate, back.from_input};
}

Tensor steps_as_rows(const Tensor& x) { return reshape(x, {x.size(0) * x.size(1), x.size(2)}); }

}  // namespace

TensorTypes op::Recurrence::result_types(const TypeCheck& in) const {
  const bool is_lstm = cell == Cell::lstm;
  in.require_floats(is_lstm ? 7 : 6);
  const TensorType& x = in.x();
  in.require(x.rank() == 3 && x.shape[0] > 0, "x must be [T, N, I], with at least one step");
  const int64_t units = in.size(in[2], 1);
  const int64_t rows = gate_count(cell) * units;
  in.require(in[1].shape == Shape{rows, x.shape[2]}, "the input weight does not fit");
  in.require(in[2].shape == Shape{rows, units}, "the hidden weight does not fit");
  in.require(in[3].shape == Shape{rows} && in[4] == in[3], "a bias does not fit");
  in.require(in[5].shape == Shape{x.shape[1], units} && in.operands().back() == in[5],
             "the first state must be [N, H]");
  TensorTypes results(1 + saved_count(cell), {x.dtype, in.resized(x.shape, 2, units)});
  if (is_lstm) results.insert(results.begin() + 1, in[6]);
  return results;
}

Tensors op::Recurrence::decompose(const Tensors& in) const {
  const auto [x, weights, first] = RecurrenceOperands(in);
  const auto carries = static_cast<int>(first.size());
  const auto step = [kind = cell, carries](const Tensors& arguments) {
    const auto rest = std::span(arguments).subspan(carries);
    const Tensors kept = cell_step(kind, rest[0], {.hidden = rest[1], .hidden_bias = rest[2]},
                                   {arguments.begin(), arguments.begin() + carries});
    Tensors results{kept.front()};
    if (kind == Cell::lstm) results.push_back(kept.back());
    results.insert(results.end(), kept.begin(), kept.end());
    return results;
  };
  Tensors operands = first;
  operands.insert(operands.end(), {linear(x, weights.input, weights.input_bias), weights.hidden,
                                   weights.hidden_bias});
  const Tensors scanned = perform(Scan(step, carries, 1), operands);
  Tensors results(scanned.begin() + carries, scanned.end());
  if (cell == Cell::lstm) results.insert(results.begin() + 1, scanned[1]);
  return results;
}

Tensors op::Recurrence::gradient(const BackwardPass& pass) const {
  if (pass.has_dy_from(carried_count(cell))) return pass.differentiate_decomposition();
  Tensors carried{pass.dy_or_zeros(0)};
  if (cell == Cell::lstm) carried.push_back(pass.dy_or_zeros(1));
  return perform(RecurrenceGrad(cell), pass.with_forward_pass(carried));
}

TensorTypes op::RecurrenceGrad::result_types(const TypeCheck& in) const {
  const int64_t carried = carried_count(cell);
  return forward_operands(in, Recurrence(cell), carried, carried + saved_count(cell));
}

Tensors op::RecurrenceGrad::decompose(const Tensors& in) const {
  const bool is_lstm = cell == Cell::lstm;
  const int64_t carried = carried_count(cell);
  const auto [x, weights, first] =
      RecurrenceOperands(std::span(in).subspan((2 * carried) + saved_count(cell)));
  const Tensor& states = in[carried];
  const auto saved = std::span(in).subspan(2 * carried, saved_count(cell));
  const auto one_step_earlier = [](const Tensor& series, const Tensor& start) {
    return concat({unsqueeze(start, 0), slice(series, 0, 0, -1)});
  };
  const Tensor earlier_states = one_step_earlier(states, first[0]);

  Tensors operands{zeros(first[0].type())};
  if (is_lstm) operands.push_back(in[1]);
  operands.insert(
      operands.end(),
      {in[0], is_lstm ? one_step_earlier(saved.back(), first[1]) : earlier_states, states});
  operands.insert(operands.end(), saved.begin(), saved.end());
  const auto sequences = static_cast<int>(std::ssize(operands) - carried);
  operands.push_back(weights.hidden);
  const auto step = [kind = cell](const Tensors& arguments) { return step_back(kind, arguments); };
  const Tensors scanned =
      perform(Scan(step, static_cast<int>(carried), sequences, Scan::Direction::reverse), operands);

  const Tensor of_input = steps_as_rows(scanned[carried]);
  const Tensor of_state = steps_as_rows(scanned.back());
  Tensors gradients{reshape(matmul(of_input, weights.input), x.shape()),
                    matmul(transpose(of_input), steps_as_rows(x)),
                    matmul(transpose(of_state), steps_as_rows(earlier_states)),
                    sum(of_input, {0}),
                    sum(of_state, {0}),
                    scanned[0]};
  if (is_lstm) gradients.push_back(scanned[1]);
  return gradients;
}

Recurred recur(Cell cell, const Tensor& x, const CellWeights& weights, const Tensors& first) {
  const auto or_zeros = [&](const Tensor& bias) {
    return bias.defined() ? bias : zeros({x.dtype(), {weights.hidden.size(0)}});
  };
  Tensors operands{x, weights.input, weights.hidden, or_zeros(weights.input_bias),
                   or_zeros(weights.hidden_bias)};
  operands.insert(operands.end(), first.begin(), first.end());
  if (first.empty()) {
    operands.insert(operands.end(), carried_count(cell),
                    zeros({x.dtype(), {x.size(1), weights.hidden.size(1)}}));
  }
  const Tensors results = perform(op::Recurrence{cell}, operands);
  Tensors last{select(results[0], 0, -1)};
  if (cell == Cell::lstm) last.push_back(results[1]);
  return {results[0], last};
}

}  // namespace tutti
