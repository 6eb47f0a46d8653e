#pragma once

// The interface behind `op::CallOut`, by which collectives and custom kernels become nodes of a
// graph.

#include <string>

#include "core/graph/op.h"

namespace tutti {

/// Code from outside the back end that a graph can call: a collective, or a user's own kernel.
///
/// Operands and results are row-major. A program runs its call-outs in the order in which they
/// were traced, and drops only pure ones, so ranks that trace alike communicate alike.
class Routine {
 public:
  virtual ~Routine() = default;

  virtual std::string name() const = 0;
  /// Throws if the operands do not fit.
  virtual TensorTypes result_types(const TensorTypes& operands) const = 0;
  virtual Kernel bind(const Call& call, Backend& backend) const = 0;

  /// Traces the gradients of the operands, given those of the results. Nothing means that the
  /// routine is not differentiable.
  virtual std::optional<Tensors> backward(const Tensors& /*operands*/, const Tensors& /*results*/,
                                          const Tensors& /*gradients*/) const {
    return std::nullopt;
  }

  /// Whether it does nothing but compute its results from its operands.
  virtual bool is_pure() const { return false; }

  /// Whether the kernel also works when its first result aliases its first operand.
  virtual bool works_in_place() const { return false; }

  /// Whether the kernel and `await` only enqueue work, and the same work at every run, so that a
  /// back end may record them once and replay that without calling them or `poll` again.
  virtual bool can_be_captured() const { return false; }

  /// Whether the kernel only starts the work. Its results must then go to one `op::Await`, and
  /// its operands, results and workspace are left alone until that has run.
  virtual bool is_asynchronous() const { return false; }
  /// Called between other kernels while the work is in flight.
  virtual void poll() const {}
  /// Holds back later work on the stream until the results are written.
  virtual void await(Stream& /*stream*/) const {}
};

}  // namespace tutti
