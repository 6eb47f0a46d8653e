#pragma once

// The algorithms of the collectives, as rounds of MPI's point-to-point messages. exchange.cpp
// explains them.

#include "dist/communicator.h"
#include "dist/mpi/round.h"

namespace tutti {

/// One rank's part in one collective, which goes on as far as it can whenever it is polled. It can
/// be used again, and keeps its memory.
class Exchange {
 public:
  Exchange(MPI_Comm ranks, int rank, int size);

  void start(const Transfer& transfer, int tag);
  /// A large sum receives nothing until it is lent scratch, which it needs no more once it sums no
  /// more. So the sums that are in flight together take bounded memory.
  bool wants_scratch() const { return stage_ == Stage::scatter && scratch_ == nullptr; }
  bool uses(const std::vector<std::byte>& scratch) const {
    return stage_ == Stage::scatter && scratch_ == &scratch;
  }
  void lend(std::vector<std::byte>& scratch);
  void advance();
  bool is_done() const { return stage_ == Stage::done; }
  /// Those whose messages are not done.
  std::vector<int> silent_peers() const;
  /// In all its uses.
  int64_t bytes_sent() const { return sends_.bytes_sent(); }

 private:
  enum class Stage : uint8_t {
    scatter,
    gather,
    tree_reduce,
    tree_gather,
    tree_receive,
    tree_forward,
    done
  };
  using Bytes = std::span<const std::byte>;

  template <typename Byte>
  std::span<Byte> shards(Byte* buffer, int first, int count = 1) const;
  template <typename Visit>
  void for_each_branch(const Visit& visit) const;
  template <typename Visit>
  void for_each_run(std::byte* buffer, int first, int count, const Visit& visit) const;
  int peer_at(int distance) const { return (rank_ + size_ + (distance % size_)) % size_; }
  bool is_small() const;
  size_t segment_bytes() const;
  std::byte* own_sum() const;

  void scatter();
  void receive_segment();
  void sum_segment();
  void after_scatter();
  void gather();
  void reduce_level();
  void sum_level();
  void gather_level();
  void forward();

  int rank_;
  int size_;
  Round sends_;
  Round receives_;
  Transfer transfer_{};
  int tag_ = 0;
  Stage stage_ = Stage::done;
  size_t summed_ = 0;  ///< Bytes of this rank's shard.
  int distance_ = 0;   ///< Between the peers of this level of a tree.
  std::vector<std::byte> own_scratch_;
  std::vector<std::byte>* scratch_ = nullptr;
};

}  // namespace tutti
