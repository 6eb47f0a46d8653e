#include "core/graph/trace.h"

#include <fmt/core.h>

#include <atomic>
#include <utility>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/tensor_body.h"

namespace tutti {
namespace {

Trace*& open_trace() { return TraceContext::current().trace; }

uint64_t next_trace_id() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

Tensor view_now(const Op& view, const Tensor& x) {
  TensorType type = result_types(view, {x.type()})[0];
  std::optional<Layout> layout = view_layout(view, x.shape(), x.layout());
  if (!layout) return view_now(view, x.clone());
  return Tensor::wrap(std::move(type), std::move(*layout), x.memory(), x.backend());
}

}  // namespace

bool is_host_number(const Tensor& tensor) {
  return tensor.backend().is_host() && distinct_count(tensor.shape(), tensor.layout().strides) == 1;
}

TraceHook::TraceHook() : trace_(open_trace()) {
  if (trace_ == nullptr) throw Error("a hook needs an open trace");
  outer_ = std::exchange(trace_->hook_, this);
}

TraceHook::~TraceHook() { trace_->hook_ = outer_; }

Tensors TraceHook::on_op(Op op, const Tensors& operands) {
  return trace_->record(std::move(op), operands);
}

Trace::Trace() : id_(next_trace_id()), outer_(std::exchange(open_trace(), this)) {}
Trace::~Trace() { open_trace() = outer_; }
Trace* Trace::current() { return open_trace(); }

Tensor Trace::input(const TensorType& type) { return input(type, row_major(type.shape)); }

Tensor Trace::input(const TensorType& type, const Layout& layout) {
  const auto index = static_cast<int>(graph_.input_types.size());
  graph_.input_types.push_back(type);
  return tensor(add(op::Input{index, type, layout}, {}));
}

Value Trace::add(Op op, Values inputs) {
  if (id_ == 0) throw Error("an op was recorded after its trace had finished");
  TensorTypes operands;
  operands.reserve(inputs.size());
  for (const Value input : inputs) operands.push_back(graph_.type(input));
  TensorTypes types = result_types(op, operands);
  return graph_.add(
      {std::move(op), std::move(inputs), std::move(types), {}, TraceContext::current().key.site});
}

template <typename Work>
auto Trace::with_hook(const Work& work) {
  const auto restore = [this](TraceHook* hook) { hook_ = hook; };
  const std::unique_ptr<TraceHook, decltype(restore)> hook(std::exchange(hook_, hook_->outer_),
                                                           restore);
  return work(*hook);
}

Tensors Trace::record(Op op, const Tensors& operands) {
  if (hook_ != nullptr)
    return with_hook([&](TraceHook& hook) { return hook.on_op(std::move(op), operands); });
  Values inputs;
  inputs.reserve(operands.size());
  for (const Tensor& operand : operands) inputs.push_back(value(operand));
  const int node = add(std::move(op), std::move(inputs)).node;
  Tensors results;
  for (int i = 0; i < std::ssize(graph_.nodes[node].types); ++i)
    results.push_back(tensor({node, i}));
  return results;
}

Tensor Trace::read(const Variable& variable) {
  if (hook_ != nullptr)
    return with_hook([&](TraceHook& hook) { return hook.on_read(variable, read(variable)); });
  const auto update = update_index_.find(variable);
  if (update == update_index_.end()) return initial(variable);
  return tensor(graph_.updates[update->second].value);
}

Tensor Trace::initial(const Variable& variable) {
  Value& value = initial_[variable];
  if (!value.defined()) value = add(op::State{variable}, {});
  return tensor(value);
}

void Trace::write(const Variable& variable, const Tensor& value) {
  const Update update{variable, this->value(value)};
  const auto [entry, is_new] = update_index_.try_emplace(variable, graph_.updates.size());
  if (is_new) graph_.updates.emplace_back();
  graph_.updates[entry->second] = update;
}

Value Trace::value(const Tensor& tensor) {
  if (tensor.is_traced()) {
    if (tensor.body().trace != id_) throw Error("a traced value was used outside its own trace");
    return tensor.body().value;
  }
  if (tensor.count() == 1 || !is_host_number(tensor)) {
    return add(op::Constant{tensor.to(cpu_backend())}, {});
  }
  const Tensor number = Tensor::scalar(Scalar::load(tensor.dtype(), tensor.data()), tensor.dtype());
  const Value lifted = add(op::Reshape{Shape(tensor.rank(), 1)}, {value(number)});
  return add(op::Broadcast{tensor.shape()}, {lifted});
}

Tensor Trace::tensor(Value value) const {
  return Tensor(std::make_shared<Tensor::Body>(
      Tensor::Body{.type = graph_.type(value), .trace = id_, .value = value}));
}

Graph Trace::finish(const Tensors& outputs) {
  for (const Tensor& output : outputs) {
    const Value result = value(output);
    graph_.outputs.push_back(result);
  }
  id_ = 0;
  return std::move(graph_);
}

Untraced::Untraced() : suspended_(std::exchange(open_trace(), nullptr)) {}
Untraced::~Untraced() { open_trace() = suspended_; }

Tensors perform(Op op, const Tensors& operands) {
  if (open_trace() != nullptr) return open_trace()->record(std::move(op), operands);
  if (is_view(op) && operands.size() == 1) return {view_now(op, operands[0])};
  return run_eagerly(std::move(op), operands);
}

Graph trace(const Function& function, const TensorTypes& arguments) {
  Trace trace;
  Tensors inputs;
  for (const TensorType& type : arguments) inputs.push_back(trace.input(type));
  return trace.finish(function(inputs));
}

}  // namespace tutti
