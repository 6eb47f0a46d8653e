#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// What a reduction takes: each place's loss, and what it counts for in a mean.
struct PlaceLosses {
  Tensor losses;
  Tensor weights;
};

/// For scores [..., C] and labels [...].
PlaceLosses by_label(NodeView& node, const Tensor& scores, Tensor labels, Tensor is_counted) {
  node.require(
      is_integer(labels.dtype()) && labels.shape() == sizes_of(scores, 0, scores.rank() - 1),
      "scores [N, C, ...] need integer labels [N, ...]");
  if (node.has("ignore_index")) {
    is_counted = logical_and(
        is_counted, not_equal(cast(labels, DType::int64), node.attribute<int64_t>("ignore_index")));
  }
  labels = where(is_counted, labels, 0);
  const Tensor weights =
      node.has(2) ? take(node.ranked(2, 1), 0, labels) : ones({scores.dtype(), labels.shape()});
  const Tensor losses = node.node().is({"SoftmaxCrossEntropyLoss"})
                            ? cross_entropy(scores, labels)
                            : -squeeze(gather(scores, -1, unsqueeze(labels, -1)), -1);
  return {where(is_counted, losses * weights, 0), where(is_counted, weights, 0)};
}

/// ONNX has no such targets, but both of PyTorch's exporters write them as they do labels. The mean
/// is then over places, whatever the classes' weights.
PlaceLosses by_probabilities(NodeView& node, const Tensor& scores, const Tensor& is_counted) {
  node.accept("ignore_index");
  Tensor targets = move_axis(node[1], 1, -1);
  if (node.has(2)) targets = targets * node.ranked(2, 1);
  const Tensor losses = -sum(targets * log_softmax(scores, -1), {-1});
  const Tensor kept = is_counted.rank() > 0 ? select(is_counted, 1, 0) : is_counted;
  return {where(kept, losses, 0), where(kept, ones(losses.type()), 0)};
}

Tensor loss_of_all(NodeView& node) { return classification_loss(node, ones({DType::boolean, {}})); }

Tensors softmax_loss(NodeView& node) {
  return {loss_of_all(node), node.wants(1) ? log_softmax(node[0], 1) : Tensor()};
}

}  // namespace

Tensor classification_loss(NodeView& node, const Tensor& is_counted) {
  const Tensor scores = move_axis(node[0], 1, -1);
  const bool is_soft =
      node.node().is({"SoftmaxCrossEntropyLoss"}) && node[1].type() == node[0].type();
  const auto [losses, weights] = is_soft ? by_probabilities(node, scores, is_counted)
                                         : by_label(node, scores, node[1], is_counted);
  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "mean") return sum(losses) / sum(weights);
  return reduction == "sum" ? sum(losses) : losses;
}

Operators losses() {
  return {
      {.name = "NegativeLogLikelihoodLoss", .lower = loss_of_all, .settings = {2}},
      {.name = "SoftmaxCrossEntropyLoss", .lower = softmax_loss, .settings = {2}},
  };
}

}  // namespace tutti::onnx_import
