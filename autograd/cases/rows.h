#pragma once

// The parts of the table of op cases.

#include <cmath>

#include "autograd/cases/op_cases.h"
#include "core/ops/ops.h"

namespace tutti::cases {

using Argument = OpCase::Argument;
using Rows = std::vector<OpCase>;
using Use = OpCase::Use;

Rows algebra();
Rows arrangement();
Rows contractions();
Rows elementwise();
Rows reductions();
Rows sequences();

/// Whole numbers from `low` up to, but not including, `high`.
inline Argument integers(Shape shape, double low, double high, DType dtype = DType::int64) {
  return {std::move(shape), low, high, dtype};
}

inline Argument listed(std::vector<double> values, std::optional<DType> dtype = {}) {
  return {.shape = {std::ssize(values)}, .dtype = dtype, .listed = std::move(values)};
}

inline double summed(int64_t count, const std::function<double(int64_t)>& term) {
  double total = 0;
  for (int64_t k = 0; k < count; ++k) total += term(k);
  return total;
}

inline double logistic(double x) { return (1 + std::tanh(x / 2)) / 2; }

}  // namespace tutti::cases
