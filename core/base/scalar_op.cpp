#include "core/base/scalar_op.h"

#include <cmath>

namespace tutti {
namespace {

using Bits = uint64_t;
using std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atanh, std::ceil, std::cos,
    std::cosh, std::erf, std::exp, std::fabs, std::floor, std::fmod, std::log, std::log1p, std::pow,
    std::rint, std::sin, std::sinh, std::sqrt, std::tan, std::tanh;

// NOLINTBEGIN(bugprone-macro-parentheses, bugprone-branch-clone, misc-redundant-expression)
#define TUTTI_ROW(name, arity, kind, onnx, real_formula, integer_formula)              \
  struct name##_formulas {                                                             \
    template <typename T>                                                              \
    static T real([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) {  \
      return static_cast<T>(real_formula);                                             \
    }                                                                                  \
    template <typename T>                                                              \
    static T whole([[maybe_unused]] T a, [[maybe_unused]] T b, [[maybe_unused]] T c) { \
      return static_cast<T>(integer_formula);                                          \
    }                                                                                  \
  };
TUTTI_SCALAR_OPS(TUTTI_ROW)
#undef TUTTI_ROW
// NOLINTEND(bugprone-macro-parentheses, bugprone-branch-clone, misc-redundant-expression)

template <typename Formulas>
Scalar evaluate_as(DType dtype, const std::array<Scalar, 3>& x) {
  if (is_floating(dtype)) return Formulas::real(x[0].real(), x[1].real(), x[2].real());
  if (is_unsigned(dtype)) return Formulas::whole(x[0].natural(), x[1].natural(), x[2].natural());
  return Formulas::whole(x[0].integer(), x[1].integer(), x[2].integer());
}

template <typename Formulas>
void loop(float* out, const float* a, const float* b, const float* c, size_t n) {
  for (size_t i = 0; i < n; ++i) out[i] = Formulas::real(a[i], b[i], c[i]);
}

struct Entry {
  ScalarOpRow row;
  Scalar (*evaluate)(DType, const std::array<Scalar, 3>&);
  FloatLoop loop;
};

constexpr std::array kEntries{
#define TUTTI_ROW(name, arity, kind, onnx, real_formula, integer_formula)        \
  Entry{{#name, arity, ScalarKind::kind, onnx, #real_formula, #integer_formula}, \
        evaluate_as<name##_formulas>,                                            \
        loop<name##_formulas>},
    TUTTI_SCALAR_OPS(TUTTI_ROW)
#undef TUTTI_ROW
};

const Entry& entry(ScalarOp op) { return kEntries[static_cast<size_t>(op)]; }

}  // namespace

const ScalarOpRow& row_of(ScalarOp op) { return entry(op).row; }
FloatLoop plain_loop(ScalarOp op) { return entry(op).loop; }

Scalar evaluate(ScalarOp op, DType dtype, const std::array<Scalar, 3>& operands) {
  return entry(op).evaluate(dtype, operands);
}

ScalarOp combiner(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum: return ScalarOp::add;
    case Reduction::product: return ScalarOp::multiply;
    case Reduction::max: return ScalarOp::maximum;
    case Reduction::min: return ScalarOp::minimum;
  }
  return ScalarOp::add;
}

Scalar identity(Reduction reduction, DType dtype) {
  if (reduction == Reduction::sum) return Scalar(0).rounded_to(dtype);
  if (reduction == Reduction::product) return Scalar(1).rounded_to(dtype);
  const bool highest = reduction == Reduction::min;
  if (is_floating(dtype)) return highest ? HUGE_VAL : -HUGE_VAL;
  const Bits top_bit = Bits{1} << ((8 * size_of(dtype)) - 1);
  const Bits lowest = is_integer(dtype) && !is_unsigned(dtype) ? top_bit : 0;
  return Scalar(highest ? lowest - 1 : lowest).rounded_to(dtype);
}

}  // namespace tutti
