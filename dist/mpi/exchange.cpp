// A buffer is cut into one shard for each rank, and every collective is one or both of two phases:
//
//   scatter   shard j of each input goes to rank j
//   gather    each rank's own shard of the output goes to all the others
//
// All-to-all is a scatter, and all-gather a gather. Reduce-scatter sums what a scatter brought.
// All-reduce goes on to gather those sums, so each is computed once, by one rank, in a fixed order.
// A broadcast is a scatter from the root alone, and a gather.
//
// A phase is usually one round, in which every rank writes to every other. That sends as few bytes
// as a ring, and needs no size - 1 turns, which matters because Open MPI works only while it is
// polled. A rank that waits in vain also knows for whom.
//
// Small shards on many ranks cost by their number. They take log(size) rounds instead, between
// ranks at distances that are powers of a radix: Bruck's all-gather, its reverse for the sum, and a
// k-nomial tree for a broadcast. Any number of ranks will do.

#include "dist/mpi/exchange.h"
#include "dist/summation.h"

#include <algorithm>
#include <utility>

namespace tutti {
namespace {

constexpr int kRadix = 4;
constexpr int kMostDirectRanks = 8;
constexpr size_t kSmallShardBytes = size_t{8} << 10;
/// A sum that needs no more scratch than this has its own.
constexpr size_t kOwnScratchBytes = size_t{256} << 10;

/// The largest power of the radix up to a positive number.
int power_up_to(int number) {
  int power = 1;
  while (power <= number / kRadix) power *= kRadix;
  return power;
}

}  // namespace

Exchange::Exchange(MPI_Comm ranks, int rank, int size)
    : rank_(rank), size_(size), sends_(ranks), receives_(ranks) {}

template <typename Byte>
std::span<Byte> Exchange::shards(Byte* buffer, int first, int count) const {
  const int64_t elements =
      transfer_.count * (transfer_.collective == Collective::all_gather ? size_ : 1);
  const auto start = [&](int owner) {
    return buffer + (elements * owner / size_ * size_of(transfer_.dtype));
  };
  return {start(first), start(first + count)};
}

/// Visits the one or two spans of so many shards, which wrap around after the last.
template <typename Visit>
void Exchange::for_each_run(std::byte* buffer, int first, int count, const Visit& visit) const {
  visit(shards(buffer, first, std::min(count, size_ - first)));
  if (first + count > size_) visit(shards(buffer, 0, first + count - size_));
}

/// Visits the distance of each peer at this level, and the number of shards that go each way.
template <typename Visit>
void Exchange::for_each_branch(const Visit& visit) const {
  for (int apart = distance_; apart < std::min(size_, kRadix * distance_); apart += distance_)
    visit(apart, std::min(distance_, size_ - apart));
}

// All ranks must decide alike, so this goes by no rank's own shard.
bool Exchange::is_small() const {
  const size_t bytes = transfer_.input_bytes();
  if (size_ <= kMostDirectRanks || transfer_.collective == Collective::all_to_all) return false;
  if (transfer_.collective == Collective::broadcast)
    return bytes <= kMostDirectRanks * kSmallShardBytes;
  return bytes <= kSmallShardBytes * (transfer_.collective == Collective::all_gather ? 1 : size_);
}

size_t Exchange::segment_bytes() const {
  if (!sums(transfer_.collective)) return SIZE_MAX;
  return std::max(kSumScratchBytes / 2 / (size_ - 1) / kSmallShardBytes, size_t{1}) *
         kSmallShardBytes;
}

std::byte* Exchange::own_sum() const {
  return transfer_.collective == Collective::all_reduce ? shards(transfer_.output, rank_).data()
                                                        : transfer_.output;
}

void Exchange::start(const Transfer& transfer, int tag) {
  transfer_ = transfer;
  tag_ = tag;  // All rounds can share it, since messages do not overtake each other.
  if (transfer.collective == Collective::all_gather) {
    std::copy_n(transfer.input, transfer.input_bytes(), shards(transfer.output, rank_).data());
    gather();
  } else if (!is_small()) {
    scatter();
  } else if (sums(transfer.collective)) {
    // Partial sums come first, and then what a level receives. Shards differ by an element.
    own_scratch_.resize((2 * transfer.input_bytes()) + (size_ * size_of(transfer.dtype)));
    std::copy_n(transfer.input, transfer.input_bytes(), own_scratch_.data());
    distance_ = power_up_to(size_ - 1);
    reduce_level();
  } else if (const int place = peer_at(-transfer.root); place > 0) {
    stage_ = Stage::tree_receive;
    receives_.receive({transfer.output, transfer.input_bytes()},
                      peer_at((place % power_up_to(place)) - place), tag_);
  } else {
    if (transfer.output != transfer.input)
      std::copy_n(transfer.input, transfer.input_bytes(), transfer.output);
    forward();
  }
}

void Exchange::advance() {
  while (stage_ != Stage::done && !wants_scratch() && receives_.finish()) {
    if (stage_ == Stage::scatter && sums(transfer_.collective) &&
        summed_ < shards(transfer_.input, rank_).size()) {
      sum_segment();
      continue;
    }
    if (!sends_.finish()) return;
    switch (stage_) {
      case Stage::scatter: after_scatter(); break;
      case Stage::tree_reduce: sum_level(); break;
      case Stage::tree_gather:
        distance_ *= kRadix;
        gather_level();
        break;
      case Stage::tree_receive: forward(); break;
      default: stage_ = Stage::done;
    }
  }
}

// Each rank starts with another peer, to spread the load. A receive may copy a waiting message on
// the spot, so the peers get theirs to copy first.
void Exchange::scatter() {
  const Transfer& transfer = transfer_;
  const bool is_broadcast = transfer.collective == Collective::broadcast;
  const auto gives = [&](int giver) { return !is_broadcast || giver == transfer.root; };
  stage_ = Stage::scatter;
  for (int distance = 1; distance < size_; ++distance) {
    Bytes rest = gives(rank_) ? shards(transfer.input, peer_at(distance)) : Bytes();
    do {
      const Bytes segment = rest.first(std::min(rest.size(), segment_bytes()));
      sends_.send(segment, peer_at(distance), tag_);
      rest = rest.subspan(segment.size());
    } while (!rest.empty());
  }
  summed_ = 0;
  scratch_ = nullptr;
  if (sums(transfer.collective)) {
    if (transfer.input_bytes() <= kOwnScratchBytes) lend(own_scratch_);
    return;
  }
  scratch_ = &own_scratch_;
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = peer_at(-distance);
    receives_.receive(
        gives(peer) ? shards(transfer.output, is_broadcast ? rank_ : peer) : std::span<std::byte>(),
        peer, tag_);
  }
  if (gives(rank_) && transfer.output != transfer.input) {
    const Bytes kept = is_broadcast ? Bytes(transfer.input, transfer.input_bytes())
                                    : shards(transfer.input, rank_);
    std::ranges::copy(kept, transfer.output + (kept.data() - transfer.input));
  }
}

void Exchange::lend(std::vector<std::byte>& scratch) {
  scratch_ = &scratch;
  const size_t longest = std::min(shards(transfer_.input, rank_).size(), segment_bytes());
  scratch.resize(std::max(scratch.size(), longest * (size_ - 1)));
  receive_segment();
}

void Exchange::receive_segment() {
  const size_t bytes = std::min(shards(transfer_.input, rank_).size() - summed_, segment_bytes());
  for (int distance = 1; distance < size_; ++distance) {
    const int peer = peer_at(-distance);
    const size_t slot = peer - (peer > rank_ ? 1 : 0);
    receives_.receive(std::span(*scratch_).subspan(slot * bytes, bytes), peer, tag_);
  }
}

void Exchange::sum_segment() {
  const Bytes own = shards(transfer_.input, rank_).subspan(summed_);
  const size_t bytes = std::min(own.size(), segment_bytes());
  const auto term = [&](int giver) {
    return giver == rank_ ? own.data()
                          : scratch_->data() + ((giver - (giver > rank_ ? 1 : 0)) * bytes);
  };
  // The result may alias a term that is still to come, so partial sums replace the first.
  const std::byte* partial = term(0);
  for (int giver = 1; giver < size_; ++giver) {
    std::byte* sum = giver + 1 < size_ ? scratch_->data() : own_sum() + summed_;
    add_arrays(transfer_.dtype, sum, partial, term(giver), bytes);
    partial = sum;
  }
  summed_ += bytes;
  if (bytes < own.size()) receive_segment();
}

void Exchange::after_scatter() {
  stage_ = Stage::done;
  if (works_in_place(transfer_.collective)) gather();
}

void Exchange::gather() {
  if (is_small()) {
    distance_ = 1;
    return gather_level();
  }
  const auto shard_for = [&](int taker, int giver) {
    const bool has_it = transfer_.collective == Collective::broadcast && taker == transfer_.root;
    return has_it ? std::span<std::byte>() : shards(transfer_.output, giver);
  };
  stage_ = Stage::gather;
  for (int distance = 1; distance < size_; ++distance)
    sends_.send(shard_for(peer_at(distance), rank_), peer_at(distance), tag_);
  for (int distance = 1; distance < size_; ++distance)
    receives_.receive(shard_for(rank_, peer_at(-distance)), peer_at(-distance), tag_);
}

// A rank hands on its partial sums of the shards that start at a peer's own, and keeps fewer.
void Exchange::reduce_level() {
  stage_ = Stage::tree_reduce;
  std::byte* arriving = own_scratch_.data() + transfer_.input_bytes();
  for_each_branch([&](int apart, int count) {
    for_each_run(own_scratch_.data(), peer_at(apart), count,
                 [&](Bytes run) { sends_.send(run, peer_at(apart), tag_); });
    for_each_run(own_scratch_.data(), rank_, count, [&](Bytes run) {
      receives_.receive({std::exchange(arriving, arriving + run.size()), run.size()},
                        peer_at(-apart), tag_);
    });
  });
}

void Exchange::sum_level() {
  const std::byte* arrived = own_scratch_.data() + transfer_.input_bytes();
  for_each_branch([&](int /*apart*/, int count) {
    for_each_run(own_scratch_.data(), rank_, count, [&](std::span<std::byte> run) {
      add_arrays(transfer_.dtype, run.data(), run.data(),
                 std::exchange(arrived, arrived + run.size()), run.size());
    });
  });
  distance_ /= kRadix;
  if (distance_ > 0) return reduce_level();
  std::ranges::copy(shards(own_scratch_.data(), rank_), own_sum());
  after_scatter();
}

// A rank has the `distance_` shards from its own on, and gets as many from each peer.
void Exchange::gather_level() {
  stage_ = distance_ < size_ ? Stage::tree_gather : Stage::done;
  for_each_branch([&](int apart, int count) {
    for_each_run(transfer_.output, rank_, count,
                 [&](Bytes run) { sends_.send(run, peer_at(-apart), tag_); });
    for_each_run(transfer_.output, peer_at(apart), count,
                 [&](std::span<std::byte> run) { receives_.receive(run, peer_at(apart), tag_); });
  });
}

void Exchange::forward() {
  stage_ = Stage::tree_forward;
  const int place = peer_at(-transfer_.root);
  for (distance_ = place > 0 ? kRadix * power_up_to(place) : 1; distance_ < size_;
       distance_ *= kRadix) {
    for_each_branch([&](int apart, int /*count*/) {
      if (place + apart < size_)
        sends_.send({transfer_.output, transfer_.input_bytes()}, peer_at(apart), tag_);
    });
  }
}

std::vector<int> Exchange::silent_peers() const {
  std::vector<int> peers;
  std::ranges::set_union(sends_.silent_peers(), receives_.silent_peers(),
                         std::back_inserter(peers));
  return peers;
}

}  // namespace tutti
