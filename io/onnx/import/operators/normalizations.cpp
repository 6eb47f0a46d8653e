#include "core/graph/context.h"
#include "core/ops/composites/layer_norm.h"
#include "core/ops/running_statistics.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// The default, as a file would hold it.
constexpr double kEpsilon = 1e-5F;

Tensor like(NodeView& node, size_t input) { return cast(node[input], node[0].dtype()); }

/// Statistics are never kept in less than float32 anyway.
void accept_stash_type(NodeView& node) {
  node.require(node.integer("stash_type", 1) == 1, "only a stash_type of float is supported");
}

Tensors normalize_batch(NodeView& node) {
  const Tensor x = node[0];
  node.require(x.rank() >= 2 && x.size(1) > 0, "it takes [N, C, ...]");
  node.require(node.flag("spatial", true), "spatial = 0 is not supported");
  const double epsilon = node.real("epsilon", kEpsilon);
  const double kept = node.real("momentum", 0.9);
  const bool is_forced = node.flag("training_mode");
  const Tensor scale = like(node, 1);
  const Tensor bias = like(node, 2);
  const Moments stored{like(node, 3), like(node, 4)};
  if (is_forced) {
    Axes axes = axes_from(1, x.rank());
    axes[0] = 0;
    const Moments batch = moments(x, axes);
    const auto follow = [&](const Tensor& average, const Tensor& latest) {
      return (average * kept) + (cast(latest, average.dtype()) * (1 - kept));
    };
    return {batch_norm(x, scale, bias, batch.mean, batch.variance, epsilon),
            follow(node[3], batch.mean), follow(node[4], batch.variance)};
  }
  const RunningStatistics running{node.variable(3), node.variable(4), 1 - kept,
                                  node.node().is_unbiased};
  const auto is_frozen = [&](size_t input) {
    return node.variable(input).defined() && node.variable(input).is_frozen();
  };
  const bool is_live = running.mean.defined() && running.variance.defined() && !is_frozen(3) &&
                       !(is_frozen(1) && is_frozen(2));
  const Moments used = is_live && TrainingMode::active() ? running.follow(x) : stored;
  return {batch_norm(x, scale, bias, used.mean, used.variance, epsilon)};
}

Tensor normalize_instances(NodeView& node) {
  return group_norm(node[0], node[0].size(1), node[1], node[2], node.real("epsilon", kEpsilon));
}

Tensor normalize_groups(NodeView& node) {
  const Tensor x = node[0];
  const int64_t groups = node.integer("num_groups");
  node.require(groups > 0 && x.size(1) % groups == 0, "the groups must divide the channels");
  accept_stash_type(node);
  // Opset 18 has an entry for each group, and later ones for each channel.
  const auto per_channel_of = [&](size_t input) {
    if (node.opset() >= 21) return node[input];
    return flatten(broadcast_to(unsqueeze(node[input], 1), {groups, x.size(1) / groups}));
  };
  return group_norm(x, groups, per_channel_of(1), per_channel_of(2),
                    node.real("epsilon", kEpsilon));
}

/// A scale or a bias that also varies along the leading axes is applied afterwards.
Tensors normalize_layer(NodeView& node, bool is_centred) {
  const Tensor x = node[0];
  const int axis = node.axis("axis", -1, x);
  const double epsilon = node.real("epsilon", kEpsilon);
  accept_stash_type(node);
  const Shape shape = sizes_of(x, axis);
  const Tensor scale = like(node, 1);
  const Tensor bias = is_centred && node.has(2) ? like(node, 2) : zeros({x.dtype(), shape});
  const bool is_inside = std::max(scale.rank(), bias.rank()) <= std::ssize(shape);
  Tensors results = perform(op::LayerNorm{axis, epsilon, is_centred},
                            {x, is_inside ? broadcast_to(scale, shape) : ones({x.dtype(), shape}),
                             is_inside ? broadcast_to(bias, shape) : zeros({x.dtype(), shape})});
  if (!is_inside)
    results[0] = (results[0] * broadcast_to(scale, x.shape())) + broadcast_to(bias, x.shape());
  if (!is_centred) return {results[0]};
  const DType stash = node.interpreter().working_type(DType::float32);
  return {results[0], cast(results[1], stash), cast(results[2], stash)};
}

Tensor normalize_lengths(NodeView& node) {
  const Tensor x = node[0];
  const Axes axes{node.axis("axis", -1, x)};
  const int64_t p = node.integer("p", 2);
  node.require(p == 1 || p == 2, "p must be 1 or 2");
  const Tensor total = sum(p == 1 ? abs(x) : square(x), axes, KeepAxes::yes);
  const Tensor nonzero = where(equal(total, 0), 1, total);
  return x / (p == 1 ? nonzero : sqrt(nonzero));
}

Tensor standardize(NodeView& node) {
  const Tensor x = node[0];
  const Moments spread =
      moments(x, node.axes(node.integers("axes", Shape{0, 2, 3}), x.rank()), KeepAxes::yes);
  return (x - spread.mean) / (sqrt(spread.variance) + 1e-9);
}

Tensor normalize_locally(NodeView& node) {
  const Tensor x = node[0];
  const int64_t size = node.integer("size");
  node.require(size >= 1, "the size must be positive");
  const Window window{{node.modest(size), 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, {size / 2, 0}};
  const Tensor squares = unsqueeze(flatten(square(x), 2), 1);
  const Tensor average =
      reshape(perform(op::Pool{Pooling::average, window}, {squares})[0], x.shape());
  return x *
         pow((average * node.real("alpha", 1e-4)) + node.real("bias", 1), -node.real("beta", 0.75));
}

}  // namespace

Operators normalizations() {
  return {
      {.name = "BatchNormalization", .lower = normalize_batch, .limits = "not `spatial = 0`"},
      {"InstanceNormalization", normalize_instances},
      {"GroupNormalization", normalize_groups},
      {"LayerNormalization", [](NodeView& node) { return normalize_layer(node, true); }},
      {"RMSNormalization", [](NodeView& node) { return normalize_layer(node, false); }},
      {"LpNormalization", normalize_lengths},
      {"MeanVarianceNormalization", standardize},
      {"LRN", normalize_locally},
  };
}

}  // namespace tutti::onnx_import
