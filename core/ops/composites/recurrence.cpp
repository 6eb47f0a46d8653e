// Only the matmul with the hidden weight has to wait for the step before. All others are done for
// the whole sequence at once. Gates are sliced apart before any arithmetic, so that the rest of a
// step fuses into a few loops.

#include "core/ops/composites/recurrence.h"

#include <span>
#include "core/graph/trace.h"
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
  const Tensor from_inputs = linear(x, weights.input, weights.input_bias);
  std::vector<Tensors> series(1 + saved_count(cell));
  Tensors carried = first;
  for (int64_t t = 0; t < x.size(0); ++t) {
    const Tensors kept = cell_step(cell, select(from_inputs, 0, t), weights, carried);
    for (size_t i = 0; i < kept.size(); ++i) series[i].push_back(kept[i]);
    carried = {kept.front(), kept.back()};
  }
  Tensors results;
  for (const Tensors& steps : series) results.push_back(stack(steps));
  if (cell == Cell::lstm) results.insert(results.begin() + 1, carried[1]);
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
  Tensors series{states};
  std::copy_n(in.begin() + (2 * carried), saved_count(cell), std::back_inserter(series));

  Tensors of_inputs(x.size(0));
  Tensors of_states(x.size(0));
  Tensor dstate = zeros(first[0].type());
  Tensor dcell = is_lstm ? in[1] : Tensor();
  for (int64_t t = x.size(0) - 1; t >= 0; --t) {
    Tensors kept;
    for (const Tensor& steps : series) kept.push_back(select(steps, 0, t));
    const Tensor earlier =
        t > 0 ? select(is_lstm ? series.back() : states, 0, t - 1) : first.back();
    const StepGradients back =
        cell_step_gradients(cell, kept, earlier, dstate + select(in[0], 0, t), dcell);
    of_inputs[t] = back.from_input;
    of_states[t] = back.from_state;
    dstate = matmul(back.from_state, weights.hidden);
    if (cell == Cell::gru) dstate = dstate + back.direct;
    dcell = back.direct;
  }

  const Tensor of_input = concat(of_inputs);
  const Tensor of_state = cell == Cell::gru ? concat(of_states) : of_input;
  const Tensor earlier_states = concat({first[0], steps_as_rows(slice(states, 0, 0, -1))});
  Tensors gradients{reshape(matmul(of_input, weights.input), x.shape()),
                    matmul(transpose(of_input), steps_as_rows(x)),
                    matmul(transpose(of_state), earlier_states),
                    sum(of_input, {0}),
                    sum(of_state, {0}),
                    dstate};
  if (is_lstm) gradients.push_back(dcell);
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
