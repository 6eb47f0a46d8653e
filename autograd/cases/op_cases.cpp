#include "autograd/cases/op_cases.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "autograd/cases/rows.h"
#include "core/base/philox.h"

namespace tutti {
namespace {

double tolerance_of(DType float_type) {
  switch (float_type) {
    case DType::float64: return 1e-11;
    case DType::float32: return 2e-5;
    case DType::float16: return 1e-2;
    default: return 8e-2;
  }
}

Tensor filled(const TensorType& type, const std::function<double(int64_t)>& element) {
  Tensor tensor = Tensor::empty(type);
  for (int64_t i = 0; i < type.count(); ++i) {
    Scalar(element(i)).store(type.dtype, tensor.data() + (i * size_of(type.dtype)));
  }
  return tensor;
}

Tensors run(const Function& function, const Tensors& arguments, Backend& backend,
            const CompileOptions& options) {
  return Program(trace(function, types_of(arguments)), backend, options).run(arguments);
}

}  // namespace

double Array::operator[](const Shape& index) const {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = (position * shape[axis]) + index.at(axis);
  return values.at(position);
}

Function OpCase::function() const {
  return [op = op](const Tensors& x) { return Tensors{op(x)}; };
}

Tensors OpCase::make_arguments(DType float_type) const {
  Tensors tensors;
  for (const Argument& argument : arguments) {
    const DType dtype = argument.dtype.value_or(float_type);
    const RandomStream stream{0, random_site(name), tensors.size()};
    tensors.push_back(filled({dtype, argument.shape}, [&](int64_t i) {
      if (!argument.listed.empty()) return argument.listed[i];
      const double value = std::lerp(argument.low, argument.high, stream.word(i) * 0x1p-32);
      return is_floating(dtype) ? value : std::floor(value);
    }));
  }
  return tensors;
}

Tensor OpCase::expected_result(const Tensors& given) const {
  Arrays arrays;
  for (const Tensor& tensor : given) arrays.push_back({tensor.shape(), tensor.values()});
  std::vector<double> values;
  for_each_index(result_shape,
                 [&](const Shape& index) { values.push_back(expected(arrays, index)); });
  return Tensor::from(result_shape, values);
}

bool OpCase::has_gradient() const {
  return use != Use::values &&
         std::ranges::any_of(arguments, [](const Argument& x) { return !x.dtype; });
}

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> table = [] {
    cases::Rows rows;
    for (const auto part : {cases::elementwise, cases::arrangement, cases::reductions,
                            cases::contractions, cases::sequences, cases::algebra}) {
      std::ranges::move(part(), std::back_inserter(rows));
    }
    return rows;
  }();
  return table;
}

Mismatch check_values(const OpCase& row, Backend& backend, DType float_type,
                      const CompileOptions& options) {
  const Tensors arguments = row.make_arguments(float_type);
  const Tensor actual = run(row.function(), arguments, backend, options)[0];
  // Rounding turns what is too large for the type into an infinity.
  const std::vector<double> exact = row.expected_result(arguments).values();
  const Tensor expected =
      filled({actual.dtype(), row.result_shape}, [&](int64_t i) { return exact[i]; });
  return compare(actual, expected, is_floating(actual.dtype()) ? tolerance_of(actual.dtype()) : 0);
}

Mismatch check_backward(const OpCase& row, Backend& backend, DType float_type,
                        const CompileOptions& options) {
  const Tensors arguments = row.make_arguments(float_type);
  Tensors exact = arguments;
  for (size_t i = 0; i < exact.size(); ++i) {
    if (!row.arguments[i].dtype) exact[i] = Tensor::from(exact[i].shape(), exact[i].values());
  }
  const Function gradient = weighted_gradient(row.function());
  const Tensors actual = run(gradient, arguments, backend, options);
  const Tensors expected = run(gradient, exact, reference_backend(), {});
  for (size_t i = 0; i < actual.size(); ++i) {
    if (const Mismatch mismatch = compare(actual[i], expected[i], 4 * tolerance_of(float_type))) {
      return fmt::format("gradient {}: {}", i, *mismatch);
    }
  }
  return std::nullopt;
}

}  // namespace tutti
