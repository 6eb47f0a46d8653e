#pragma once

// Tracing: records the ops that a function calls as a `Graph`, for autograd and the compiler.

#include <map>

#include "core/graph/graph.h"

namespace tutti {

class Trace;

/// While it lives, a hook sees what the open trace is about to record and may record something
/// else, as a dispatch mode does in PyTorch. That is how adapters reach into a model
/// whose code knows nothing of them. What a hook itself records is seen only by the hooks around
/// it.
class TraceHook {
 public:
  TraceHook(const TraceHook&) = delete;
  TraceHook& operator=(const TraceHook&) = delete;

  /// What a read of the variable gives, where it would give `value`.
  virtual Tensor on_read(const Variable& /*variable*/, const Tensor& value) { return value; }
  virtual Tensors on_op(Op op, const Tensors& operands);

 protected:
  TraceHook();
  virtual ~TraceHook();
  Trace& hooked_trace() const { return *trace_; }

 private:
  friend class Trace;
  Trace* trace_;
  TraceHook* outer_;
};

/// While a trace is open, the ops of its thread add nodes to its graph and compute nothing. Data
/// that they meet becomes a constant. Traces nest, but their values do not mix.
class Trace {
 public:
  Trace();
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  /// The innermost open trace of this thread, or null.
  static Trace* current();

  /// Declares the next argument of the program. It is row-major unless a layout is given.
  Tensor input(const TensorType& type);
  Tensor input(const TensorType& type, const Layout& layout);
  Tensors record(Op op, const Tensors& operands);

  /// The value last assigned to the variable, or else its initial one.
  Tensor read(const Variable& variable);
  /// The value that the variable has as the program starts.
  Tensor initial(const Variable& variable);
  bool has_written(const Variable& variable) const { return update_index_.contains(variable); }
  void write(const Variable& variable, const Tensor& value);

  /// The graph so far. Recording moves its nodes, so hold no references to them.
  const Graph& graph() const { return graph_; }
  Value value(const Tensor& tensor);
  Tensor tensor(Value value) const;

  /// Hands over the graph. Nothing can be recorded afterwards.
  Graph finish(const Tensors& outputs);

 private:
  friend class TraceHook;

  /// Calls `work` with the innermost hook, which is off meanwhile.
  template <typename Work>
  auto with_hook(const Work& work);
  Value add(Op op, Values inputs);

  Graph graph_;
  std::map<Variable, Value> initial_;
  std::map<Variable, size_t> update_index_;
  uint64_t id_;
  Trace* outer_;
  TraceHook* hook_ = nullptr;
};

/// Suspends the thread's trace, so that ops on data run at once.
class Untraced {
 public:
  Untraced();
  ~Untraced();
  Untraced(const Untraced&) = delete;
  Untraced& operator=(const Untraced&) = delete;

 private:
  Trace* suspended_;
};

/// Records an op in the open trace or, without one, runs it at once as a program of one node.
Tensors perform(Op op, const Tensors& operands);

/// The second of those ways, which core/runtime defines.
Tensors run_eagerly(Op op, const Tensors& operands);
/// Whether the tensor is one number on the host, however far it is broadcast.
bool is_host_number(const Tensor& tensor);

/// The graph of a function for arguments of the given types.
Graph trace(const Function& function, const TensorTypes& arguments);

}  // namespace tutti
