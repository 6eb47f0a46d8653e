#pragma once

// Collectives on tensors and text. Every rank makes the same calls in the same order.
//
// In a trace, a call records the collective's start and `wait` records its end, and the compiler
// moves the two apart. Outside one, the call blocks, which suits start-up and checkpoints. With
// one rank a tensor comes back as it is and nothing is recorded. Errors name the `ModulePath` of
// the call. The communicator must outlive any graph or program that uses it.

#include <exception>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/graph/tensor.h"
#include "dist/communicator.h"

#pragma GCC visibility push(default)
namespace tutti {

class Routine;
struct Graph;
struct Node;

/// What a blocking collective throws, on every surviving rank at the same call, when an elastic job
/// has lost a group. It is no `Error`, since the job goes on.
class RanksLost : public std::exception {
 public:
  const char* what() const noexcept override { return "a group of ranks was lost"; }
};

/// The result of a collective that may still be in flight.
class [[nodiscard]] Pending {
 public:
  /// Without a routine, the result is ready.
  explicit Pending(Tensor result, std::shared_ptr<const Routine> routine = nullptr);

  /// A traced collective must be waited for, in the same trace.
  Tensor wait();

 private:
  Tensor result_;
  std::shared_ptr<const Routine> routine_;
};

/// The root's tensor. The other ranks' tensors give only the type.
Pending broadcast(Communicator& communicator, const Tensor& x, int root = 0);
/// The sum of the ranks' tensors, which are float32, float64, int32 or int64. It is the
/// one collective that has a gradient.
Pending all_reduce(Communicator& communicator, const Tensor& x);
/// [size * k, ...] -> the same shape: rank i gets every rank's i-th group of k rows, in rank order.
Pending all_to_all(Communicator& communicator, const Tensor& x);
/// [k, ...] -> [size * k, ...]: the ranks' tensors, joined in rank order.
Pending all_gather(Communicator& communicator, const Tensor& x);
/// [size * k, ...] -> [k, ...]: rank i gets the i-th group of k rows of the sum.
Pending reduce_scatter(Communicator& communicator, const Tensor& x);

/// Traces a commit of the program's collectives so far, and gives whether it succeeded. Nothing
/// that lasts may be assigned from their results unless it did.
Tensor commit(Consensus& consensus);

/// Makes the traced program poll the communicator between its kernels until the wait, for the sake
/// of collectives that another program has started.
Pending keep_polling(Communicator& communicator);

/// What one run of a graph adds to its communicators' `bytes_sent`.
int64_t bytes_to_send(const Graph& graph);
int64_t bytes_to_send(const Graph& graph, const Node& node);
/// Null unless the node starts a collective.
const Communicator* communicator_of(const Node& node);

// These always block. Text is any bytes, and its length may differ between the ranks.

/// Returns once every rank has called it.
void barrier(Communicator& communicator);
std::string broadcast(Communicator& communicator, std::string_view text, int root = 0);
/// Every rank's text, in rank order.
std::vector<std::string> all_gather(Communicator& communicator, std::string_view text);

}  // namespace tutti
#pragma GCC visibility pop
