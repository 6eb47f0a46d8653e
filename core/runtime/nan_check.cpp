// The program counts the NaNs of every value, and the host follows them back from the results. So
// one that `where` discards, as in a guarded 0 / 0, blames nobody.

#include <fmt/format.h>

#include <algorithm>

#include "core/compile/rewrite.h"
#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"
#include "core/runtime/debugging.h"
#include "core/runtime/host_call.h"

namespace tutti {
namespace {

/// Its results may not be read before their await.
bool is_in_flight(const Op& op) {
  const auto* call_out = std::get_if<op::CallOut>(&op);
  return call_out != nullptr && call_out->routine->is_asynchronous();
}

class NanCheck {
 public:
  explicit NanCheck(Graph graph) : graph_(std::move(graph)), places_(graph_, -1) {}

  /// Traces the graph's work, and appends the counts to its outputs.
  Tensors trace_counting(const Tensors& arguments) {
    Tensors counts{zeros({DType::float32, {}})};
    const auto count = [&](Value value, const Tensor& x) {
      if (places_[value] >= 0 || !is_floating(x.dtype()) || is_in_flight(graph_.producer(value).op))
        return;
      places_[value] = static_cast<int>(counts.size());
      counts.push_back(sum(where(equal(x, x), 0.0, 1.0)));
    };
    Tensors outputs = replay(graph_, arguments, [&](const Node& node, const Tensors& operands) {
      for (size_t i = 0; i < operands.size(); ++i) count(node.inputs[i], operands[i]);
      Tensors results = perform(node.op, operands);
      const auto n = static_cast<int>(&node - graph_.nodes.data());
      if (is<op::Reshape, op::Transpose, op::Broadcast>(node.op))
        places_[Value{n}] = places_[node.inputs[0]];
      for (int i = 0; i < std::ssize(results); ++i) count({n, i}, results[i]);
      return results;
    });
    outputs.push_back(stack(counts));
    return outputs;
  }

  void judge(std::span<const float> counts) const {
    const auto has_nan = [&](Value value) {
      return is_in_flight(graph_.producer(value).op) ||
             (places_[value] >= 0 && counts[places_[value]] > 0);
    };
    std::vector<bool> is_on_trail(graph_.nodes.size());
    const auto follow = [&](const Values& values) {
      for (const Value value : values) {
        if (has_nan(value)) is_on_trail[value.node] = true;
      }
    };
    follow(graph_.results());
    const Node* first = nullptr;
    for (int n = graph_.size() - 1; n >= 0; --n) {
      if (!is_on_trail[n]) continue;
      const Node& node = graph_.nodes[n];
      follow(node.inputs);
      if (!is_in_flight(node.op) && std::ranges::none_of(node.inputs, has_nan)) first = &node;
    }
    if (first != nullptr) blame(*first);
  }

 private:
  [[noreturn]] void blame(const Node& node) const {
    const ModulePath site(node.site);
    const std::string result = to_string(node.types[0]);
    if (const auto* input = std::get_if<op::Input>(&node.op))
      refuse("input", fmt::format("argument {}, {}, holds a NaN", input->index, result));
    if (const auto* state = std::get_if<op::State>(&node.op))
      refuse("state", fmt::format("'{}', {}, holds a NaN", state->variable.name(), result));
    std::vector<std::string> operands;
    for (const Value input : node.inputs) operands.push_back(to_string(graph_.type(input)));
    refuse(name_of(node.op),
           fmt::format("it made the first NaN: ({}) -> {}", fmt::join(operands, ", "), result));
  }

  Graph graph_;
  ValueMap<int> places_;  ///< Of each value, its position among the counts.
};

}  // namespace

Function with_nan_check(Function function) {
  return [function = std::move(function)](const Tensors& arguments) {
    if (Trace::current() == nullptr) refuse("with_nan_check", "pass its result to Compiled");
    const auto check = std::make_shared<NanCheck>(trace(function, types_of(arguments)));
    Tensors outputs = check->trace_counting(arguments);
    host_call("nan_check", {outputs.back()}, {}, [check](const Tensors& counts, const Tensors&) {
      check->judge(counts[0].elements<const float>());
    });
    outputs.pop_back();
    return outputs;
  };
}

}  // namespace tutti
