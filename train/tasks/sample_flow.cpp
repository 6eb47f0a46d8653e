#include "train/tasks/sample_flow.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "core/compile/rewrite.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// The axes of its first operand along which an op moves or combines elements.
Axes active_axes(const Op& op, int rank) {
  if (const auto* composite = op_cast<op::Composite>(op)) return (*composite)->combined_axes(rank);
  if (is<op::MatMul>(op)) return {rank - 1};
  if (is<op::Conv, op::ConvInputGrad, op::Pool>(op)) return axes_from(1, rank);
  if (is<op::Map, op::Reshape, op::Transpose, op::Broadcast>(op)) return {};
  return std::visit(
      [&](const auto& own) -> Axes {
        if constexpr (requires { own.axes; }) return own.axes;
        if constexpr (requires { own.axis; }) return {own.axis};
        return all_axes(rank);
      },
      op);
}

bool is_scalar_op(const Node& node, std::initializer_list<ScalarOp> kinds) {
  const auto* map = op_cast<op::Map>(node.op);
  return map != nullptr && std::ranges::count(kinds, map->scalar) > 0;
}

bool adds_up(const Node& node) {
  const auto* reduce = op_cast<op::Reduce>(node.op);
  return reduce != nullptr && reduce->reduction == Reduction::sum;
}

/// What a node's value depends on.
struct Sources {
  bool data = false;  ///< The samples' fields, and not their weights.
  bool parameters = false;
  /// A whole tensor's maximum or minimum. One that only keeps an exponential in range cancels.
  bool extreme = false;
};

/// Whether it looks for an `ignore_index` among labels that an argmax gave, which has none.
bool is_never_equal(const Graph& graph, const Node& node) {
  if (!is_scalar_op(node, {ScalarOp::equal})) return false;
  const Node* labels = &graph.producer(graph.viewed(node.inputs[0]));
  while (is_scalar_op(*labels, {ScalarOp::cast, ScalarOp::stop_gradient}))
    labels = &graph.producer(graph.viewed(labels->inputs[0]));
  const std::optional<Scalar> sought = graph.uniform_constant(node.inputs[1]);
  return is<op::ArgReduce>(labels->op) && sought && sought->real() < 0;
}

/// The arguments before `fields` are data.
std::vector<Sources> sources_of(const Graph& graph, int fields, const Variables& parameters) {
  const std::set<Variable> weights(parameters.begin(), parameters.end());
  std::vector<Sources> all;
  for (const Node& node : graph.nodes) {
    const auto* input = op_cast<op::Input>(node.op);
    const auto* state = op_cast<op::State>(node.op);
    Sources own{.data = input != nullptr && input->index < fields,
                .parameters = state != nullptr && weights.contains(state->variable) &&
                              !state->variable.is_frozen(),
                .extreme = is<op::Reduce>(node.op) && !adds_up(node) && node.types[0].count() == 1};
    for (const Value x : node.inputs) {
      own.data |= all[x.node].data;
      own.parameters |= all[x.node].parameters;
      own.extreme |= all[x.node].extreme;
    }
    all.push_back(is_never_equal(graph, node) ? Sources() : own);
  }
  return all;
}

/// Whether a node is linear in one of its operands, with a coefficient that no sample decides.
bool is_linear_in(const Node& node, size_t operand, const std::vector<Sources>& sources) {
  using enum ScalarOp;
  const auto is_fixed = [&](size_t i) { return !sources[node.inputs[i].node].data; };
  if (is<op::MatMul>(node.op) || is_scalar_op(node, {multiply})) return is_fixed(1 - operand);
  if (is<op::Gather>(node.op) || is_scalar_op(node, {divide})) return operand == 0 && is_fixed(1);
  if (is_scalar_op(node, {where})) return is_fixed(0);
  return is_view(node.op) || adds_up(node) || is<op::Concat, op::Pad, op::CumulativeSum>(node.op) ||
         is_scalar_op(node, {cast, stop_gradient, negate, add, subtract});
}

/// As in `0 * x.sum()`, which is written so that DDP finds no parameter unused.
bool multiplies_by_zero(const Graph& graph, const Node& node) {
  return is_scalar_op(node, {ScalarOp::multiply}) && std::ranges::any_of(node.inputs, [&](Value x) {
           const std::optional<Scalar> number = graph.uniform_constant(x);
           return number && number->real() == 0;
         });
}

/// Takes a sum apart, back through the linear ops that end a loss.
class SumSplitter {
 public:
  SumSplitter(Trace& trace, std::vector<Sources> sources)
      : trace_(trace), sources_(std::move(sources)) {}

  std::vector<Summand> split(Value value) {
    if (!sources_[value.node].parameters) return {};
    const Node node = trace_.graph().producer(value);
    const std::vector<size_t> operands = operands_to_split(node);
    if (operands.empty()) {
      // A difference of equal results is all rounding, so a magnitude is never less than this.
      constexpr double kLeastMagnitude = 0.05;
      const Tensor whole = trace_.tensor(value);
      return {{whole, abs(whole) + kLeastMagnitude}};
    }
    room_ -= std::ssize(operands) - 1;
    std::vector<Summand> parts;
    for (const size_t i : operands) {
      for (const Summand& part : split(node.inputs[i]))
        parts.push_back({through(node, i, part.value), abs(through(node, i, part.magnitude))});
    }
    return parts;
  }

 private:
  std::vector<size_t> operands_to_split(const Node& node) const {
    using enum ScalarOp;
    const auto at = [&](size_t i) { return sources_[node.inputs[i].node]; };
    const auto is_result = [&](size_t i) { return at(i).data && at(i).parameters; };
    std::vector<size_t> trained;
    for (size_t i = is_scalar_op(node, {where}) ? 1 : 0; i < node.inputs.size(); ++i) {
      if (at(i).parameters && is_floating(trace_.graph().type(node.inputs[i]).dtype))
        trained.push_back(i);
    }
    if (is_scalar_op(node, {multiply, divide})) {
      if (trained.size() == 2) std::erase_if(trained, std::not_fn(is_result));
      const bool is_factor =
          trained.size() == 1 && (trained[0] == 0 || is_scalar_op(node, {multiply}));
      return is_factor ? trained : std::vector<size_t>();
    }
    const bool is_linear = is_view(node.op) || adds_up(node) || is<op::Concat>(node.op) ||
                           is_scalar_op(node, {cast, negate, add, subtract, where});
    const bool may_cancel =
        std::ranges::count_if(trained, [&](size_t i) { return at(i).extreme; }) > 1;
    if (!is_linear || may_cancel || std::ssize(trained) - 1 > room_) trained.clear();
    return trained;
  }

  /// What a part of one operand adds to the node's result.
  Tensor through(const Node& node, size_t operand, const Tensor& part) const {
    using enum ScalarOp;
    if (is_scalar_op(node, {add, subtract}))
      return operand == 1 && is_scalar_op(node, {subtract}) ? -part : part;
    Tensors operands;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Tensor own = trace_.tensor(node.inputs[i]);
      const bool is_other_part = is<op::Concat>(node.op) || (is_scalar_op(node, {where}) && i > 0);
      operands.push_back(i == operand ? part : is_other_part ? zeros(own.type()) : own);
    }
    return perform(node.op, operands)[0];
  }

  Trace& trace_;
  std::vector<Sources> sources_;
  int64_t room_ = 255;  ///< For further parts. Shared operands could double them at each level.
};

}  // namespace

int64_t marking_batch_size(const Graph& graph) {
  std::set<int64_t> sizes;
  for (const Node& node : graph.nodes)
    sizes.insert(node.types[0].shape.begin(), node.types[0].shape.end());
  sizes.erase(0);
  const auto is_unused = [&](int64_t prime) {
    return std::ranges::none_of(sizes, [&](int64_t size) { return size % prime == 0; });
  };
  constexpr std::array<int64_t, 6> kPrimes{29, 31, 37, 41, 43, 47};
  return *std::find_if(kPrimes.begin(), kPrimes.end() - 1, is_unused);
}

bool reads_batch_size(const Graph& one, const Graph& other) {
  const auto literals_of = [](const Graph& graph) {
    const std::vector<bool> is_live = live_nodes(graph);
    std::multiset<double> literals;
    for (int n = 0; n < graph.size(); ++n) {
      if (!is_live[n] || !is<op::Constant, op::Iota>(graph.nodes[n].op)) continue;
      literals.insert(static_cast<double>(graph.type({n}).count()));
      const auto* constant = op_cast<op::Constant>(graph.nodes[n].op);
      // A shape is one such constant.
      if (constant == nullptr || constant->data.count() > kMaxRank) continue;
      for (const double number : constant->data.values()) {
        if (!std::isnan(number)) literals.insert(number);
      }
    }
    return literals;
  };
  return literals_of(one) != literals_of(other);
}

bool may_couple(const Graph& graph, int64_t batch_size) {
  const auto is_marked = [batch_size](int64_t size) { return size > 0 && size % batch_size == 0; };
  const std::vector<bool> is_live = live_nodes(graph);
  std::vector<bool> is_total(graph.nodes.size());
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (!is_live[n] || node.inputs.empty()) continue;
    const auto totals =
        std::ranges::count_if(node.inputs, [&](Value x) -> bool { return is_total[x.node]; });
    const auto* map = std::get_if<op::Map>(&node.op);
    if (totals > 0) {
      const bool adds = map != nullptr && map->scalar == ScalarOp::add && totals == 2;
      const bool scales = map != nullptr && map->scalar == ScalarOp::multiply &&
                          graph.uniform_constant(node.inputs[1]);
      if (!adds && !scales && !is<op::Reshape>(node.op)) return true;
      is_total[n] = true;
      continue;
    }
    const Shape& shape = graph.type(node.inputs[0]).shape;
    const Axes axes = active_axes(node.op, static_cast<int>(shape.size()));
    if (std::ranges::count_if(node.types[0].shape, is_marked) > 1) return true;
    if (std::ranges::none_of(axes, [&](int axis) { return is_marked(shape[axis]); })) continue;
    const auto* reduce = std::get_if<op::Reduce>(&node.op);
    if (reduce == nullptr || reduce->reduction != Reduction::sum || node.types[0].count() > 1)
      return true;
    is_total[n] = true;
  }
  return false;
}

bool bends_a_total(const Graph& graph, int64_t batch_size, const Variables& parameters) {
  using enum ScalarOp;
  const auto is_marked = [batch_size](int64_t size) { return size > 0 && size % batch_size == 0; };
  const std::vector<Sources> sources =
      sources_of(graph, static_cast<int>(graph.input_types.size()) - 1, parameters);
  const std::vector<bool> is_live = live_nodes(graph);
  std::vector<bool> has_total(graph.nodes.size());    // As a summand, perhaps for each sample.
  std::vector<bool> has_extreme(graph.nodes.size());  // Of the batch, and for all of it at once.
  std::vector<bool> has_bound(graph.nodes.size());    // The same of the data alone.
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (!is_live[n] || !sources[n].data || node.inputs.empty() || multiplies_by_zero(graph, node))
      continue;
    // Exporters write any() and all() as a count that is compared, often to choose a shortcut.
    if (is_scalar_op(node, {equal, less, less_equal}) && !sources[n].parameters) continue;
    const bool is_for_all = std::ranges::none_of(node.types[0].shape, is_marked);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (has_extreme[node.inputs[i].node] && is_for_all) has_extreme[n] = true;
      if (has_bound[node.inputs[i].node] && is_scalar_op(node, {divide})) return true;
      if (has_bound[node.inputs[i].node] && (is_for_all || is_view(node.op))) has_bound[n] = true;
      if (!has_total[node.inputs[i].node]) continue;
      if (!is_linear_in(node, i, sources)) return true;
      has_total[n] = true;
    }
    if (has_extreme[n] && is_scalar_op(node, {abs, relu, maximum, minimum, less, less_equal}))
      return true;
    if (!is_for_all || std::ranges::none_of(graph.type(node.inputs[0]).shape, is_marked)) continue;
    if (adds_up(node) || is<op::MatMul>(node.op)) {
      has_total[n] = true;
    } else if (is<op::Reduce>(node.op)) {
      (sources[n].parameters ? has_extreme : has_bound)[n] = true;
    }
  }
  return false;
}

std::vector<Summand> summands_of(const Tensor& loss, const Tensor& weights,
                                 const Variables& parameters) {
  Trace& trace = *Trace::current();
  const Value whole = trace.value(loss);
  const Value argument = trace.value(weights);
  const int fields = std::get<op::Input>(trace.graph().producer(argument).op).index;
  return SumSplitter(trace, sources_of(trace.graph(), fields, parameters)).split(whole);
}

}  // namespace tutti
