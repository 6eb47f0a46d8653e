#include "io/onnx/import/constant_folder.h"

#include <algorithm>
#include <set>

#include "core/base/error.h"
#include "core/compile/cost.h"
#include "core/runtime/program.h"

namespace tutti::onnx_import {
namespace {

// Work is counted in elements, and compiling a node takes about as long as this many.
constexpr int64_t kWorkOfNode = 1 << 9;
constexpr int64_t kMaxWork = 1 << 28;

}  // namespace

bool ConstantFolder::varies(const Tensor& tensor) {
  if (!tensor.is_traced()) return false;
  Trace& trace = *Trace::current();
  for (size_t i = varies_.size(); i < trace.graph().nodes.size(); ++i) {
    const Node& node = trace.graph().nodes[i];
    varies_.push_back(
        is<op::Input, op::State, op::RandomBits, op::CallOut>(node.op) ||
        std::ranges::any_of(node.inputs, [&](Value x) -> bool { return varies_[x.node]; }));
  }
  return varies_[trace.value(tensor).node];
}

bool ConstantFolder::is_cheap(const Tensor& tensor) {
  return !varies(tensor) && work_ < kMaxWork / 2;
}

std::vector<int> ConstantFolder::unknown_ancestors(const Graph& graph, Value value) {
  std::set<int> nodes{value.node};
  for (std::vector<int> open{value.node}; !open.empty();) {
    const Node& node = graph.nodes[open.back()];
    const bool is_constant = !varies_[open.back()];
    open.pop_back();
    work_ += kWorkOfNode;
    if (is_constant && !is_stored(node.op)) {
      work_ += std::min(kMaxWork, node.types[0].count());
      if (work_ <= kMaxWork) work_ += estimated_cost(graph, node) / 16;
    }
    if (work_ > kMaxWork)
      throw Error("the model's shapes and conditions take too much work to compute");
    for (const Value input : node.inputs) {
      if (!folded_.contains(input) && nodes.insert(input.node).second) open.push_back(input.node);
    }
  }
  return {nodes.begin(), nodes.end()};
}

Graph ConstantFolder::extract(const Graph& graph, Value value) {
  const std::vector<int> nodes = unknown_ancestors(graph, value);
  Trace part;
  std::map<int, Tensors> results;
  for (const int index : nodes) {
    const Node& node = graph.nodes[index];
    Tensors operands;
    for (const Value input : node.inputs) {
      const auto known = folded_.find(input);
      operands.push_back(known != folded_.end() ? known->second
                                                : results[input.node][input.result]);
    }
    const auto* input = std::get_if<op::Input>(&node.op);
    results[index] = input != nullptr ? Tensors{arguments_.value().at(input->index)}
                                      : part.record(node.op, operands);
  }
  return part.finish({results[value.node][value.result]});
}

Tensor ConstantFolder::fold(const Tensor& tensor) {
  if (!tensor.is_traced()) return tensor.to(cpu_backend());
  varies(tensor);
  const Graph& graph = Trace::current()->graph();
  const Value value = Trace::current()->value(tensor);
  if (const auto* constant = std::get_if<op::Constant>(&graph.producer(value).op)) {
    return constant->data;
  }
  if (const auto known = folded_.find(value); known != folded_.end()) return known->second;
  Graph part = extract(graph, value);
  const Untraced now;
  Program program(std::move(part), cpu_backend(), {.simplify = false});
  return folded_[value] = program.run()[0];
}

}  // namespace tutti::onnx_import
