#pragma once

// Dynamic axes for ONNX export: infers symbolic shapes from several traces at fixed sizes.

#include <functional>
#include <map>
#include <optional>

#include "core/graph/trace.h"

namespace tutti {

/// A number that is the same polynomial for every batch size and sequence length.
struct BatchedSize {
  /// What a coefficient multiplies: perhaps the batch size, and perhaps one length.
  struct Term {
    bool has_batch = false;
    std::optional<size_t> length;  ///< 0 is the input's, and the `Quotient`s follow.

    auto operator<=>(const Term&) const = default;
  };

  std::map<Term, int64_t> coefficients;  ///< None is 0.

  static BatchedSize of(const Term& term) { return {{{term, 1}}}; }
  static BatchedSize fixed(int64_t number);
  static BatchedSize batch();
  static BatchedSize length(size_t which = 0);

  int64_t coefficient(const Term& term) const;
  int64_t constant() const;
  bool is_fixed() const { return *this == fixed(constant()); }
  bool operator==(const BatchedSize&) const = default;
  BatchedSize operator+(BatchedSize b) const;
  BatchedSize operator*(int64_t factor) const;
  BatchedSize operator-(const BatchedSize& b) const { return *this + (b * -1); }
};

/// A length that is rounded down, as the number of places of a window with a stride is.
struct Quotient {
  BatchedSize dividend;
  int64_t divisor;
  int node;  ///< The one that makes it.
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
  /// Takes the `length` of a term, above 0.
  const Quotient& quotient(size_t length) const { return quotients_[length - 1]; }

 private:
  void find_quotients();
  int64_t evaluated(const BatchedSize& size, const Extent& extent) const;
  /// The polynomial in the batch size and one length, if there is one, that gives a number of each
  /// trace.
  std::optional<BatchedSize> fit_to(const std::vector<int64_t>& numbers, size_t length) const;

  std::vector<Extent> extents_;
  std::vector<Graph> graphs_;
  std::vector<Quotient> quotients_;
};

}  // namespace tutti
