#pragma once

#include <array>
#include <functional>
#include <optional>

#include "core/trace.h"

namespace tutti {

/// A number that is `per_sample * batch + fixed` for every batch size.
struct BatchedSize {
  int64_t per_sample = 0;
  int64_t fixed = 0;

  bool operator==(const BatchedSize&) const = default;
  BatchedSize operator+(BatchedSize b) const {
    return {per_sample + b.per_sample, fixed + b.fixed};
  }
  BatchedSize operator*(int64_t factor) const { return {per_sample * factor, fixed * factor}; }
  BatchedSize operator-(BatchedSize b) const { return *this + b * -1; }
};

/// One graph for every batch size. A trace knows only fixed shapes, so this traces at three sizes:
/// two tell how each number follows the batch size, and the third checks it.
class BatchedGraph {
 public:
  /// `graph_for` traces at a batch size. Throws unless its graphs are the same but for shapes, the
  /// starts of slices and pads, and constants of one element.
  explicit BatchedGraph(const std::function<Graph(int64_t batch)>& graph_for);

  /// The graph at one of the sizes, for what does not depend on them.
  const Graph& graph() const { return graphs_[0]; }

  /// How a number that `read` takes from a node follows the batch size. Nothing if not linearly.
  std::optional<BatchedSize> fit(int node, const std::function<int64_t(const Node&)>& read) const;
  std::optional<BatchedSize> size(Value value, int axis) const;
  /// Whether the node's op has the same attributes at every size.
  bool is_fixed(int node) const;

 private:
  /// Tracing computes nothing, so large sizes are free. These are unlike a real model's sizes:
  /// where the two met, a reshape could change nothing and be left out of one trace. Their
  /// remainders differ, so that a size that is rounded shows.
  static constexpr std::array<int64_t, 3> kBatches = {1009, 1013, 1018};

  std::array<Graph, 3> graphs_;
};

}  // namespace tutti
