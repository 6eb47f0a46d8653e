#include "core/compile/weights/weight_reads.h"

#include <algorithm>
#include <map>

#include "core/graph/trace.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

const op::Map* as_cast(const Op& op) {
  const auto* map = op_cast<op::Map>(op);
  return map != nullptr && map->scalar == ScalarOp::cast ? map : nullptr;
}

}  // namespace

DType WeightRead::dtype() const {
  const op::Map* first = steps.empty() ? nullptr : as_cast(steps[0]);
  return first != nullptr ? first->result : variable.type().dtype;
}

Tensor WeightRead::operand_from(Tensor value) const {
  value = cast(value, dtype());
  for (const Op& step : steps)
    value =
        as_cast(step) != nullptr ? cast(value, as_cast(step)->result) : perform(step, {value})[0];
  return value;
}

std::vector<WeightRead> find_weight_reads(const Graph& graph,
                                          const std::function<bool(const Variable&)>& is_chosen,
                                          int64_t bytes_between_copies) {
  std::vector<WeightRead> reads;
  std::map<int, WeightRead> chains;  // By the node that they end in.
  std::map<Variable, int64_t> read_until;
  int64_t bytes_read = 0;
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (const auto* state = op_cast<op::State>(node.op);
        state != nullptr && is_chosen(state->variable))
      chains.emplace(n, WeightRead{.variable = state->variable});
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto chain = chains.find(node.inputs[i].node);
      if (chain == chains.end()) continue;
      if (is_view(node.op) || as_cast(node.op) != nullptr) {
        chains.emplace(n, chain->second).first->second.steps.push_back(node.op);
        continue;
      }
      WeightRead& read = reads.emplace_back(chain->second);
      read.node = n;
      read.operand = i;
      const auto [last, is_first] = read_until.try_emplace(read.variable);
      read.needs_new_copy = is_first || bytes_read - last->second > bytes_between_copies;
      last->second = bytes_read += static_cast<int64_t>(read.variable.type().bytes());
    }
  }
  return reads;
}

Graph rewrite_weight_reads(
    const Graph& graph, const std::vector<WeightRead>& reads,
    const std::function<Tensors(const Node&, Tensors, std::span<const WeightRead>)>& rule,
    const std::function<void()>& finish) {
  return without_dead_nodes(rewrite(
      graph,
      [&](const Node& node, const Tensors& operands) {
        const auto n = static_cast<int>(&node - graph.nodes.data());
        return rule(node, operands, std::ranges::equal_range(reads, n, {}, &WeightRead::node));
      },
      finish));
}

}  // namespace tutti
