// Collectives on MPI's point-to-point calls.
//
// A buffer is cut into one shard for each rank, and every collective is one or both of two rounds:
//
//   scatter   each rank sends shard j of its input to rank j
//   gather    each rank sends its own shard of the output to all the others
//
// All-to-all is a scatter, and all-gather a gather. Reduce-scatter sums what a scatter brought, in
// rank order. All-reduce goes on to gather those sums, so each is computed once, by one rank. A
// broadcast is a scatter from the root alone, and a gather. A rank sends as few bytes as on a ring,
// in two rounds instead of 2 (size - 1), which matters because Open MPI works only while it is
// polled. In each round every rank writes to every other, if only an empty message, so a rank that
// waits in vain knows for whom.

#include "dist/mpi/communicator.h"

#include <fmt/format.h>
#include <mpi.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <numeric>
#include <thread>

#include "core/base/error.h"
#include "dist/heartbeat.h"
#include "dist/mpi/round.h"

namespace tutti {
namespace {

using Bytes = std::span<const std::byte>;

/// Every MPI has this many tags.
constexpr int kTags = 32768;

template <typename T>
void add_as(std::byte* sum, const std::byte* a, const std::byte* b, size_t bytes) {
  auto* out = reinterpret_cast<T*>(sum);
  const auto* left = reinterpret_cast<const T*>(a);
  const auto* right = reinterpret_cast<const T*>(b);
#pragma omp simd
  for (size_t i = 0; i < bytes / sizeof(T); ++i) out[i] = left[i] + right[i];
}

/// The sum may alias either operand. Integers wrap.
void add(DType dtype, std::byte* sum, const std::byte* a, const std::byte* b, size_t bytes) {
  switch (dtype) {
    case DType::float32: add_as<float>(sum, a, b, bytes); break;
    case DType::float64: add_as<double>(sum, a, b, bytes); break;
    case DType::int32: add_as<uint32_t>(sum, a, b, bytes); break;
    default: add_as<uint64_t>(sum, a, b, bytes);
  }
}

/// Calls `done` until it returns true or the time is up. Short waits spin. Longer ones give way to
/// ranks that share the core, and very long ones sleep.
template <typename Done>
bool repeat_until(Communicator::Seconds timeout, const Done& done) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  while (!done()) {
    const auto waited = std::chrono::steady_clock::now() - start;
    if (waited > timeout) return done();
    if (waited > 100ms) {
      std::this_thread::sleep_for(50us);
    } else if (waited > 50us) {
      std::this_thread::yield();
    }
  }
  return true;
}

/// "rank 3" or "ranks 1, 3"
std::string list_ranks(std::span<const int> ranks) {
  constexpr size_t kMostShown = 16;
  const size_t shown = std::min(ranks.size(), kMostShown);
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s",
                     fmt::join(ranks.first(shown), ", "),
                     shown < ranks.size() ? fmt::format(" and {} more", ranks.size() - shown) : "");
}

Membership membership_in(MPI_Comm ranks) {
  Membership membership;
  check_mpi(MPI_Comm_rank(ranks, &membership.rank));
  check_mpi(MPI_Comm_size(ranks, &membership.size));
  MPI_Comm host = MPI_COMM_NULL;
  check_mpi(MPI_Comm_split_type(ranks, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host));
  check_mpi(MPI_Comm_rank(host, &membership.local_rank));
  check_mpi(MPI_Comm_size(host, &membership.local_size));
  check_mpi(MPI_Comm_free(&host));
  return membership;
}

/// A collective from its start until its wait. An idle one keeps its memory for the next.
struct Operation {
  enum class Stage : uint8_t { idle, scatter, gather, done };

  Round round;
  Stage stage = Stage::idle;
  Communicator::Ticket ticket{};
  Transfer transfer{};
  std::vector<std::byte> addends;  ///< The other ranks' versions of this rank's shard.
};
using Stage = Operation::Stage;

class MpiCommunicator;

/// A job's communicator and its subgroups. A wait in one must make progress on all, or two ranks
/// that wait in different ones could each lack the other's second round.
struct Family {
  std::vector<MpiCommunicator*> members;
  Communicator::Seconds waited{};
};

class MpiCommunicator : public Communicator {
 public:
  /// `job_ranks` gives each rank's number in the whole job.
  MpiCommunicator(Membership membership, MPI_Comm ranks, std::vector<int> job_ranks,
                  std::shared_ptr<Family> family)
      : Communicator(membership),
        ranks_(ranks),
        job_ranks_(std::move(job_ranks)),
        family_(std::move(family)) {
    family_->members.push_back(this);
  }

  /// MPI_Finalize has no deadline, so it is called only once all ranks are known to be here.
  /// Without it, the launcher ends the other ranks when this one exits. It frees the subgroups.
  ~MpiCommunicator() override {
    std::erase(family_->members, this);
    const bool is_idle = std::ranges::all_of(
        operations_, [](const Operation& operation) { return operation.stage == Stage::idle; });
    if (ranks_ != MPI_COMM_WORLD || !is_idle || std::uncaught_exceptions() > 0) return;
    if (all_arrive()) MPI_Finalize();
  }

  void poll() override {
    for (MpiCommunicator* member : family_->members) {
      for (Operation& operation : member->operations_) member->advance(operation);
    }
  }

  Seconds time_waited() const override { return family_->waited; }

  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    if (!all_arrive()) throw IoError("not all ranks came to form their groups within sync.timeout");
    MPI_Comm ranks = MPI_COMM_NULL;
    check_mpi(
        MPI_Comm_split(ranks_, members.empty() ? MPI_UNDEFINED : members.front(), rank(), &ranks));
    if (members.empty()) return nullptr;
    std::vector<int> job_ranks;
    for (const int member : members) job_ranks.push_back(job_ranks_.at(member));
    auto group = std::make_unique<MpiCommunicator>(membership_in(ranks), ranks,
                                                   std::move(job_ranks), family_);
    group->set_timeout(timeout());
    return group;
  }

  void wait(Ticket ticket, Stream& /*stream*/) override {
    const auto operation = std::ranges::find_if(operations_, [&](const Operation& candidate) {
      return candidate.ticket == ticket && candidate.stage != Stage::idle;
    });
    if (operation == operations_.end()) throw Error("wait: the collective is not in flight");
    const auto is_done = [&] {
      poll();
      return operation->stage == Stage::done;
    };
    const auto start = std::chrono::steady_clock::now();
    const Transfer& transfer = operation->transfer;
    const Awaiting waiting(transfer.purpose.empty() ? name_of(transfer.collective)
                                                    : transfer.purpose);
    constexpr int kMostExcuses = 10;
    for (int excuses = 0; !repeat_until(timeout(), is_done); ++excuses) {
      if (Heartbeat::is_delay_excused() && excuses < kMostExcuses) continue;
      std::vector<int> silent = operation->round.silent_peers();
      for (int& peer : silent) peer = job_ranks_[peer];
      if (!silent.empty()) throw IoError(timeout_message(transfer, silent));
    }
    family_->waited += std::chrono::steady_clock::now() - start;
    operation->stage = Stage::idle;
  }

  int64_t bytes_sent() const override { return bytes_sent_; }

  [[noreturn]] void abort(int status) override {
    std::fflush(nullptr);
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
  }

 private:
  /// A barrier with a deadline.
  bool all_arrive() const {
    MPI_Request barrier = MPI_REQUEST_NULL;
    MPI_Ibarrier(ranks_, &barrier);
    return repeat_until(timeout(), [&] {
      int done = 0;
      return MPI_Test(&barrier, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done != 0;
    });
  }

  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    stream.synchronize();
    auto idle = std::ranges::find(operations_, Stage::idle, &Operation::stage);
    Operation& operation =
        idle == operations_.end() ? operations_.emplace_back(Operation{Round(ranks_)}) : *idle;
    operation.ticket = Ticket{started_++};
    operation.transfer = transfer;
    if (transfer.collective == Collective::all_gather) {
      std::copy_n(transfer.input, transfer.input_bytes(), output_shard(transfer, rank()).data());
      gather(operation);
    } else {
      scatter(operation);
    }
    return operation.ticket;
  }

  void advance(Operation& operation) {
    if (operation.stage == Stage::scatter && operation.round.finish()) {
      const Collective collective = operation.transfer.collective;
      if (sums(collective)) sum_own_shard(operation);
      if (collective == Collective::all_reduce || collective == Collective::broadcast) {
        gather(operation);
      } else {
        operation.stage = Stage::done;
      }
    }
    if (operation.stage == Stage::gather && operation.round.finish()) operation.stage = Stage::done;
  }

  void scatter(Operation& operation) {
    const Transfer& transfer = operation.transfer;
    const bool is_broadcast = transfer.collective == Collective::broadcast;
    const auto gives = [&](int giver) { return !is_broadcast || giver == transfer.root; };
    const Bytes own = input_shard(transfer, rank());
    if (sums(transfer.collective)) {
      operation.addends.resize(std::max(operation.addends.size(), own.size() * (size() - 1)));
    }
    operation.stage = Stage::scatter;
    exchange(
        operation, [&](int peer) { return gives(rank()) ? input_shard(transfer, peer) : Bytes(); },
        [&](int peer) {
          if (sums(transfer.collective)) return addend(operation, peer);
          if (!gives(peer)) return std::span<std::byte>();
          return output_shard(transfer, is_broadcast ? rank() : peer);
        });
    if (!sums(transfer.collective) && gives(rank()) && transfer.output != transfer.input) {
      const Bytes kept = is_broadcast ? Bytes(transfer.input, transfer.input_bytes()) : own;
      std::copy_n(kept.data(), kept.size(), transfer.output + (kept.data() - transfer.input));
    }
  }

  void gather(Operation& operation) {
    const Transfer& transfer = operation.transfer;
    const auto shard_for = [&](int taker, int giver) {
      const bool has_it = transfer.collective == Collective::broadcast && taker == transfer.root;
      return has_it ? std::span<std::byte>() : output_shard(transfer, giver);
    };
    operation.stage = Stage::gather;
    exchange(
        operation, [&](int peer) { return shard_for(peer, rank()); },
        [&](int peer) { return shard_for(rank(), peer); });
  }

  /// Posts a message to and from every other rank. Each starts with another, to spread the load.
  template <typename Outgoing, typename Incoming>
  void exchange(Operation& operation, const Outgoing& outgoing, const Incoming& incoming) {
    // A collective's two rounds can share a tag, since messages do not overtake each other.
    const auto tag = static_cast<int>(static_cast<int64_t>(operation.ticket) % kTags);
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = (rank() + distance) % size();
      const Bytes bytes = outgoing(peer);
      operation.round.send(bytes, peer, tag);
      bytes_sent_ += std::ssize(bytes);
    }
    // A receive may copy a waiting message on the spot, so the peers get theirs to copy first.
    for (int distance = 1; distance < size(); ++distance) {
      const int peer = (rank() + size() - distance) % size();
      operation.round.receive(incoming(peer), peer, tag);
    }
  }

  void sum_own_shard(Operation& operation) const {
    const Transfer& transfer = operation.transfer;
    const Bytes own = input_shard(transfer, rank());
    const auto term = [&](int giver) {
      return giver == rank() ? own.data() : addend(operation, giver).data();
    };
    std::byte* result = transfer.collective == Collective::all_reduce
                            ? output_shard(transfer, rank()).data()
                            : transfer.output;
    // The result may alias a term that is still to come, so partial sums replace the first.
    const std::byte* partial = term(0);
    for (int giver = 1; giver < size(); ++giver) {
      std::byte* sum = giver + 1 < size() ? operation.addends.data() : result;
      add(transfer.dtype, sum, partial, term(giver), own.size());
      partial = sum;
    }
  }

  template <typename Byte>
  std::span<Byte> shard(Byte* buffer, DType dtype, int64_t count, int owner) const {
    return {buffer + shard_start(count, owner) * size_of(dtype),
            buffer + shard_start(count, owner + 1) * size_of(dtype)};
  }

  Bytes input_shard(const Transfer& transfer, int owner) const {
    return shard(transfer.input, transfer.dtype, transfer.count, owner);
  }

  std::span<std::byte> output_shard(const Transfer& transfer, int owner) const {
    const int inputs = transfer.collective == Collective::all_gather ? size() : 1;
    return shard(transfer.output, transfer.dtype, transfer.count * inputs, owner);
  }

  std::span<std::byte> addend(Operation& operation, int giver) const {
    const size_t bytes = input_shard(operation.transfer, rank()).size();
    return std::span(operation.addends).subspan((giver - (giver > rank() ? 1 : 0)) * bytes, bytes);
  }

  std::string timeout_message(const Transfer& transfer, std::span<const int> silent) const {
    return fmt::format(
        "{}{}: rank {} ({}) has not heard from {} in {:g} s; if that is slowness and not a hang, "
        "raise sync.timeout",
        name_of(transfer.collective),
        transfer.purpose.empty() ? "" : fmt::format(" in '{}'", transfer.purpose),
        job_ranks_[rank()], host_name(), list_ranks(silent), timeout().count());
  }

  MPI_Comm ranks_;
  std::vector<int> job_ranks_;
  std::shared_ptr<Family> family_;
  std::vector<Operation> operations_;
  int64_t started_ = 0;
  int64_t bytes_sent_ = 0;
};

}  // namespace

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  const std::string whole = text.data();
  return whole.substr(0, whole.find_first_of(",\n"));
}

std::unique_ptr<Communicator> join_mpi_job() {
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) throw Error("a process can join its job only once");
  int thread_support = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &thread_support));
  check_mpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));

  const Membership membership = membership_in(MPI_COMM_WORLD);
  if (membership.size == 1) {
    check_mpi(MPI_Finalize());
    return single_process();
  }
  std::vector<int> ranks(membership.size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return std::make_unique<MpiCommunicator>(membership, MPI_COMM_WORLD, std::move(ranks),
                                           std::make_shared<Family>());
}

}  // namespace tutti
