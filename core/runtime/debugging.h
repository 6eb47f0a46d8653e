#pragma once

// Aids to debugging: printing tensors, also from compiled code, and finding the op that made a NaN
// (anomaly detection).

#include <iosfwd>
#include <string>

#include "core/graph/function.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The type and then the elements, nested as NumPy prints them. Of a tensor with over 1000, only
/// the ends of each axis are shown. A traced value has only its type.
std::string to_string(const Tensor& x);
std::ostream& operator<<(std::ostream& stream, const Tensor& x);

/// Writes "LABEL: " and the tensor to standard error. In a traced function, such as a module's
/// forward, it does so each time that the program runs.
void print(std::string label, const Tensor& x);

/// The same function, but a run in which a NaN reaches a result or a variable throws an `Error`
/// that names the op which made it, and its module. It reads every value once more, so it is slow.
/// A NaN that comes from another rank is left for that rank to report.
Function with_nan_check(Function function);

}  // namespace tutti
#pragma GCC visibility pop
