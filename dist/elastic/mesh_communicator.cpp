// Each collective is one or two rounds of direct messages, as on MPI, and sums are taken in the
// order of the groups. Gloo can only block on a message, so a thread takes them in turn.

#include "dist/elastic/mesh_communicator.h"

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <thread>

#include "core/base/error.h"
#include "dist/summation.h"

namespace tutti {
namespace {

using Bytes = std::span<std::byte>;

/// Runs collectives to their end, one at a time.
class MeshRounds {
 public:
  MeshRounds(ReplicaGroup& group, const GroupLayout& layout, uint64_t channel)
      : group_(group), layout_(layout), channel_(channel) {}

  /// Returns whether it has finished.
  bool run(const Transfer& transfer) {
    // A message is only read, but Gloo's buffers serve both directions.
    const Bytes input(const_cast<std::byte*>(transfer.input), transfer.input_bytes());
    const Bytes output(transfer.output, transfer.output_bytes(size()));
    const auto shards_of = [this](Bytes all) {
      return [all, each = all.size() / size()](int peer) { return all.subspan(peer * each, each); };
    };
    switch (transfer.collective) {
      case Collective::broadcast:
        return round([&](int) { return own() == transfer.root ? input : Bytes(); },
                     [&](int peer) { return peer == transfer.root ? output : Bytes(); });
      case Collective::all_gather: return round([&](int) { return input; }, shards_of(output));
      case Collective::all_to_all: return round(shards_of(input), shards_of(output));
      case Collective::reduce_scatter: return sum(transfer.dtype, shards_of(input), output);
      case Collective::all_reduce: return all_reduce(transfer.dtype, input, output);
    }
    return false;
  }

 private:
  int size() const { return layout_.size(); }
  int own() const { return layout_.own; }

  /// Sends each peer its part and receives its part for this rank. Either may be empty.
  template <typename For, typename From>
  bool round(const For& part_for, const From& part_from) {
    sends_.clear();
    receives_.clear();
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = (own() + distance) % size();
      if (const Bytes out = part_for(peer); !out.empty())
        sends_.push_back({peer, out.data(), out.size()});
      if (const Bytes in = part_from(peer); !in.empty())
        receives_.push_back({peer, in.data(), in.size()});
    }
    const Bytes kept = part_from(own());
    if (!kept.empty() && kept.data() != part_for(own()).data())
      std::ranges::copy(part_for(own()), kept.begin());
    return group_.exchange(channel_, sends_, receives_);
  }

  /// Sums all ranks' parts for this one, in segments that bound the memory for their terms. The
  /// total may be this rank's own part.
  template <typename For>
  bool sum(DType dtype, const For& part_for, Bytes total) {
    const size_t segment = kSumScratchBytes / size() / sizeof(double) * sizeof(double);
    size_t longest = 0;
    for (int peer = 0; peer < size(); ++peer) longest = std::max(longest, part_for(peer).size());
    const size_t stride = std::min(segment, total.size());
    scratch_.resize(std::max(scratch_.size(), stride * size()));
    for (size_t first = 0; first < longest; first += segment) {
      const auto cut = [&](Bytes whole) {
        const Bytes rest = whole.subspan(std::min(first, whole.size()));
        return rest.first(std::min(segment, rest.size()));
      };
      const Bytes result = cut(total);
      const auto room = [&](int peer) {
        return Bytes(scratch_).subspan(peer * stride, result.size());
      };
      const auto term = [&](int peer) { return peer == own() ? cut(part_for(peer)) : room(peer); };
      if (!round([&](int peer) { return cut(part_for(peer)); }, term)) return false;
      if (size() == 1) std::memmove(result.data(), term(0).data(), result.size());
      for (int peer = 1; peer < size(); ++peer) {
        add_arrays(dtype, (peer + 1 == size() ? result : room(0)).data(),
                   (peer == 1 ? term(0) : room(0)).data(), term(peer).data(), result.size());
      }
    }
    return true;
  }

  bool all_reduce(DType dtype, Bytes input, Bytes output) {
    // Sending everything to everyone saves a round. Between two ranks it costs no more bytes.
    constexpr size_t kSmallBytes = 4096;
    if (size() <= 2 || input.size() <= kSmallBytes)
      return sum(dtype, [&](int) { return input; }, output);
    const size_t width = size_of(dtype);
    const auto shard = [&](Bytes all, int peer) {
      const auto start = [&](int rank) { return all.size() / width * rank / size() * width; };
      return all.subspan(start(peer), start(peer + 1) - start(peer));
    };
    return sum(
               dtype, [&](int peer) { return shard(input, peer); }, shard(output, own())) &&
           round([&](int) { return shard(output, own()); },
                 [&](int peer) { return shard(output, peer); });
  }

  ReplicaGroup& group_;
  const GroupLayout& layout_;
  uint64_t channel_;
  std::vector<Mesh::Message> sends_;
  std::vector<Mesh::Message> receives_;
  std::vector<std::byte> scratch_;
};

class MeshCommunicator final : public Communicator {
 public:
  MeshCommunicator(ReplicaGroup& group, const GroupLayout& layout, uint64_t channel)
      : Communicator({}), group_(group), layout_(layout), rounds_(group, layout, channel) {}

  Membership membership() const override { return {layout_.own, layout_.size()}; }
  Consensus* consensus() const override { return &group_; }
  void poll() override {}

  void wait(Ticket ticket, Stream& /*stream*/) override {
    std::unique_lock lock(mutex_);
    const auto found = operations_.find(ticket);
    if (found == operations_.end()) throw Error("wait: the collective is not in flight");
    const Operation& operation = found->second;
    // Rather than wait for the thread to wake, this one does the work itself.
    group_.await_others([&] {
      while (!operation.is_finished) is_busy_ ? changed_.wait(lock) : run_next(lock);
    });
    if (!*operation.is_finished) {
      std::memset(operation.transfer.output, 0, operation.transfer.output_bytes(size()));
      group_.spoil();
    }
    operations_.erase(found);
  }

  std::unique_ptr<Communicator> subgroup(const std::vector<int>& /*members*/) override {
    throw Error("subgroup: the groups of an elastic job cannot be divided");
  }
  int64_t bytes_sent() const override { return group_.bytes_sent(); }
  Seconds time_waited() const override { return group_.time_waited(); }
  [[noreturn]] void abort(int status) override {
    group_.ranks().abort(status);
    std::_Exit(status);
  }

 private:
  struct Operation {
    Transfer transfer;
    std::optional<bool> is_finished;  ///< Nothing until it has finished or failed.
  };

  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    stream.synchronize();
    if (!thread_.joinable())
      thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
    const std::scoped_lock lock(mutex_);
    operations_[Ticket{started_}] = {transfer};
    changed_.notify_all();
    return Ticket{started_++};
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    Operation& operation = operations_.at(Ticket{taken_++});
    is_busy_ = true;
    lock.unlock();
    const bool is_finished = rounds_.run(operation.transfer);
    lock.lock();
    operation.is_finished = is_finished;
    is_busy_ = false;
    changed_.notify_all();
  }

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [this] { return !is_busy_ && taken_ < started_; }))
      run_next(lock);
  }

  ReplicaGroup& group_;
  const GroupLayout& layout_;
  MeshRounds rounds_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::map<Ticket, Operation> operations_;
  int64_t started_ = 0;
  int64_t taken_ = 0;
  bool is_busy_ = false;
  std::jthread thread_;  ///< Last, so that it stops before the rest is destroyed.
};

}  // namespace

std::unique_ptr<Communicator> mesh_communicator(ReplicaGroup& group, const GroupLayout& layout,
                                                uint64_t channel) {
  return std::make_unique<MeshCommunicator>(group, layout, channel);
}

}  // namespace tutti
