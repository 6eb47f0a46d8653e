#pragma once

// Graph-rewriting helpers that the passes share.

#include <functional>

#include "core/graph/graph.h"

namespace tutti {

/// Which nodes a result or a call-out with effects depends on.
std::vector<bool> live_nodes(const Graph& graph);

/// How many times each value is read, by live nodes and as a result of the graph.
ValueMap<int> use_counts(const Graph& graph);

/// The row that a value repeats along all its axes but the last, if that is what it is.
Value repeated_row(const Graph& graph, Value value);

/// Given a node and its operands in the new graph, traces what replaces its results.
using RewriteRule = std::function<Tensors(const Node& node, const Tensors& operands)>;

/// Does a graph's work in the open trace, by applying the rule to each live node but the inputs and
/// variables. Where the rule has changed a result's element type, that is cast back at the end.
Tensors replay(const Graph& graph, const Tensors& arguments, const RewriteRule& rule);

/// The same, as a new graph. `finish` may trace more at its end.
Graph rewrite(const Graph& graph, const RewriteRule& rule,
              const std::function<void()>& finish = {});

/// A function that does the graph's work in the open trace.
Function as_function(Graph graph);

/// Gives `target` the inputs of `source`, and its outputs and updates as `translate` maps them.
void carry_interface(const Graph& source, Graph& target,
                     const std::function<Value(Value)>& translate);

/// The listed nodes, in that order.
Graph reordered(Graph graph, const std::vector<int>& order);

Graph without_dead_nodes(Graph graph);

}  // namespace tutti
