#pragma once

// User-defined gradients, the counterpart of `torch.autograd.Function`.

#include <string>

#include "core/graph/function.h"

#pragma GCC visibility push(default)
namespace tutti {

/// A function with a gradient of your own. Both directions are written in ops, which compile, fuse
/// and export like any others, or call a raw kernel through `host_call`.
///
///     const CustomFunction straight_through{
///         "round", [](const Tensors& x) { return Tensors{round(x[0])}; },
///         [](const Tensors& x, const Tensors& y, const Tensors& dy) { return dy; }};
///
/// Gradients reach only the operands, so pass parameters among them. A second derivative
/// differentiates `backward`.
struct CustomFunction {
  std::string name;  ///< For errors.
  Function forward;
  Backward backward;

  Tensors operator()(const Tensors& operands) const;
};

}  // namespace tutti
#pragma GCC visibility pop
