#include <cmath>
#include <numbers>

#include "autograd/cases/rows.h"
#include "core/base/philox.h"
#include "core/graph/context.h"

namespace tutti::cases {
namespace {

/// Longer than any vector and not a multiple of any, so that loops take their main path and their
/// tail.
const Shape kShape{3, 13};
constexpr double kInfinity = HUGE_VAL;
constexpr double kNan = NAN;
const std::vector<double> kEdges{kNan, kInfinity, -kInfinity, 0,    -0.0, -1,  1,
                                 0.5,  1.5,       2.5,        1e-3, 200,  -200};

using Unary = Tensor (*)(const Tensor&);
using Binary = Tensor (*)(const TensorOrNumber&, const TensorOrNumber&);

OpCase unary(std::string name, const Argument& x, Unary op, double (*formula)(double),
             Use use = Use::everything) {
  return {std::move(name),
          {x},
          [op](const Tensors& in) { return op(in[0]); },
          x.shape,
          [formula](const Arrays& in, const Shape& i) { return formula(in[0][i]); },
          use};
}

OpCase binary(std::string name, const Argument& a, const Argument& b, Binary op,
              double (*formula)(double, double), Use use = Use::everything) {
  return {std::move(name),
          {a, b},
          [op](const Tensors& in) { return op(in[0], in[1]); },
          a.shape,
          [formula](const Arrays& in, const Shape& i) { return formula(in[0][i], in[1][i]); },
          use};
}

/// A scalar op on ordinary numbers from `low` to `high`, and at the edges of floating point.
void add_unary(Rows& rows, const std::string& name, Unary op, double (*formula)(double),
               double low = -2, double high = 2) {
  rows.push_back(unary(name, {kShape, low, high}, op, formula));
  rows.push_back(unary(name + "_at_edges", listed(kEdges), op, formula, Use::values));
}

void add_binary(Rows& rows, const std::string& name, Binary op, double (*formula)(double, double),
                double low = -2) {
  rows.push_back(binary(name, {kShape, low}, {kShape, low}, op, formula));
  std::vector<double> left;
  std::vector<double> right;
  for (const double a : {kNan, kInfinity, -kInfinity, 0.0, -1.0, 2.5}) {
    for (const double b : {kNan, kInfinity, -kInfinity, 0.0, -1.0, 2.5}) {
      left.push_back(a);
      right.push_back(b);
    }
  }
  rows.push_back(binary(name + "_at_edges", listed(left), listed(right), op, formula, Use::values));
}

double truth(bool holds) { return holds ? 1 : 0; }

void add_scalar_ops(Rows& rows) {
  add_unary(rows, "negate", operator-, [](double x) { return -x; });
  add_unary(rows, "abs", abs, std::fabs);
  add_unary(rows, "sign", sign,
            [](double x) { return x == 0 || std::isnan(x) ? x : std::copysign(1, x); });
  add_unary(rows, "relu", relu, [](double x) { return std::isnan(x) ? x : std::fmax(x, 0); });
  add_unary(rows, "floor", floor, std::floor);
  add_unary(rows, "ceil", ceil, std::ceil);
  add_unary(rows, "round", round, std::nearbyint);
  add_unary(rows, "sqrt", sqrt, std::sqrt, 0.1);
  add_unary(rows, "exp", exp, std::exp);
  add_unary(rows, "log", log, std::log, 0.1);
  add_unary(rows, "sin", sin, std::sin);
  add_unary(rows, "cos", cos, std::cos);
  add_unary(rows, "tan", tan, std::tan, -1, 1);
  add_unary(rows, "asin", asin, std::asin, -0.8, 0.8);
  add_unary(rows, "acos", acos, std::acos, -0.8, 0.8);
  add_unary(rows, "atan", atan, std::atan);
  add_unary(rows, "sinh", sinh, std::sinh);
  add_unary(rows, "cosh", cosh, std::cosh);
  add_unary(rows, "asinh", asinh, std::asinh);
  add_unary(rows, "acosh", acosh, std::acosh, 1.25, 4);
  add_unary(rows, "atanh", atanh, std::atanh, -0.8, 0.8);
  add_unary(rows, "tanh", tanh, std::tanh);
  add_unary(rows, "erf", erf, std::erf);
  add_unary(rows, "sigmoid", sigmoid, logistic);
  add_unary(rows, "softplus", softplus, [](double x) { return std::log(1 + std::exp(x)); });
  add_unary(rows, "is_finite", is_finite, [](double x) { return truth(std::isfinite(x)); });
  rows.push_back(
      unary("stop_gradient", {kShape}, stop_gradient, [](double x) { return x; }, Use::values));

  add_binary(rows, "add", operator+, [](double a, double b) { return a + b; });
  add_binary(rows, "subtract", operator-, [](double a, double b) { return a - b; });
  add_binary(rows, "multiply", operator*, [](double a, double b) { return a * b; });
  add_binary(rows, "divide", operator/, [](double a, double b) { return a / b; }, 0.5);
  add_binary(rows, "fmod", fmod, std::fmod, 0.5);
  add_binary(rows, "pow", pow, std::pow, 0.5);
  add_binary(rows, "maximum", maximum,
             [](double a, double b) { return std::isunordered(a, b) ? kNan : std::fmax(a, b); });
  add_binary(rows, "minimum", minimum,
             [](double a, double b) { return std::isunordered(a, b) ? kNan : std::fmin(a, b); });
  add_binary(rows, "equal", equal, [](double a, double b) { return truth(a == b); });
  add_binary(rows, "not_equal", not_equal, [](double a, double b) { return truth(a != b); });
  add_binary(rows, "less", operator<, [](double a, double b) { return truth(a < b); });
  add_binary(rows, "greater_equal", operator>=, [](double a, double b) { return truth(a >= b); });
}

void add_activations(Rows& rows) {
  const Argument x{kShape, -4, 8};
  rows.push_back(unary("rsqrt", {kShape, 0.5}, rsqrt, [](double a) { return std::pow(a, -0.5); }));
  rows.push_back(unary("relu6", x, relu6, [](double a) { return std::fmin(std::fmax(a, 0), 6); }));
  rows.push_back(unary(
      "clamp", x, [](const Tensor& a) { return clamp(a, -1, 2.5); },
      [](double a) { return std::fmin(std::fmax(a, -1), 2.5); }));
  rows.push_back(unary(
      "leaky_relu", x, [](const Tensor& a) { return leaky_relu(a, 0.25); },
      [](double a) { return std::fmax(a, a / 4); }));
  rows.push_back(unary(
      "elu", x, [](const Tensor& a) { return elu(a, 0.5); },
      [](double a) { return a > 0 ? a : std::expm1(a) / 2; }));
  rows.push_back(unary("selu", x, selu, [](double a) {
    return a > 0 ? 1.0507009873554805 * a : 1.7580993408473766 * std::expm1(a);
  }));
  rows.push_back(
      unary("mish", x, mish, [](double a) { return a * std::tanh(std::log1p(std::exp(a))); }));
  rows.push_back(unary("softsign", x, softsign, [](double a) { return a / (1 + std::abs(a)); }));
  rows.push_back(unary("hard_sigmoid", {x.shape, -5, 5}, hard_sigmoid,
                       [](double a) { return std::clamp((a / 6) + 0.5, 0.0, 1.0); }));
  rows.push_back(unary("hard_swish", {x.shape, -5, 5}, hard_swish,
                       [](double a) { return a * std::clamp((a / 6) + 0.5, 0.0, 1.0); }));
  rows.push_back({"prelu",
                  {{{3, 4}}, {{4}}},
                  [](const Tensors& in) { return prelu(in[0], in[1]); },
                  {3, 4},
                  [](const Arrays& in, const Shape& i) {
                    return in[0][i] * (in[0][i] > 0 ? 1 : in[1][{i[1]}]);
                  }});
  rows.push_back(unary("silu", x, silu, [](double a) { return a * logistic(a); }));
  rows.push_back(
      unary("gelu", x, gelu, [](double a) { return a * std::erfc(-a / std::numbers::sqrt2) / 2; }));
  rows.push_back(unary("gelu_tanh", x, gelu_tanh, [](double a) {
    return a * logistic(std::sqrt(8 / std::numbers::pi) * (a + (0.044715 * std::pow(a, 3))));
  }));
}

void add_other_types(Rows& rows) {
  const Argument whole = integers(kShape, -9, 9, DType::int32);
  const Argument bytes = integers(kShape, 0, 256, DType::uint8);
  const Argument flags = integers(kShape, 0, 2, DType::boolean);
  rows.push_back(unary("abs_of_integers", whole, abs, std::fabs));
  rows.push_back(binary("multiply_integers", whole, whole, operator*,
                        [](double a, double b) { return a * b; }));
  rows.push_back(binary("divide_integers", whole, integers(kShape, 1, 5, DType::int32), operator/,
                        [](double a, double b) { return std::trunc(a / b); }));
  rows.push_back(
      binary("fmod_of_integers", whole, integers(kShape, -5, -1, DType::int32), fmod, std::fmod));
  rows.push_back(binary("add_wraps", bytes, bytes, operator+,
                        [](double a, double b) { return std::fmod(a + b, 256); }));
  rows.push_back(binary("less_of_integers", whole, whole, operator<,
                        [](double a, double b) { return truth(a < b); }));
  rows.push_back(unary("logical_not", flags, logical_not, [](double a) { return 1 - a; }));
  rows.push_back(
      {"logical_and_or",
       {flags, flags, flags},
       [](const Tensors& x) { return logical_or(logical_and(x[0], x[1]), x[2]); },
       kShape,
       [](const Arrays& x, const Shape& i) { return truth((x[0][i] * x[1][i]) + x[2][i] > 0); }});
  rows.push_back(
      {"where",
       {flags, {kShape}, {{13}}},
       [](const Tensors& x) { return where(x[0], x[1], x[2]); },
       kShape,
       [](const Arrays& x, const Shape& i) { return x[0][i] != 0 ? x[1][i] : x[2][{i[1]}]; }});

  const auto same = [](double a) { return a; };
  rows.push_back(unary(
      "cast_to_bytes", {kShape, 0, 255}, [](const Tensor& a) { return cast(a, DType::uint8); },
      std::trunc));
  rows.push_back(unary(
      "cast_bytes_to_float", bytes, [](const Tensor& a) { return cast(a, DType::float32); }, same));
  rows.push_back(unary(
      "cast_to_double", {kShape}, [](const Tensor& a) { return cast(a, DType::float64); }, same));
  rows.push_back(unary(
      "cast_to_integer", {kShape, -9, 9}, [](const Tensor& a) { return cast(a, DType::int32); },
      std::trunc));
  rows.push_back(unary(
      "cast_to_bool", listed(kEdges), [](const Tensor& a) { return cast(a, DType::boolean); },
      [](double a) { return truth(a != 0); }, Use::values));
  // 2049 lies midway between two float16s, and 70000 beyond the largest.
  rows.push_back(unary(
      "cast_through_float16", listed({2049, 70000, -0.25, kNan, 1, 2, 3, 4, 2049}, DType::float32),
      [](const Tensor& a) { return cast(cast(a, DType::float16), DType::float32); },
      [](double a) { return a > 65520 ? kInfinity : a - truth(a == 2049); }));
}

void add_generators(Rows& rows) {
  rows.push_back({"iota",
                  {},
                  [](const Tensors&) { return iota(7); },
                  {7},
                  [](const Arrays&, const Shape& i) { return static_cast<double>(i[0]); }});
  // Samples 3 and 4 of a batch with 13 words a sample, at step 5 of seed 42.
  rows.push_back({"random_bits",
                  {},
                  [](const Tensors&) {
                    const auto number = [](int value) {
                      return Tensor::scalar(value, DType::int64);
                    };
                    return RandomKey(number(42), number(5), number(3), 2).draw(26);
                  },
                  {26},
                  [](const Arrays&, const Shape& i) {
                    return RandomStream{42, random_site(""), 5}.word(39 + i[0]);
                  },
                  Use::training});
}

}  // namespace

Rows elementwise() {
  Rows rows;
  add_scalar_ops(rows);
  add_activations(rows);
  add_other_types(rows);
  add_generators(rows);
  rows.push_back(
      {"broadcast_both_ways",
       {{{4, 1, 5}}, {{3, 1}}},
       [](const Tensors& x) { return x[0] * x[1]; },
       {4, 3, 5},
       [](const Arrays& x, const Shape& i) { return x[0][{i[0], 0, i[2]}] * x[1][{i[1], 0}]; }});
  rows.push_back({"add_transposed",
                  {{{19, 37}}, {{37, 19}}},
                  [](const Tensors& x) { return x[0] + transpose(x[1]); },
                  {19, 37},
                  [](const Arrays& x, const Shape& i) { return x[0][i] + x[1][{i[1], i[0]}]; }});
  rows.push_back(binary("add_nothing", {{0, 3}}, {{0, 3}}, operator+,
                        [](double a, double b) { return a + b; }));
  return rows;
}

}  // namespace tutti::cases
