#pragma once

#include <array>
#include <functional>
#include <optional>

#include "core/trace.h"

namespace tutti {

/// A number that is the same polynomial for every batch size and sequence length.
struct BatchedSize {
  /// What each coefficient multiplies: 1, the batch size, the length, and their product.
  enum Term : uint8_t { one, batch, length, tokens };

  std::array<int64_t, 4> coefficients{};

  static BatchedSize fixed(int64_t number) { return {{number}}; }
  static BatchedSize of(Term term);

  bool is_fixed() const { return *this == fixed(coefficients[one]); }
  bool operator==(const BatchedSize&) const = default;
  BatchedSize operator+(BatchedSize b) const;
  BatchedSize operator*(int64_t factor) const;
  BatchedSize operator-(const BatchedSize& b) const { return *this + (b * -1); }
};

/// One graph for every batch size, and perhaps every sequence length. A trace knows only fixed
/// shapes, so this makes several: one for each coefficient of a size, and another to check them.
class BatchedGraph {
 public:
  struct Extent {
    int64_t batch;
    std::optional<int64_t> length;
  };

  /// A sequence that cannot be this long has too few lengths to tell how sizes follow it.
  static constexpr int64_t kShortestLimit = 4;

  /// `graph_for` traces at an extent, whose length is at most `longest`. Throws unless its graphs
  /// are the same but for shapes, the starts of slices and pads, and constants of one element.
  BatchedGraph(const std::function<Graph(const Extent&)>& graph_for,
               std::optional<int64_t> longest);

  /// The graph at one of the extents, for what does not depend on them.
  const Graph& graph() const { return graphs_[0]; }

  /// How a number that `read` takes from a node follows the extent. Nothing if no polynomial fits.
  std::optional<BatchedSize> fit(int node, const std::function<int64_t(const Node&)>& read) const;
  std::optional<BatchedSize> size(Value value, int axis) const;
  /// Whether the node's op has the same attributes at every extent.
  bool is_fixed(int node) const;

 private:
  std::vector<Extent> extents_;
  std::vector<Graph> graphs_;
};

}  // namespace tutti
