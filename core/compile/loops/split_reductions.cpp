// Batch norm's loops sum over the batch and go on to a mean, a variance or a gradient's factors.
// Only the sums can be taken a chunk at a time.

#include <algorithm>
#include <map>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

bool finishes_batch_sums(const op::Fused& loop) {
  const auto finishes = [&](const op::Fused::Result& result) {
    return result.is_per_row && loop.action<op::Fused::Reduce>(result.instruction) == nullptr;
  };
  return std::ranges::count(loop.reduced_axes, 0) > 0 && loop.pass_count() == 1 &&
         std::ranges::any_of(loop.results, finishes);
}

/// A new loop with those instructions of another that its results need.
class LoopExcerpt {
 public:
  /// Gives the operand that an instruction is to be loaded from, if any.
  using Source = std::function<Value(int instruction)>;

  LoopExcerpt(const Node& whole, op::Fused empty, Source source)
      : whole_(std::get<op::Fused>(whole.op)),
        node_{.site = whole.site},
        loop_(std::move(empty)),
        source_(std::move(source)) {}

  /// Returns its number.
  int add_result(int instruction, bool is_per_row, const TensorType& type, const Layout& layout) {
    loop_.results.push_back({fetch(instruction), is_per_row});
    node_.types.push_back(type);
    node_.layouts.push_back(layout);
    return static_cast<int>(loop_.results.size()) - 1;
  }

  Node node() && {
    node_.op = std::move(loop_);
    return std::move(node_);
  }

 private:
  int fetch(int number) {
    if (const auto known = fetched_.find(number); known != fetched_.end()) return known->second;
    op::Fused::Instruction instruction = whole_.instructions[number];
    if (const Value operand = source_(number); operand.defined()) {
      instruction.action = op::Fused::Load{static_cast<int>(node_.inputs.size())};
      node_.inputs.push_back(operand);
    } else if (auto* apply = std::get_if<op::Fused::Apply>(&instruction.action)) {
      for (int& each : apply->operands) each = fetch(each);
    } else if (auto* reduce = std::get_if<op::Fused::Reduce>(&instruction.action)) {
      reduce->operand = fetch(reduce->operand);
    }
    loop_.instructions.push_back(std::move(instruction));
    return fetched_[number] = static_cast<int>(loop_.instructions.size()) - 1;
  }

  const op::Fused& whole_;
  Node node_;
  op::Fused loop_;
  Source source_;
  std::map<int, int> fetched_;
};

Value first_of_each_row(Graph& graph, Value value, const Node& loop) {
  for (const int axis : std::get<op::Fused>(loop.op).reduced_axes) {
    TensorType type = graph.type(value);
    type.shape[axis] = 1;
    value =
        graph.add({op::Slice{axis, 0, 1, 1}, {value}, {type}, {graph.layout(value)}, loop.site});
  }
  return value;
}

/// Adds the two loops, and returns the results of the whole.
Values add_split(Graph& graph, const Node& whole) {
  const auto& loop = std::get<op::Fused>(whole.op);
  const auto loaded = [&](int instruction) {
    const auto* load = loop.action<op::Fused::Load>(instruction);
    return load != nullptr ? whole.inputs[load->input] : Value();
  };
  const auto is_sum = [&](int instruction) {
    return loop.action<op::Fused::Reduce>(instruction) != nullptr;
  };
  LoopExcerpt summing(whole, {loop.shape, loop.reduced_axes}, loaded);
  Values results(loop.results.size());
  std::map<int, Value> sums;
  for (size_t r = 0; r < results.size(); ++r) {
    const auto [instruction, is_per_row] = loop.results[r];
    if (is_per_row && !is_sum(instruction)) continue;
    results[r] = sums[instruction] = {
        graph.size(),
        summing.add_result(instruction, is_per_row, whole.types[r], whole.layouts[r])};
  }
  for (int i = 0; i < std::ssize(loop.instructions); ++i) {
    if (!is_sum(i) || sums.contains(i)) continue;
    const TensorType type{loop.instructions[i].dtype, loop.row_shape()};
    sums[i] = {graph.size(), summing.add_result(i, true, type, row_major(type.shape))};
  }
  graph.add(std::move(summing).node());

  LoopExcerpt finishing(whole, {loop.row_shape()}, [&](int instruction) {
    if (is_sum(instruction)) return sums[instruction];
    const Value operand = loaded(instruction);
    return operand.defined() ? first_of_each_row(graph, operand, whole) : operand;
  });
  for (size_t r = 0; r < results.size(); ++r) {
    if (!results[r].defined())
      results[r].result = finishing.add_result(loop.results[r].instruction, false, whole.types[r],
                                               whole.layouts[r]);
  }
  const int last = graph.add(std::move(finishing).node()).node;
  for (Value& result : results) result.node = result.defined() ? result.node : last;
  return results;
}

}  // namespace

Graph split_batch_reductions(const Graph& graph, int64_t least_bytes) {
  Graph split;
  ValueMap<Value> translated(graph);
  for (int n = 0; n < graph.size(); ++n) {
    Node node = graph.nodes[n];
    node.inputs = translated[node.inputs];
    const auto* loop = op_cast<op::Fused>(node.op);
    const bool splits = loop != nullptr && finishes_batch_sums(*loop) &&
                        element_count(loop->shape) * int64_t{sizeof(float)} > least_bytes;
    const Values results = splits ? add_split(split, node) : Values();
    const int kept = splits ? -1 : split.add(std::move(node)).node;
    for (int i = 0; i < std::ssize(graph.nodes[n].types); ++i)
      translated[Value{n, i}] = splits ? results[i] : Value{kept, i};
  }
  carry_interface(graph, split, [&](Value value) { return translated[value]; });
  return split;
}

}  // namespace tutti
