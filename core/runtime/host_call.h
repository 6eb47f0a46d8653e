#pragma once

// Custom ops: calls a user's C++ kernel from eager or compiled code.

#include <functional>
#include <string>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// Plain C++ on row-major host tensors, which last only for the call. It must leave the operands as
/// they are. The results start as zeros.
using HostKernel = std::function<void(const Tensors& operands, const Tensors& results)>;

/// An op whose work is a kernel of your own: at once on data, or whenever the traced program runs.
/// On a GPU, the operands and results are copied through the host, and the device waits.
///
/// A call is dropped if it has results and nothing reads them. For a gradient, make it the forward
/// of a `CustomFunction`. In ONNX it is a node of that name in the domain "tutti".
Tensors host_call(std::string name, const Tensors& operands, TensorTypes results,
                  HostKernel kernel);

}  // namespace tutti
#pragma GCC visibility pop
