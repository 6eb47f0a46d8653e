#pragma once

// The intermediate representation (IR): tracing records it, autograd extends it and the compiler's
// passes rewrite it.

#include <string>
#include <vector>

#include "core/graph/context.h"
#include "core/graph/op.h"

namespace tutti {

/// One result of one node.
struct Value {
  int node = -1;
  int result = 0;

  bool defined() const { return node >= 0; }
  auto operator<=>(const Value&) const = default;
};
using Values = std::vector<Value>;

struct Node {
  Op op;
  Values inputs;
  TensorTypes types;            ///< Of the results.
  std::vector<Layout> layouts;  ///< Of the results. Empty until the compiler assigns them.
  Site site;
};

/// A variable's value once the program has run.
struct Update {
  Variable variable;
  Value value;
};

/// A pure computation. Each node comes after those that it reads.
struct Graph {
  std::vector<Node> nodes;
  TensorTypes input_types;
  Values outputs;
  std::vector<Update> updates;

  int size() const { return static_cast<int>(nodes.size()); }
  const Node& producer(Value value) const { return nodes[value.node]; }
  const TensorType& type(Value value) const { return producer(value).types[value.result]; }
  const Layout& layout(Value value) const { return producer(value).layouts[value.result]; }

  /// Appends a node and returns its first result.
  Value add(Node node);
  /// The outputs, then the updates' values.
  Values results() const;
  /// The node as a back end sees it. Where layouts are not assigned yet, they are row-major.
  Call call(const Node& node) const;
  /// The value that this one is a view of, or itself.
  Value viewed(Value value) const;
  /// The value whose memory this one is, looking through views and awaits.
  Value owner(Value value) const;
  /// The number that fills a value, if it is a view of a constant with one element.
  std::optional<Scalar> uniform_constant(Value value) const;
};

/// One line for each node, for people.
std::string to_string(const Graph& graph);

/// A `T` for each value of a graph.
template <typename T>
class ValueMap {
 public:
  explicit ValueMap(const Graph& graph, const T& initial = {}) {
    first_.reserve(graph.nodes.size());
    size_t count = 0;
    for (const Node& node : graph.nodes) {
      first_.push_back(count);
      count += node.types.size();
    }
    entries_.assign(count, Entry{initial});
  }

  T& operator[](Value value) { return entries_[first_[value.node] + value.result].item; }
  const T& operator[](Value value) const {
    return entries_[first_[value.node] + value.result].item;
  }
  std::vector<T> operator[](const Values& values) const {
    std::vector<T> items;
    items.reserve(values.size());
    for (const Value value : values) items.push_back((*this)[value]);
    return items;
  }

 private:
  struct Entry {  // Avoids the specialisation std::vector<bool>.
    T item;
  };
  std::vector<size_t> first_;
  std::vector<Entry> entries_;
};

}  // namespace tutti
