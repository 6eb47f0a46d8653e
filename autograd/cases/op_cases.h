#pragma once

// The one table of op cases. Every op has a row, and each row serves every check: of values against
// a plain loop, of gradients against finite differences, of other back ends and types, of export.

#include "autograd/gradient_check.h"
#include "core/graph/trace.h"
#include "core/runtime/program.h"

namespace tutti {

/// An argument as a plain loop reads it.
struct Array {
  Shape shape;
  std::vector<double> values;

  double operator[](const Shape& index) const;
};
using Arrays = std::vector<Array>;

struct OpCase {
  /// Elements are drawn from [low, high), unless they are listed.
  struct Argument {
    Shape shape;
    double low = -2;
    double high = 2;
    std::optional<DType> dtype;  ///< Without one, the float type under test.
    std::vector<double> listed;
  };
  enum class Use : uint8_t {
    everything,
    values,    ///< It is not differentiable at these arguments.
    training,  ///< Inference never meets it, so it has no export.
  };

  std::string name;
  std::vector<Argument> arguments;
  std::function<Tensor(const Tensors&)> op;
  Shape result_shape;
  /// One element of the result, computed without any of tutti's ops.
  std::function<double(const Arrays&, const Shape& index)> expected;
  Use use = Use::everything;

  Function function() const;
  /// Host tensors, the same at each call.
  Tensors make_arguments(DType float_type) const;
  Tensor expected_result(const Tensors& given) const;
  bool has_gradient() const;
};

const std::vector<OpCase>& op_cases();

/// Checks the op's result on a back end against the plain loop's.
Mismatch check_values(const OpCase& row, Backend& backend, DType float_type,
                      const CompileOptions& options = {});

/// Checks its gradients on a back end against those of the reference back end in float64, which
/// `check_gradient` checks against finite differences.
Mismatch check_backward(const OpCase& row, Backend& backend, DType float_type,
                        const CompileOptions& options = {});

}  // namespace tutti
