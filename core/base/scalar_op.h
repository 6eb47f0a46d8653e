#pragma once

// The elementwise ops and the kinds of reduction, defined once for every back end and for ONNX
// export.

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "core/base/scalar.h"

// The table of scalar ops. A row is the whole definition of an op but for its derivative.
//
// Its operands are a, b and c. Each formula is both C++ and CUDA C++: the host kernels compile it
// and kernel generators paste its text. `Bits` is uint64_t, in which integer arithmetic wraps.
// A 0 stands where an op does not take integers.
// clang-format off
#define TUTTI_SCALAR_OPS(ROW)                                                                      \
  /*  name          arity kind        ONNX           on floats               on integers */        \
  ROW(cast,          1,   cast,       "Cast",        a,                      a)                    \
  ROW(stop_gradient, 1,   any,        "Identity",    a,                      a)                    \
  ROW(negate,        1,   arithmetic, "Neg",         -a,                     Bits(0) - Bits(a))    \
  ROW(abs,           1,   arithmetic, "Abs",         fabs(a),                                      \
                                                     a > 0 ? Bits(a) : Bits(0) - Bits(a))          \
  ROW(sign,          1,   arithmetic, "Sign",        a > 0 ? 1 : a < 0 ? -1 : a,                   \
                                                     a > 0 ? 1 : a == 0 ? 0 : -1)                  \
  ROW(relu,          1,   arithmetic, "Relu",        a < 0 ? 0 : a,          a > 0 ? a : 0)        \
  ROW(floor,         1,   real,       "Floor",       floor(a),               0)                    \
  ROW(ceil,          1,   real,       "Ceil",        ceil(a),                0)                    \
  ROW(round,         1,   real,       "Round",       rint(a),                0)                    \
  ROW(sqrt,          1,   real,       "Sqrt",        sqrt(a),                0)                    \
  ROW(exp,           1,   real,       "Exp",         exp(a),                 0)                    \
  ROW(log,           1,   real,       "Log",         log(a),                 0)                    \
  ROW(sin,           1,   real,       "Sin",         sin(a),                 0)                    \
  ROW(cos,           1,   real,       "Cos",         cos(a),                 0)                    \
  ROW(tan,           1,   real,       "Tan",         tan(a),                 0)                    \
  ROW(asin,          1,   real,       "Asin",        asin(a),                0)                    \
  ROW(acos,          1,   real,       "Acos",        acos(a),                0)                    \
  ROW(atan,          1,   real,       "Atan",        atan(a),                0)                    \
  ROW(sinh,          1,   real,       "Sinh",        sinh(a),                0)                    \
  ROW(cosh,          1,   real,       "Cosh",        cosh(a),                0)                    \
  ROW(asinh,         1,   real,       "Asinh",       asinh(a),               0)                    \
  ROW(acosh,         1,   real,       "Acosh",       acosh(a),               0)                    \
  ROW(atanh,         1,   real,       "Atanh",       atanh(a),               0)                    \
  ROW(tanh,          1,   real,       "Tanh",        tanh(a),                0)                    \
  ROW(erf,           1,   real,       "Erf",         erf(a),                 0)                    \
  ROW(sigmoid,       1,   real,       "Sigmoid",     1 / (1 + exp(-a)),      0)                    \
  ROW(softplus,      1,   real,       "Softplus",    (a > 0 ? a : 0) + log1p(exp(-fabs(a))), 0)    \
  ROW(add,           2,   arithmetic, "Add",         a + b,                  Bits(a) + Bits(b))    \
  ROW(subtract,      2,   arithmetic, "Sub",         a - b,                  Bits(a) - Bits(b))    \
  ROW(multiply,      2,   arithmetic, "Mul",         a * b,                  Bits(a) * Bits(b))    \
  ROW(divide,        2,   arithmetic, "Div",         a / b,                                        \
      b == 0 ? 0 : b < 1 && Bits(b) + 1 == 0 ? Bits(0) - Bits(a) : Bits(a / b))                    \
  ROW(fmod,          2,   arithmetic, "Mod",         fmod(a, b),                                   \
      b == 0 || (b < 1 && Bits(b) + 1 == 0) ? 0 : Bits(a % b))                                     \
  ROW(pow,           2,   real,       "Pow",         pow(a, b),              0)                    \
  ROW(maximum,       2,   arithmetic, "Max",         a > b || a != a ? a : b, a > b ? a : b)       \
  ROW(minimum,       2,   arithmetic, "Min",         a < b || a != a ? a : b, a < b ? a : b)       \
  ROW(equal,         2,   comparison, "Equal",       a == b,                 a == b)               \
  ROW(less,          2,   comparison, "Less",        a < b,                  a < b)                \
  ROW(less_equal,    2,   comparison, "LessOrEqual", a <= b,                 a <= b)               \
  ROW(logical_not,   1,   logic,      "Not",         a == 0,                 a == 0)               \
  ROW(logical_and,   2,   logic,      "And",         a != 0 && b != 0,       a != 0 && b != 0)     \
  ROW(logical_or,    2,   logic,      "Or",          a != 0 || b != 0,       a != 0 || b != 0)     \
  ROW(where,         3,   choice,     "Where",       a != 0 ? b : c,         a != 0 ? b : c)
// clang-format on

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti {

enum class ScalarOp : uint8_t {
#define TUTTI_ROW(name, ...) name,
  TUTTI_SCALAR_OPS(TUTTI_ROW)
#undef TUTTI_ROW
};

/// Which types an op takes and gives.
enum class ScalarKind : uint8_t {
  cast,        ///< Any type to any other.
  any,         ///< Any type to the same.
  arithmetic,  ///< Numbers of one type to the same.
  real,        ///< Floats of one type to the same.
  comparison,  ///< Any one type to bool.
  logic,       ///< Bools to bool.
  choice,      ///< A bool and two of any one type to that type.
};

struct ScalarOpRow {
  std::string_view name;
  int arity;
  ScalarKind kind;
  std::string_view onnx;
  std::string_view real_formula;
  std::string_view integer_formula;
};

const ScalarOpRow& row_of(ScalarOp op);

/// Applies an op to operands whose last has type `dtype`. The result is not rounded to its type.
Scalar evaluate(ScalarOp op, DType dtype, const std::array<Scalar, 3>& operands);

/// Applies an op to arrays of floats, in which a bool is 0 or 1. All operands must be readable.
using FloatLoop = void (*)(float* out, const float* a, const float* b, const float* c, size_t n);
FloatLoop plain_loop(ScalarOp op);

enum class Reduction : uint8_t { sum, product, max, min };

/// The op that combines two partial results of a reduction.
ScalarOp combiner(Reduction reduction);
/// The result of reducing nothing.
Scalar identity(Reduction reduction, DType dtype);

}  // namespace tutti
#pragma GCC visibility pop
