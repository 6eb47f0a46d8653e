// Finds a matmul whose result only a cross-entropy reads, with the matmuls that read that loss's
// gradient, and replaces them all by one `LinearCrossEntropy`.

#include <algorithm>

#include <utility>
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/ops/composites/cross_entropy.h"
#include "core/ops/composites/linear_cross_entropy.h"

namespace tutti {
namespace {

/// With fewer classes, the logits are no larger than other activations.
constexpr int64_t kFewestClasses = 1024;

bool is_large_cross_entropy(const Graph& graph, const Node& node) {
  return is<op::CrossEntropy>(node.op) && graph.type(node.inputs[0]).count() > 0 &&
         graph.type(node.inputs[0]).shape[1] >= kFewestClasses;
}

/// A matrix, as the one that it may be the transpose of.
struct Oriented {
  Value value;
  bool is_transposed = false;

  Oriented transposed() const { return {value, !is_transposed}; }
  bool operator==(const Oriented&) const = default;
};

struct OutputLayer {
  int loss = -1;
  Value x;
  Oriented weight;  ///< [V, C]
  Value bias;       ///< With V elements.
  Value dy;
  // The nodes that give the gradients, or -1.
  int dx = -1;
  int dweight = -1;
  int dbias = -1;
  bool transposes_dweight = false;
};

class OutputLayerFuser {
 public:
  explicit OutputLayerFuser(Graph graph)
      : graph_(std::move(graph)),
        readers_(graph_),
        replaced_(graph_),
        original_size_(graph_.size()) {
    for (const Value result : graph_.results()) readers_[result].push_back(-1);
    bool has_loss = false;
    for (int n = 0; n < graph_.size(); ++n) {
      const Node& node = graph_.nodes[n];
      has_loss |= is<op::CrossEntropy>(node.op);
      bool follows = has_loss && is<op::CrossEntropy, op::CallOut>(node.op);
      for (const Value input : node.inputs) {
        readers_[input].push_back(n);
        follows |= follows_loss_[input.node];
      }
      follows_loss_.push_back(follows);
    }
  }

  Graph run() && {
    for (int n = 0; n < original_size_; ++n) {
      OutputLayer layer{n};
      if (is_large_cross_entropy(graph_, graph_.nodes[n]) && match_forward(layer) &&
          match_backward(layer))
        replace(layer);
    }
    const auto redirect = [this](Value& value) {
      if (value.node < original_size_ && replaced_[value].defined()) value = replaced_[value];
    };
    for (Node& node : graph_.nodes) std::ranges::for_each(node.inputs, redirect);
    std::ranges::for_each(graph_.outputs, redirect);
    for (Update& update : graph_.updates) redirect(update.value);
    std::vector<bool> is_ordered(graph_.size());
    std::vector<int> order;
    const std::function<void(int)> pull = [&](int n) {
      if (is_ordered[n]) return;
      is_ordered[n] = true;
      for (const Value input : graph_.nodes[n].inputs) pull(input.node);
      order.push_back(n);
    };
    for (int n = 0; n < graph_.size(); ++n) pull(n);
    return without_dead_nodes(reordered(std::move(graph_), order));
  }

 private:
  Oriented oriented(Value matrix) const {
    const Node& node = graph_.producer(matrix);
    return is<op::Transpose>(node.op) ? oriented(node.inputs[0]).transposed() : Oriented{matrix};
  }

  /// Whether a node's result has its operand's rows, in whatever shape or type of float.
  bool keeps_rows(const Node& node) const {
    const auto* map = op_cast<op::Map>(node.op);
    if (map != nullptr) return map->scalar == ScalarOp::cast && is_floating(node.types[0].dtype);
    return is<op::Reshape>(node.op) && node.types[0].rank() > 0 &&
           node.types[0].shape.back() == graph_.type(node.inputs[0]).shape.back();
  }

  bool match_forward(OutputLayer& layer) const {
    const Value logits = graph_.nodes[layer.loss].inputs[0];
    const std::vector<int>& of_statistics = readers_[Value{layer.loss, 1}];
    if (of_statistics.size() > 1 || readers_[logits].size() != 1 + of_statistics.size())
      return false;
    for (const Node* node = &graph_.producer(logits); !node->inputs.empty();) {
      if (is<op::MatMul>(node->op)) {
        layer.x = node->inputs[0];
        layer.weight = oriented(node->inputs[1]).transposed();
        return node->types[0].rank() == 2 && graph_.type(layer.x).count() > 0 &&
               (!layer.bias.defined() || graph_.type(layer.bias).dtype == node->types[0].dtype);
      }
      size_t product = 0;
      if (!keeps_rows(*node)) {
        if (layer.bias.defined() || node->op != Op(op::Map{ScalarOp::add, node->types[0].dtype}))
          return false;
        product = repeated_row(graph_, node->inputs[1]).defined() ? 0 : 1;
        layer.bias = repeated_row(graph_, node->inputs[1 - product]);
        if (!layer.bias.defined()) return false;
      }
      if (readers_[node->inputs[product]].size() != 1) return false;
      node = &graph_.producer(node->inputs[product]);
    }
    return false;
  }

  bool match_backward(OutputLayer& layer) const {
    const std::vector<int>& of_statistics = readers_[Value{layer.loss, 1}];
    if (of_statistics.empty()) return true;
    const int n = of_statistics[0];
    if (n < 0 || !is<op::CrossEntropyGrad>(graph_.nodes[n].op)) return false;
    layer.dy = graph_.nodes[n].inputs[0];
    return match_readers(layer, {n}, /*is_transposed=*/false);
  }

  /// Whether all that reads the logits' gradient is a part of the layer's backward pass.
  bool match_readers(OutputLayer& layer, Value dlogits, bool is_transposed) const {
    return std::ranges::all_of(readers_[dlogits], [&](int n) {
      if (n < 0) return false;
      const Node& node = graph_.nodes[n];
      if (is<op::Transpose>(node.op))
        return node.types[0].rank() == 2 && match_readers(layer, {n}, !is_transposed);
      if (!is_transposed && keeps_rows(node)) return match_readers(layer, {n}, false);
      const auto claim = [n](int& gradient) { return std::exchange(gradient, n) < 0; };
      if (const auto* reduce = op_cast<op::Reduce>(node.op)) {
        return !is_transposed && layer.bias.defined() && claim(layer.dbias) &&
               *reduce == op::Reduce{Reduction::sum, all_axes(node.types[0].rank() - 1)};
      }
      if (!is<op::MatMul>(node.op) || node.types[0].rank() != 2) return false;
      const Oriented x = oriented(layer.x);
      if (node.inputs[0] == dlogits) {
        const Oriented right = oriented(node.inputs[1]);
        return is_transposed ? right == x && claim(layer.dweight)
                             : right == layer.weight && claim(layer.dx);
      }
      layer.transposes_dweight = true;
      return !is_transposed && oriented(node.inputs[0]) == x.transposed() && claim(layer.dweight);
    });
  }

  Value add(Op op, const Values& inputs, const Site& site) {
    TensorTypes operands;
    for (const Value input : inputs) operands.push_back(graph_.type(input));
    TensorTypes types = result_types(op, operands);
    return graph_.add({std::move(op), inputs, std::move(types), {}, site});
  }

  Value converted(Value x, const TensorType& type, const Site& site) {
    if (graph_.type(x).dtype != type.dtype) x = add(op::Map{ScalarOp::cast, type.dtype}, {x}, site);
    return graph_.type(x).shape == type.shape ? x : add(op::Reshape{type.shape}, {x}, site);
  }

  Value add_layer(const OutputLayer& layer, op::LinearCrossEntropy::Gradients gradients,
                  const Site& site) {
    const auto [dtype, shape] = graph_.type(layer.x);
    const int64_t classes = graph_.type(graph_.nodes[layer.loss].inputs[0]).shape[1];
    Values inputs{layer.x, converted(graph_.nodes[layer.loss].inputs[1],
                                     {DType::int64, {shape[0], 1}}, site)};
    if (layer.bias.defined()) inputs.push_back(converted(layer.bias, {dtype, {classes}}, site));
    if (gradients.any())
      inputs.push_back(
          converted(layer.dy, {is_half(dtype) ? DType::float32 : dtype, {shape[0], 1}}, site));
    const auto [weight, is_transposed] = layer.weight;
    inputs.push_back(is_transposed ? add(op::Transpose{{1, 0}}, {weight}, site) : weight);
    return add(op::LinearCrossEntropy(classes, layer.bias.defined(), gradients), inputs, site);
  }

  void replace(const OutputLayer& layer) {
    const Site forward = graph_.nodes[layer.loss].site;
    const Site backward{forward.path, Phase::backward, forward.may_round};
    const auto give = [&](int n, Value value) {
      const Node old = graph_.nodes[n];
      replaced_[Value{n}] = converted(value, old.types[0], old.site);
    };
    // Unless the gradient follows from a loss, as DPO's does, one pass over the logits gives both.
    if (!layer.dy.defined() || follows_loss_[layer.dy.node])
      give(layer.loss, add_layer(layer, {}, forward));
    if (!layer.dy.defined()) return;
    Value result =
        add_layer(layer, {layer.dx >= 0, layer.dweight >= 0, layer.dbias >= 0}, backward);
    if (!follows_loss_[layer.dy.node]) give(layer.loss, result);
    for (const int n : {layer.dx, layer.dweight, layer.dbias}) {
      if (n < 0) continue;
      ++result.result;
      const bool transposes = n == layer.dweight && layer.transposes_dweight;
      give(n, transposes ? add(op::Transpose{{1, 0}}, {result}, backward) : result);
    }
  }

  Graph graph_;
  ValueMap<std::vector<int>> readers_;  ///< -1 for a result of the graph.
  ValueMap<Value> replaced_;
  int original_size_;
  /// By node: whether it needs a cross-entropy, or a call-out that comes after one.
  std::vector<bool> follows_loss_;
};

}  // namespace

Graph fuse_output_layers(Graph graph) {
  const auto is_candidate = [&](const Node& node) { return is_large_cross_entropy(graph, node); };
  if (std::ranges::none_of(graph.nodes, is_candidate)) return graph;
  return OutputLayerFuser(without_dead_nodes(simplify(graph))).run();
}

}  // namespace tutti
