#include "core/compile/mixed_precision.h"

#include <algorithm>

#include "core/compile/rewrite.h"
#include "core/graph/context.h"
#include "core/ops/composites/attention.h"
#include "core/ops/composites/layer_norm.h"
#include "core/ops/composites/scan.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

Autocast autocast_of(const Op& op) {
  if (const auto* composite = op_cast<op::Composite>(op)) return (*composite)->autocast();
  const bool multiplies = is<op::MatMul, op::Conv, op::ConvInputGrad, op::ConvWeightGrad>(op);
  return multiplies ? Autocast::half : Autocast::float32;
}

bool is_matmul(const Node& node) {
  return autocast_of(node.op) == Autocast::half && node.types[0].dtype == DType::float32;
}

/// Which nodes are matmuls to run in 16 bits. Those that compute angles, as in RoPE, are not: 16
/// bits leave too few digits of a position such as 2,047 for its sine. Nor are those of constants
/// alone.
std::vector<bool> downcast_matmuls(const Graph& graph) {
  std::vector<bool> varies(graph.nodes.size());
  for (int n = 0; n < graph.size(); ++n) {
    const Node& node = graph.nodes[n];
    varies[n] = is<op::Input, op::State, op::RandomBits, op::CallOut>(node.op) ||
                std::ranges::any_of(node.inputs, [&](Value x) -> bool { return varies[x.node]; });
  }
  std::vector<bool> is_angle(graph.nodes.size());
  std::vector<bool> lowered(graph.nodes.size());
  for (int n = graph.size() - 1; n >= 0; --n) {
    const Node& node = graph.nodes[n];
    lowered[n] = is_matmul(node) && varies[n] && !(is_angle[n] && is<op::MatMul>(node.op));
    const auto* map = std::get_if<op::Map>(&node.op);
    const bool takes_angle =
        map != nullptr && (map->scalar == ScalarOp::sin || map->scalar == ScalarOp::cos);
    const bool passes_on =
        map != nullptr || is_view(node.op) || is<op::Concat, op::Gather>(node.op);
    if (!takes_angle && !(is_angle[n] && passes_on)) continue;
    for (const Value input : node.inputs) is_angle[input.node] = true;
  }
  return lowered;
}

bool needs_range(const Graph& graph, Value value) {
  const auto* composite = op_cast<op::Composite>(graph.producer(value).op);
  return composite != nullptr && (*composite)->keeps_float32(value.result);
}

Graph decomposed_for_autocast(const Graph& graph) {
  return rewrite(graph, [](const Node& node, const Tensors& operands) {
    return autocast_of(node.op) == Autocast::decomposed
               ? std::get<op::Composite>(node.op)->decompose(operands)
               : perform(node.op, operands);
  });
}

bool is_pooling(const Node& node) { return is<op::Pool, op::PoolGrad>(node.op); }

bool is_sum(const Node& node) { return node.op == Op(op::Map{ScalarOp::add, DType::float32}); }

bool is_biased_matmul(const Graph& graph, const std::vector<bool>& lowered, const Node& sum) {
  for (size_t i = 0; i < 2; ++i) {
    const int product = graph.viewed(sum.inputs[i]).node;
    const Value row = repeated_row(graph, sum.inputs[1 - i]);
    if (lowered[product] && is<op::MatMul>(graph.nodes[product].op) && row.defined() &&
        is<op::State>(graph.producer(graph.viewed(row)).op)) {
      return true;
    }
  }
  return false;
}

/// Chooses the float32 values that are rounded to 16 bits, so that no kernel stores them in more.
/// Values that may need the digits, such as losses, statistics and coordinates, are not among them.
class ActivationChooser {
 public:
  ActivationChooser(const Graph& graph, const std::vector<bool>& lowered)
      : graph_(graph),
        lowered_(lowered),
        follows_weight_(graph.size()),
        feeds_layer_(graph.size()),
        is_residual_(graph.size()),
        is_exposed_(graph.size()),
        carries_data_(graph.size()),
        is_rounded_(graph, false) {}

  ValueMap<bool> run() && {
    mark_exposed();
    for (int n = 0; n < graph_.size(); ++n) mark_operands(n);
    for (int n = graph_.size() - 1; n >= 0; --n) look_back(n);
    for (int n = 0; n < graph_.size(); ++n) {
      if (follows_weight_[n] && joins_activations(n)) round({n});
    }
    return std::move(is_rounded_);
  }

 private:
  void round(Value value) {
    if (graph_.type(value).dtype == DType::float32 && !needs_range(graph_, value) &&
        !is_exposed_[graph_.viewed(value).node] && !carries_data_[value.node])
      is_rounded_[graph_.viewed(value)] = true;
  }

  void mark_exposed() {
    for (const Value output : graph_.outputs) is_exposed_[output.node] = true;
    for (int n = graph_.size() - 1; n >= 0; --n) {
      const Node& node = graph_.nodes[n];
      if (node.site.phase != Phase::forward) is_exposed_[n] = false;
      if (!is_exposed_[n] || lowered_[n] || is_composite(node.op)) continue;
      for (const Value input : node.inputs) is_exposed_[input.node] = true;
    }
  }

  /// What comes from a matmul or an embedding, and goes to a matmul, a pool or a layer norm.
  void mark_operands(int n) {
    const Node& node = graph_.nodes[n];
    const bool looks_up =
        is<op::Gather>(node.op) && is<op::State>(graph_.producer(node.inputs[0]).op);
    const auto* scatter = op_cast<op::Scatter>(node.op);
    const bool is_lookup_gradient = scatter != nullptr && node.site.phase == Phase::backward &&
                                    graph_.uniform_constant(node.inputs[0]);
    follows_weight_[n] = lowered_[n] || looks_up;
    const auto has_data = [&](Value x) -> bool { return carries_data_[x.node]; };
    carries_data_[n] =
        node.site.phase == Phase::forward && node.types[0].dtype == DType::float32 &&
        (is<op::Input>(node.op) ||
         ((is_view(node.op) || is_sum(node) || is_dropout(node) || is_scaling(node)) &&
          std::ranges::any_of(node.inputs, has_data)));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!follows_weight_[node.inputs[i].node]) continue;
      follows_weight_[n] = true;
      if (lowered_[n] || is_pooling(node) || (is<op::LayerNorm>(node.op) && i == 0) ||
          (is_lookup_gradient && i == 2 && is_row_lookup(node))) {
        round(node.inputs[i]);
      }
    }
  }

  bool is_row_lookup(const Node& scatter) const {
    return is<op::Broadcast>(graph_.producer(scatter.inputs[1]).op);
  }

  /// Its choice of elements, or its scaling of them.
  bool is_dropout(const Node& node) const {
    const auto* map = op_cast<op::Map>(node.op);
    return map != nullptr &&
           (map->scalar == ScalarOp::where || map->scalar == ScalarOp::multiply) &&
           graph_.uniform_constant(node.inputs.back());
  }

  /// Whether it multiplies by weights, as opposed to masking or gating activations.
  bool is_scaling(const Node& node) const {
    return node.op == Op(op::Map{ScalarOp::multiply, DType::float32}) &&
           std::ranges::none_of(node.inputs,
                                [&](Value x) -> bool { return follows_weight_[x.node]; });
  }

  void look_back(int n) {
    const Node& node = graph_.nodes[n];
    const bool is_layer = lowered_[n] || is<op::LayerNormGrad>(node.op);
    const bool passes_stream = is_residual_[n] && (is_sum(node) || is_view(node.op) ||
                                                   is<op::Concat>(node.op) || is_dropout(node));
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const int input = node.inputs[i].node;
      if (is_layer || feeds_layer_[n] || is_rounded_[Value{n}]) feeds_layer_[input] = true;
      if (passes_stream || (is<op::LayerNorm>(node.op) && i == 0)) is_residual_[input] = true;
    }
  }

  /// Whether it has 16 bits by now, and repeats no element.
  bool is_half_activation(Value value) const {
    for (; is_view(graph_.producer(value).op); value = graph_.producer(value).inputs[0]) {
      if (is<op::Broadcast>(graph_.producer(value).op)) return false;
    }
    return is_rounded_[value] || (lowered_[value.node] && !needs_range(graph_, value));
  }

  /// A matmul with its bias, as `torch.autocast` has it; and the residual stream and its gradient,
  /// as in training with 16-bit weights.
  bool joins_activations(int n) const {
    const Node& node = graph_.nodes[n];
    if (is<op::LayerNormGrad>(node.op)) return is_half_activation(node.inputs[3]);
    const auto halves =
        std::ranges::count_if(node.inputs, [&](Value x) { return is_half_activation(x); });
    if (is_sum(node) && is_biased_matmul(graph_, lowered_, node)) return true;
    if (node.site.phase == Phase::forward)
      return halves > 0 && is_residual_[n] && (is_sum(node) || is<op::Concat>(node.op));
    // Where only a class token is read, the stream's gradient starts as padding around that one's.
    return feeds_layer_[n] && ((halves > 0 && is_sum(node)) || is<op::Pad>(node.op));
  }

  const Graph& graph_;
  const std::vector<bool>& lowered_;
  // By node.
  std::vector<bool> follows_weight_;
  std::vector<bool> feeds_layer_;
  std::vector<bool> is_residual_;  ///< Whether it is a term of what a layer norm takes.
  /// Whether it reaches a loss with no matmul, norm or softmax between, as a regression's terms do.
  std::vector<bool> is_exposed_;
  std::vector<bool> carries_data_;  ///< Whether an argument's own numbers are a term of it.
  ValueMap<bool> is_rounded_;
};

/// Casts beneath any views, so that a weight and its transpose share one downcast copy.
Tensor downcast(const Tensor& x, DType low_precision) {
  Trace& trace = *Trace::current();
  const Value value = trace.value(x);
  const Node node = trace.graph().producer(value);
  if (x.dtype() == low_precision || !is_view(node.op) || is<op::Slice>(node.op))
    return cast(x, low_precision);
  return perform(node.op, {downcast(trace.tensor(node.inputs[0]), low_precision)})[0];
}

void level_any_bias(const Op& op, Tensors& operands) {
  const auto* backward = op_cast<op::AttentionGrad>(op);
  const op::Attention* forward =
      backward != nullptr ? &backward->attention : op_cast<op::Attention>(op);
  if (forward == nullptr || !forward->rules.has_finite_bias) return;
  const size_t queries = backward != nullptr ? op::AttentionGrad::kFirstForwardOperand : 0;
  op::level_bias(operands[queries], operands[queries + 3]);
}

Op with_lowered_body(const Op& op, DType low_precision) {
  const auto* scan = op_cast<op::Scan>(op);
  if (scan == nullptr) return op;
  return scan->with_body([low_precision, body = scan->body](const Tensors& arguments) {
    return with_lower_precision(low_precision, *body, arguments);
  });
}

}  // namespace

Tensors with_lower_precision(DType low_precision, const Function& function,
                             const Tensors& arguments) {
  const Graph graph = decomposed_for_autocast(trace(function, types_of(arguments)));
  const std::vector<bool> lowered = downcast_matmuls(graph);
  const ValueMap<bool> kept_in_half = ActivationChooser(graph, lowered).run();
  // Here a 16-bit value may stand in for a float32 value of the graph.
  return replay(graph, arguments, [&](const Node& node, Tensors operands) {
    const auto n = static_cast<int>(&node - graph.nodes.data());
    const auto is_low = [&](const Tensor& x) { return x.dtype() == low_precision; };
    // A sum that is rounded anyway can be one of 16-bit floats, which a matmul can absorb.
    if (is_sum(node) && kept_in_half[Value{n}] &&
        (std::ranges::all_of(operands, is_low) || is_biased_matmul(graph, lowered, node))) {
      return Tensors{downcast(operands[0], low_precision) + downcast(operands[1], low_precision)};
    }
    if (lowered[n]) level_any_bias(node.op, operands);
    for (size_t i = 0; i < operands.size() && !is_view(node.op) && !is_pooling(node); ++i) {
      const DType dtype = graph.type(node.inputs[i]).dtype;
      operands[i] = lowered[n] && is_floating(dtype) && !needs_range(graph, node.inputs[i])
                        ? downcast(operands[i], low_precision)
                        : cast(operands[i], dtype);
    }
    Tensors results = perform(with_lowered_body(node.op, low_precision), operands);
    for (int i = 0; i < std::ssize(results); ++i) {
      if (kept_in_half[Value{n, i}] && !is<op::CallOut>(node.op))
        results[i] = cast(results[i], low_precision);
    }
    return results;
  });
}

Tensors with_rounded_operands(const Function& function, const Tensors& arguments) {
  const Graph graph = trace(function, types_of(arguments));
  const std::vector<bool> lowered = downcast_matmuls(graph);
  return replay(graph, arguments, [&](const Node& node, const Tensors& operands) {
    // Passes may make a product of other nodes, which then has the site of one of those.
    Site site = node.site;
    site.may_round = !is_matmul(node) || lowered[&node - graph.nodes.data()];
    const ModulePath marked(site);
    return perform(node.op, operands);
  });
}

}  // namespace tutti
