#include "models/losses/logits.h"

#include <cmath>

#include "core/graph/trace.h"
#include "core/ops/composites/softmax.h"
#include "core/ops/ops.h"
#include "models/losses/last_layers.h"

namespace tutti {
namespace {

/// Applies `undo` to the node behind a traced tensor's views and casts, and those to its result.
/// Undefined if `undo` gives nothing.
template <typename Undo>
Tensor through_views(const Tensor& x, const Undo& undo) {
  if (!x.is_traced()) return {};
  Trace& trace = *Trace::current();
  const Node node = trace.graph().producer(trace.value(x));
  if (node.inputs.size() != 1) return {};
  const Tensor operand = trace.tensor(node.inputs[0]);
  const auto* map = std::get_if<op::Map>(&node.op);
  if (!is_view(node.op) && (map == nullptr || map->scalar != ScalarOp::cast))
    return undo(node.op, operand);
  const Tensor inner = through_views(operand, undo);
  return inner.defined() ? perform(node.op, {inner})[0] : inner;
}

/// The bound is float32's least normal number, so that a confident mistake costs a finite amount.
Tensor bounded_log(const Tensor& p) { return log(maximum(p, 1.2e-38)); }

/// Where the last step is known it is undone, so that a confident mistake still has a gradient.
Tensor logarithm(const Tensor& p) {
  const Tensor exact = through_views(p, [](const Op& op, const Tensor& x) {
    if (const auto* softmax = op_cast<op::Softmax>(op)) return log_softmax(x, softmax->axis);
    if (is_map(op, ScalarOp::sigmoid)) return -softplus(-x);
    return is_map(op, ScalarOp::exp) ? x : Tensor();
  });
  return exact.defined() ? exact : bounded_log(p);
}

Tensor logit(const Tensor& p) {
  const Tensor exact = through_views(p, [](const Op& op, const Tensor& x) {
    return is_map(op, ScalarOp::sigmoid) ? x : Tensor();
  });
  return exact.defined() ? exact : logarithm(p) - bounded_log(1 - p);
}

/// The x of a traced -softplus(-x), which is the logarithm of its sigmoid.
Tensor before_log_sigmoid(const Tensor& y) {
  const auto undoing = [](ScalarOp scalar) {
    return [scalar](const Op& op, const Tensor& x) { return is_map(op, scalar) ? x : Tensor(); };
  };
  const Tensor negated = through_views(y, undoing(ScalarOp::negate));
  const Tensor inner =
      negated.defined() ? through_views(negated, undoing(ScalarOp::softplus)) : negated;
  return inner.defined() ? -inner : inner;
}

/// ONNX has a logarithm to base 2 or 10 as the natural one, divided by that of the base.
Tensor in_nats(const Tensor& y) {
  if (!y.is_traced()) return y;
  Trace& trace = *Trace::current();
  const Node node = trace.graph().producer(trace.value(y));
  if (!is_map(node.op, ScalarOp::divide)) return y;
  const std::optional<Scalar> divisor = trace.graph().uniform_constant(node.inputs[1]);
  const auto is = [&](double base) {
    return divisor && std::abs(divisor->real() - std::log(base)) < 1e-6;
  };
  return is(2) || is(10) ? trace.tensor(node.inputs[0]) : y;
}

/// The operand of a logarithm that ends a traced tensor, which may have underflowed to 0.
Tensor before_log(const Tensor& x) {
  return through_views(x, [](const Op& op, const Tensor& operand) {
    return is_map(op, ScalarOp::log) ? operand : Tensor();
  });
}

}  // namespace

Tensor as_probabilities(const Tensor& output, const OutputForm& form) {
  if (form.kind != OutputForm::Kind::probabilities) return before_log(in_nats(output));
  return form.total == 1 ? output : output / form.total;
}

Tensor class_logits(const Tensor& output, const OutputForm& form) {
  // A multiple of a sigmoid, such as 30 sigmoid(x), is a usual way to cap the logits of classes.
  if (form.kind == OutputForm::Kind::scores || (form.total != 1 && !form.class_axis)) return output;
  const Tensor p = as_probabilities(output, form);
  return p.defined() ? logarithm(p) : in_nats(output);
}

Tensor binary_logits(const Tensor& output, const OutputForm& form) {
  if (form.kind == OutputForm::Kind::scores) return output;
  const Tensor p = as_probabilities(output, form);
  if (p.defined()) return logit(p);
  const Tensor natural = in_nats(output);
  const Tensor exact = before_log_sigmoid(natural);
  return exact.defined() ? exact : natural - bounded_log(1 - exp(natural));
}

}  // namespace tutti
