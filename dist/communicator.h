#pragma once

// The interface to collective communication on raw buffers, like PyTorch's process group. MPI and
// NCCL implement it.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/dtype.h"
#include "core/graph/backend.h"

#pragma GCC visibility push(default)
namespace tutti {

/// In what follows, a buffer's shards are its equal consecutive parts, one for each rank.
enum class Collective : uint8_t {
  broadcast,       ///< Every output is the root's input.
  all_reduce,      ///< Every output is the sum of the inputs.
  all_to_all,      ///< Shard j of rank i's output is shard i of rank j's input.
  all_gather,      ///< Shard j of every output is rank j's input.
  reduce_scatter,  ///< Rank i's output is shard i of the sum of the inputs.
};

/// "all-reduce"
std::string_view name_of(Collective collective);

/// One rank's part in one collective. All ranks give the same collective, type, count and root.
struct Transfer {
  Collective collective;
  DType dtype;    ///< A sum takes float32, float64, int32 or int64.
  int64_t count;  ///< Of the input's elements.
  const std::byte* input = nullptr;
  std::byte* output =
      nullptr;  ///< Disjoint from the input or, where `works_in_place`, the same buffer.
  int root = 0;
  std::string_view purpose;  ///< For errors, such as "bucket 2". It must last until the wait.

  size_t input_bytes() const { return static_cast<size_t>(count) * size_of(dtype); }
  size_t output_bytes(int ranks) const {
    if (collective == Collective::all_gather) return input_bytes() * ranks;
    return collective == Collective::reduce_scatter ? input_bytes() / ranks : input_bytes();
  }
};

/// The most host memory that a communicator takes for the terms of its large sums.
inline constexpr size_t kSumScratchBytes = size_t{16} << 20;

constexpr bool sums(Collective collective) {
  return collective == Collective::all_reduce || collective == Collective::reduce_scatter;
}
constexpr bool works_in_place(Collective collective) {
  return collective == Collective::broadcast || collective == Collective::all_reduce;
}

/// A process's rank and world size, in the job and on its host.
struct Membership {
  int rank = 0;
  int size = 1;
  int local_rank = 0;  ///< Among the ranks on the same host.
  int local_size = 1;
};

/// Atomic commit among ranks that may be lost, as those of an elastic job may. A collective that
/// cannot finish there gives zeros, and its result counts only once it has been committed.
class Consensus {
 public:
  virtual ~Consensus() = default;

  /// Whether every rank has the results of all the collectives that it has waited for. All ranks
  /// call this together, and all that survive get the same answer.
  virtual bool commit() = 0;
  /// Whether a commit has been refused. Every later one is too, until the ranks have regrouped.
  virtual bool has_failed() const = 0;
};

/// The ranks of a job, and the collectives between them. See dist/collectives.h for tensors.
///
/// All ranks start the same collectives in the same order, and may wait for them in any order.
/// A sum has the same bits on every rank and in every run. One thread at a time may call.
class Communicator {
 public:
  /// Stands for a collective from its start until its wait.
  enum class Ticket : int64_t {};
  using Seconds = std::chrono::duration<double>;

  virtual ~Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  virtual Membership membership() const { return membership_; }
  int rank() const { return membership().rank; }
  int size() const { return membership().size; }
  int local_rank() const { return membership().local_rank; }
  int local_size() const { return membership().local_size; }
  const std::string& host_name() const { return host_name_; }

  /// The longest that one wait may last. It starts as 10 minutes.
  Seconds timeout() const { return timeout_; }
  void set_timeout(Seconds timeout) { timeout_ = timeout; }

  /// Starts a collective after the stream's work so far. Both buffers are the communicator's
  /// until the wait. A repeated sequence of calls allocates nothing.
  Ticket start(const Transfer& transfer, Stream& stream);
  /// Makes progress on all started collectives, without blocking.
  virtual void poll() = 0;
  /// Holds back the stream's later work until the output is written. Past the timeout it throws an
  /// `IoError` that names the ranks not heard from, and the collective stays in flight.
  virtual void wait(Ticket ticket, Stream& stream) = 0;

  /// Whether `start` and `wait` only enqueue work, which a back end may capture and replay.
  virtual bool can_be_captured() const { return false; }

  /// Null unless ranks may be lost.
  virtual Consensus* consensus() const { return nullptr; }

  /// How long the host has been held up in waits, here and in all subgroups.
  virtual Seconds time_waited() const { return {}; }

  /// A communicator for some of the ranks, numbered in their order here. All ranks call this
  /// together: each with the rising list of its own subgroup, or with none to get null. The result
  /// must not outlive this communicator, and polling either makes progress on both.
  virtual std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) = 0;

  /// The payload that this rank has sent to others.
  virtual int64_t bytes_sent() const = 0;
  /// What a transfer adds to `bytes_sent`. A small one on many ranks may take another route.
  int64_t bytes_to_send(const Transfer& transfer) const;
  /// Throws an `Error` if the transfer's type, count or root does not suit its collective.
  void check(const Transfer& transfer) const;

  /// Ends every rank of the job at once, with the exit status.
  [[noreturn]] virtual void abort(int status) = 0;

 protected:
  explicit Communicator(Membership membership);

  virtual Ticket start_checked(const Transfer& transfer, Stream& stream) = 0;

  /// Where a rank's shard of the elements begins. Shards differ by at most one element.
  int64_t shard_start(int64_t count, int rank) const { return count * rank / size(); }

 private:
  Membership membership_;
  std::string host_name_;
  Seconds timeout_ = std::chrono::minutes(10);
};

/// Joins the ranks that `mpirun` or `srun` started, which a process can do only once. A process on
/// its own never starts MPI. Throws an `InputError` if the launcher's ranks cannot find each other.
///
/// Destroying the communicator waits for the other ranks to do so. A rank that fails alone must
/// call `abort`.
std::unique_ptr<Communicator> join_job();

/// How many processes Open MPI's `mpirun`, or MPICH's, has started, if this is one of them.
std::optional<int> ranks_of_mpirun();

/// A job of one rank, whatever the launcher.
std::unique_ptr<Communicator> single_process();

}  // namespace tutti
#pragma GCC visibility pop
