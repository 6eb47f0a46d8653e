#include "dist/mpi/shared_ring.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/base/error.h"
#include "core/base/shape.h"
#include "dist/mpi/round.h"
#include "dist/summation.h"

namespace tutti {
namespace {

constexpr size_t kSlotBytes = size_t{256} << 10;
/// Below this, a rank's piece is mostly overhead, and MPI sends it as fast.
constexpr size_t kLeastPieceBytes = size_t{4} << 10;

int64_t whole_count(const Transfer& transfer, int size) {
  return transfer.count * (transfer.collective == Collective::all_gather ? size : 1);
}

}  // namespace

std::unique_ptr<SharedRing> SharedRing::open(MPI_Comm ranks, int rank, int size) {
  if (kSlotBytes / size < kLeastPieceBytes) return nullptr;
  void* own = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  const auto bytes = static_cast<MPI_Aint>((2 * sizeof(Header)) + (kSlots * kSlotBytes));
  if (MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, ranks, &own, &window) != MPI_SUCCESS)
    return nullptr;
  auto ring = std::make_unique<SharedRing>(window, rank, size);
  check_mpi(MPI_Barrier(ranks));
  return ring;
}

bool SharedRing::suits(const Transfer& transfer, int size) {
  return (sums(transfer.collective) || transfer.collective == Collective::all_gather) &&
         whole_count(transfer, size) * size_of(transfer.dtype) >= kLeastPieceBytes * size;
}

SharedRing::SharedRing(MPI_Win window, int rank, int size)
    : window_(window),
      rank_(rank),
      size_(size),
      piece_bytes_(kSlotBytes / size / alignof(Header) * alignof(Header)) {
  for (int owner = 0; owner < size; ++owner) {
    void* memory = nullptr;
    MPI_Aint bytes = 0;
    int unit = 0;
    check_mpi(MPI_Win_shared_query(window, owner, &bytes, &unit, static_cast<void*>(&memory)));
    auto room = static_cast<size_t>(bytes);
    headers_.push_back(
        static_cast<Header*>(std::align(alignof(Header), sizeof(Header), memory, room)));
  }
  std::construct_at(headers_[rank]);
}

int64_t SharedRing::start(const Transfer& transfer) {
  const int64_t shard_bytes =
      ceil_div(whole_count(transfer, size_), size_) * static_cast<int64_t>(size_of(transfer.dtype));
  const int64_t first = started_;
  started_ += ceil_div(shard_bytes, static_cast<int64_t>(piece_bytes_));
  queue_.push_back({transfer, first, started_});
  advance();
  return started_;
}

std::pair<SharedRing::Stage, int64_t> SharedRing::awaited(Stage stage) const {
  const int64_t next = done(rank_, stage);
  if (stage == posted) return {drained, next + 1 - kSlots};
  return {stage == summed ? posted : summed, next + 1};
}

bool SharedRing::may_pass(Stage stage) const {
  const auto [before, least] = awaited(stage);
  for (int rank = 0; rank < size_; ++rank) {
    if (done(rank, before) < least) return false;
  }
  return done(rank_, stage) < started_;
}

void SharedRing::advance() {
  for (bool has_moved = !queue_.empty(); std::exchange(has_moved, false);) {
    for (const Stage stage : {posted, summed, drained}) {
      if (!may_pass(stage)) continue;
      const int64_t segment = done(rank_, stage);
      const Queued& queued = *std::ranges::upper_bound(queue_, segment, {}, &Queued::end);
      constexpr std::array kWork{&SharedRing::post, &SharedRing::sum, &SharedRing::drain};
      (this->*kWork[stage])(queued, segment);
      headers_[rank_]->segments[stage].store(segment + 1, std::memory_order_release);
      has_moved = true;
    }
  }
  std::erase_if(queue_, [this](const Queued& queued) { return has_passed(queued.end); });
}

std::vector<int> SharedRing::silent_peers() const {
  for (const Stage stage : {summed, drained, posted}) {
    const auto [before, least] = awaited(stage);
    if (done(rank_, stage) == started_ || done(rank_, before) < least) continue;
    std::vector<int> peers;
    for (int rank = 0; rank < size_; ++rank) {
      if (done(rank, before) < least) peers.push_back(rank);
    }
    if (!peers.empty()) return peers;
  }
  return {};
}

std::byte* SharedRing::slot(int owner, int64_t segment, int piece) const {
  return reinterpret_cast<std::byte*>(headers_[owner] + 1) + (segment % kSlots * kSlotBytes) +
         (piece * piece_bytes_);
}

std::pair<size_t, size_t> SharedRing::range(const Queued& queued, int64_t segment,
                                            int piece) const {
  const auto start = [&](int owner) {
    return whole_count(queued.transfer, size_) * owner / size_ * size_of(queued.transfer.dtype);
  };
  const size_t offset =
      std::min(start(piece) + ((segment - queued.first) * piece_bytes_), start(piece + 1));
  return {offset, std::min(piece_bytes_, start(piece + 1) - offset)};
}

void SharedRing::post(const Queued& queued, int64_t segment) const {
  headers_[rank_]->counts[segment % kSlots] = queued.transfer.count;
  for (int piece = 0; piece < size_ && sums(queued.transfer.collective); ++piece) {
    const auto [offset, bytes] = range(queued, segment, piece);
    if (piece != rank_)
      std::copy_n(queued.transfer.input + offset, bytes, slot(rank_, segment, piece));
  }
}

void SharedRing::sum(const Queued& queued, int64_t segment) const {
  const Transfer& transfer = queued.transfer;
  for (int rank = 0; rank < size_; ++rank) {
    if (headers_[rank]->counts[segment % kSlots] == transfer.count) continue;
    throw Error(fmt::format(
        "rank {} sent a message of the wrong size: the ranks are not in the same collective",
        rank));
  }
  const size_t offset = range(queued, segment, rank_).first;
  const size_t bytes = range(queued, segment, rank_).second;
  const size_t within_shard = (segment - queued.first) * piece_bytes_;
  if (bytes == 0) return;
  std::byte* own = slot(rank_, segment, rank_);
  if (sums(transfer.collective)) {
    const auto term = [&](int giver) {
      return giver == rank_ ? transfer.input + offset : slot(giver, segment, rank_);
    };
    for (int giver = 1; giver < size_; ++giver)
      add_arrays(transfer.dtype, own, giver == 1 ? term(0) : own, term(giver), bytes);
  } else {
    std::copy_n(transfer.input + within_shard, bytes, own);
  }
  std::copy_n(own, bytes,
              transfer.output +
                  (transfer.collective == Collective::reduce_scatter ? within_shard : offset));
}

void SharedRing::drain(const Queued& queued, int64_t segment) const {
  for (int piece = 0; piece < size_ && queued.transfer.collective != Collective::reduce_scatter;
       ++piece) {
    const auto [offset, bytes] = range(queued, segment, piece);
    if (piece != rank_)
      std::copy_n(slot(piece, segment, piece), bytes, queued.transfer.output + offset);
  }
}

}  // namespace tutti
