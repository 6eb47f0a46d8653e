#pragma once

// Large collectives between the ranks of one host, through shared memory. A sum reads its terms
// where the peers have put them, while they are still in the cache, and no system call is made.

#include <mpi.h>

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "dist/communicator.h"

namespace tutti {

/// Transfers pass in the order of their starts, a *segment* at a time, through a few slots that
/// each rank owns. A segment has one piece of each rank's shard, and three stages: every rank
/// *posts* its terms, *sums* its own piece in rank order, and *drains* the others' sums.
class SharedRing {
 public:
  /// All ranks, which must be on one host, call this together. Null if they can share no memory.
  static std::unique_ptr<SharedRing> open(MPI_Comm ranks, int rank, int size);
  /// The same answer on every rank.
  static bool suits(const Transfer& transfer, int size);

  SharedRing(MPI_Win window, int rank, int size);
  /// All ranks call this together, last.
  void close() { MPI_Win_free(&window_); }

  /// Returns what `has_passed` takes.
  int64_t start(const Transfer& transfer);
  /// Goes on as far as it can without waiting.
  void advance();
  bool has_passed(int64_t end) const { return done(rank_, drained) >= end; }
  /// Those that this rank is waiting for.
  std::vector<int> silent_peers() const;

 private:
  enum Stage : uint8_t { posted, summed, drained };
  static constexpr int64_t kSlots = 4;
  struct alignas(128) Header {
    std::array<std::atomic<int64_t>, 3> segments;  ///< That have passed each stage.
    std::array<int64_t, kSlots> counts;            ///< Of each slot's transfer.
  };
  struct Queued {
    Transfer transfer;
    int64_t first;  ///< Segment.
    int64_t end;
  };

  int64_t done(int rank, Stage stage) const {
    return headers_[rank]->segments[stage].load(std::memory_order_acquire);
  }
  /// How far every rank must be in the stage before, for this one to take its next segment.
  std::pair<Stage, int64_t> awaited(Stage stage) const;
  bool may_pass(Stage stage) const;
  std::byte* slot(int owner, int64_t segment, int piece) const;
  /// The offset and the size, in bytes, of a segment's piece within the whole buffer.
  std::pair<size_t, size_t> range(const Queued& queued, int64_t segment, int piece) const;
  void post(const Queued& queued, int64_t segment) const;
  void sum(const Queued& queued, int64_t segment) const;
  void drain(const Queued& queued, int64_t segment) const;

  MPI_Win window_;
  int rank_;
  int size_;
  size_t piece_bytes_;
  std::vector<Header*> headers_;  ///< By rank. Its slots follow each.
  std::vector<Queued> queue_;
  int64_t started_ = 0;  ///< Segments.
};

}  // namespace tutti
