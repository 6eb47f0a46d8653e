// Elementwise arithmetic, comparison and logic.

#include <cmath>

#include "core/graph/trace.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

using Binary = Tensor (*)(const TensorOrNumber&, const TensorOrNumber&);
using Logic = Tensor (*)(const Tensor&, const Tensor&);

auto unary(Tensor (*op)(const Tensor&)) {
  return [op](NodeView& node) { return op(node[0]); };
}

auto binary(Binary op) {
  return [op](NodeView& node) { return op(node[0], node[1]); };
}

auto logic(Logic op) {
  return [op](NodeView& node) { return op(node[0], node[1]); };
}

/// Exporters write `logsigmoid` and the cross-entropy of logits as the logarithm of a sigmoid, or
/// of 1 less a sigmoid, which would underflow.
Tensor stable_log(const Tensor& x) {
  if (!x.is_traced()) return log(x);
  Trace& trace = *Trace::current();
  const auto does = [](const Node& node, ScalarOp scalar) {
    return is<op::Map>(node.op) && op_cast<op::Map>(node.op)->scalar == scalar;
  };
  Node maker = trace.graph().producer(trace.value(x));
  const auto minuend = does(maker, ScalarOp::subtract)
                           ? trace.graph().uniform_constant(maker.inputs[0])
                           : std::nullopt;
  const bool is_complement = minuend && minuend->real() == 1;
  if (is_complement) maker = trace.graph().producer(maker.inputs[1]);
  if (!does(maker, ScalarOp::sigmoid)) return log(x);
  const Tensor logit = trace.tensor(maker.inputs[0]);
  return -softplus(is_complement ? logit : -logit);
}

auto variadic(Binary op) {
  return [op](NodeView& node) {
    Tensor result;
    for (const Tensor& x : node.tensors()) result = result.defined() ? op(result, x) : x;
    return result;
  };
}

Tensor logical_xor(const Tensor& a, const Tensor& b) { return not_equal(a, b); }

Tensor remainder(NodeView& node) {
  const Tensor divisor = node[1];
  Tensor rest = fmod(node[0], divisor);
  if (node.flag("fmod")) return rest;
  const Tensor has_wrong_sign = logical_and(not_equal(rest, 0), not_equal(rest < 0, divisor < 0));
  return where(has_wrong_sign, rest + divisor, rest);
}

Tensor power(NodeView& node) {
  const Tensor base = node[0];
  const Tensor exponent = node[1];
  if (!is_floating(base.dtype())) {
    return cast(pow(cast(base, DType::float64), cast(exponent, DType::float64)), base.dtype());
  }
  // Norms and GELU raise to these, and a multiplication is many times faster than `pow`.
  if (exponent.count() == 1 && exponent.rank() <= base.rank() && node.is_constant(exponent)) {
    if (node.real(1) == 2) return base * base;
    if (node.real(1) == 3) return base * base * base;
  }
  return pow(base, cast(exponent, base.dtype()));
}

Tensor clip(NodeView& node) {
  Tensor x = node[0];
  const auto bound = [&](size_t input, std::string_view name) {
    if (node.opset() >= 11) return node.optional(input);
    return node.has(name) ? Tensor::scalar(node.real(name, 0), x.dtype()) : Tensor();
  };
  const Tensor low = bound(1, "min");
  const Tensor high = bound(2, "max");
  const auto is = [&](const Tensor& end, double value) {
    return end.defined() && end.count() == 1 && node.is_constant(end) &&
           node.known(end, "a bound").item().real() == value;
  };
  const bool passes = node.node().passes_at_bound.value_or(!(is(low, 0) && is(high, 6)));
  if (low.defined()) x = where(passes ? x < low : x <= low, low, x);
  if (high.defined()) x = where(passes ? x > high : x >= high, high, x);
  return x;
}

/// `Max` or `Min`, which may stand for a clamp. A NaN in either input stays.
auto extremum(Binary op, Binary reaches) {
  return [=](NodeView& node) {
    const std::optional<bool> passes = node.node().passes_at_bound;
    if (!passes || node.input_count() != 2) return variadic(op)(node);
    const Tensor x = node[0];
    const Tensor bound = node[1];
    if (*passes) return where(reaches(x, bound), x, op(x, bound));
    // Such a clamp shares a tie with a bound that is a tensor.
    const bool is_number = bound.rank() == 0 && node.is_constant(bound);
    return is_number ? where(reaches(bound, x), bound, op(x, bound)) : op(x, bound);
  };
}

Tensor is_infinite(NodeView& node) {
  const auto is = [&](std::string_view detect, double end) {
    return node.flag(detect, true) ? equal(node[0], end) : zeros({DType::boolean, node[0].shape()});
  };
  return logical_or(is("detect_negative", -HUGE_VAL), is("detect_positive", HUGE_VAL));
}

Tensor convert(NodeView& node, DType to) {
  // These are about 8-bit floats, which are refused.
  node.accept("saturate");
  node.accept("round_mode");
  return cast(node[0], to);
}

/// 1, 2, 4, ... as uint64, one for each bit of a type.
Tensor powers_of_two(NodeView& node, DType dtype) {
  node.require(is_integer(dtype), "it takes integers");
  std::vector<uint64_t> powers(8 * size_of(dtype));
  for (size_t bit = 0; bit < powers.size(); ++bit) powers[bit] = uint64_t{1} << bit;
  return Tensor::from({std::ssize(powers)}, powers);
}

Tensor shift(NodeView& node) {
  const DType dtype = node[0].dtype();
  node.require(is_unsigned(dtype), "it takes unsigned integers");
  const Tensor powers = pad(powers_of_two(node, dtype), 0, 0, 1);
  const Tensor factor = cast(take(powers, 0, minimum(node[1], powers.count() - 1)), dtype);
  node.require(node.has("direction"), "it needs a direction");
  return node.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? node[0] * factor
                                                               : node[0] / factor;
}

/// Models use these on a few flags at most, so the bits are simply spread along a new axis.
auto bitwise(Logic op) {
  return [op](NodeView& node) {
    const DType dtype = node[0].dtype();
    const Tensor powers = powers_of_two(node, dtype);
    const auto bits = [&](const Tensor& x) {
      return equal(fmod(unsqueeze(cast(x, DType::uint64), -1) / powers, 2), 1);
    };
    return cast(sum(where(op(bits(node[0]), bits(node[1])), powers, 0), {-1}), dtype);
  };
}

Tensor complement(NodeView& node) {
  node.require(is_integer(node[0].dtype()), "it takes integers");
  return -node[0] - 1;
}

}  // namespace

Operators arithmetic() {
  return {
      {"Abs", unary(abs)},
      {"Neg", unary(operator-)},
      {"Sign", unary(sign)},
      {"Floor", unary(floor)},
      {"Ceil", unary(ceil)},
      {"Round", unary(round)},
      {"Reciprocal", [](NodeView& node) { return 1 / node[0]; }},
      {"Sqrt", unary(sqrt)},
      {"Exp", unary(exp)},
      {"Log", unary(stable_log)},
      {"Erf", unary(erf)},
      {"Sin", unary(sin)},
      {"Cos", unary(cos)},
      {"Tan", unary(tan)},
      {"Asin", unary(asin)},
      {"Acos", unary(acos)},
      {"Atan", unary(atan)},
      {"Sinh", unary(sinh)},
      {"Cosh", unary(cosh)},
      {"Asinh", unary(asinh)},
      {"Acosh", unary(acosh)},
      {"Atanh", unary(atanh)},
      {"Add", binary(operator+)},
      {"Sub", binary(operator-)},
      {"Mul", binary(operator*)},
      {"Div", binary(operator/)},
      {"Mod", remainder},
      {.name = "Pow", .lower = power, .settings = {1}},
      {"Max", extremum(maximum, operator>=)},
      {"Min", extremum(minimum, operator<=)},
      {"Sum", variadic(operator+)},
      {"Mean", [](NodeView& node) { return variadic(operator+)(node) / node.input_count(); }},
      {.name = "Clip", .lower = clip, .settings = {1, 2}},
      {"Where", [](NodeView& node) { return where(node[0], node[1], node[2]); }},
      {"Cast", [](NodeView& node) { return convert(node, node.dtype("to")); }},
      {.name = "CastLike",
       .lower = [](NodeView& node) { return convert(node, node[1].dtype()); },
       .settings = {1}},
      {"Equal", binary(equal), kNoGradient},
      {"Less", binary(operator<), kNoGradient},
      {"LessOrEqual", binary(operator<=), kNoGradient},
      {"Greater", binary(operator>), kNoGradient},
      {"GreaterOrEqual", binary(operator>=), kNoGradient},
      {"IsNaN", [](NodeView& node) { return not_equal(node[0], node[0]); }, kNoGradient},
      {"IsInf", is_infinite, kNoGradient},
      {"Not", unary(logical_not), kNoGradient},
      {"And", logic(logical_and), kNoGradient},
      {"Or", logic(logical_or), kNoGradient},
      {"Xor", logic(logical_xor), kNoGradient},
      {"BitShift", shift, kNoGradient},
      {"BitwiseNot", complement, kNoGradient},
      {"BitwiseAnd", bitwise(logical_and), kNoGradient},
      {"BitwiseOr", bitwise(logical_or), kNoGradient},
      {"BitwiseXor", bitwise(logical_xor), kNoGradient},
  };
}

}  // namespace tutti::onnx_import
