#pragma once

// What a loss's graph shows, without being run, of how the samples of a batch meet. coupling.h
// refuses a job by that, and runs trials for the rest. The graph's last input is the samples'
// weights.

#include <vector>

#include "core/graph/graph.h"

namespace tutti {

/// A batch size that no other size of the graph is a multiple of, so that its axes can be told.
int64_t marking_batch_size(const Graph& graph);

/// Whether a number in a graph follows the batch's size, by its traces at two sizes.
bool reads_batch_size(const Graph& one, const Graph& other);

// These two take a graph that was traced with such a batch size.

/// Whether samples meet anywhere but in the sums that end a loss. If not, nothing need be run.
bool may_couple(const Graph& graph, int64_t batch_size);
/// Whether a total over the batch is used nonlinearly: squared, clamped, or multiplied by or
/// divided by what the data decides. Trials miss that where the effect is small for the first
/// weights.
bool bends_a_total(const Graph& graph, int64_t batch_size, const Variables& parameters);

/// One of the parts that a loss adds up.
struct Summand {
  Tensor value;
  Tensor magnitude;  ///< What it would be if nothing cancelled, which bounds its rounding error.
};

/// The parts of a value of the open trace that depend on the parameters, each with its coefficient.
/// `weights` is the argument with the samples' weights.
std::vector<Summand> summands_of(const Tensor& loss, const Tensor& weights,
                                 const Variables& parameters);

}  // namespace tutti
