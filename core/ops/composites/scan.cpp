#include "core/ops/composites/scan.h"

#include "core/graph/trace.h"
#include "core/ops/arrangement.h"

namespace tutti::op {

Scan::Scan(Function step, int carry_count, int sequence_count, Direction order)
    : body(std::make_shared<Function>(std::move(step))),
      carries(carry_count),
      sequences(sequence_count),
      direction(order) {}

TensorTypes Scan::step_types(TensorTypes operands) const {
  for (int i = carries; i < first_invariant(); ++i)
    operands[i].shape.erase(operands[i].shape.begin());
  return operands;
}

TensorTypes Scan::result_types(const TypeCheck& in) const {
  in.require(sequences > 0 && std::ssize(in.operands()) >= first_invariant(),
             "it needs a sequence");
  const int64_t steps = in.size(in[carries], 0);
  for (int i = carries; i < first_invariant(); ++i)
    in.require(steps > 0 && in.size(in[i], 0) == steps, "the sequences need one length, above 0");

  const Graph step = trace(*body, step_types(in.operands()));
  TensorTypes results;
  for (const Value output : step.outputs) {
    TensorType& type = results.emplace_back(step.type(output));
    if (std::ssize(results) > carries) type.shape.insert(type.shape.begin(), steps);
  }
  in.require(std::ssize(results) >= carries &&
                 std::equal(results.begin(), results.begin() + carries, in.operands().begin()),
             "a carry must keep its type");
  return results;
}

Tensors Scan::decompose(const Tensors& in) const {
  const int64_t steps = in[carries].size(0);
  Tensors arguments = in;
  std::vector<Tensors> series;
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t t = position(i, steps);
    for (int s = carries; s < first_invariant(); ++s) arguments[s] = select(in[s], 0, t);
    const Tensors next = (*body)(arguments);
    std::copy_n(next.begin(), carries, arguments.begin());
    if (i == 0) series.assign(next.size() - carries, Tensors(steps));
    for (size_t s = 0; s < series.size(); ++s) series[s][t] = next[carries + s];
  }
  Tensors results(arguments.begin(), arguments.begin() + carries);
  for (const Tensors& outputs : series) results.push_back(stack(outputs));
  return results;
}

}  // namespace tutti::op
