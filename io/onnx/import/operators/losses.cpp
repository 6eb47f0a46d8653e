#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// Picks the loss of each label [...] from scores [..., C].
using Pick = Tensor (*)(const Tensor& scores, const Tensor& labels);

Tensor negative_score(const Tensor& scores, const Tensor& labels) {
  return -squeeze(gather(scores, -1, unsqueeze(labels, -1)), -1);
}

Tensor loss(NodeView& node, Pick pick) {
  const Tensor scores = move_axis(node[0], 1, -1);
  node.require(
      is_integer(node[1].dtype()) && node[1].shape() == sizes_of(scores, 0, scores.rank() - 1),
      "scores [N, C, ...] need integer labels [N, ...]");
  Tensor labels = node[1];
  Tensor weights = ones({scores.dtype(), labels.shape()});
  Tensor is_ignored = zeros({DType::boolean, {}});
  if (node.has("ignore_index")) {
    is_ignored = equal(cast(labels, DType::int64), node.attribute<int64_t>("ignore_index"));
    labels = where(is_ignored, 0, labels);
  }
  if (node.has(2)) weights = take(node.ranked(2, 1), 0, labels);
  const Tensor losses = where(is_ignored, 0, pick(scores, labels) * weights);
  const std::string reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "mean") return sum(losses) / sum(where(is_ignored, 0, weights));
  return reduction == "sum" ? sum(losses) : losses;
}

Tensors softmax_loss(NodeView& node) {
  return {loss(node, cross_entropy), node.wants(1) ? log_softmax(node[0], 1) : Tensor()};
}

}  // namespace

Operators losses() {
  return {
      {.name = "NegativeLogLikelihoodLoss",
       .lower = [](NodeView& node) { return loss(node, negative_score); },
       .settings = {2}},
      {.name = "SoftmaxCrossEntropyLoss", .lower = softmax_loss, .settings = {2}},
  };
}

}  // namespace tutti::onnx_import
