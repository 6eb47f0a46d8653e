// The communicator on MPI: it starts, polls and awaits the exchanges of exchange.h, and
// on one host those of shared_ring.h.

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

#include <list>
#include "core/base/error.h"
#include "dist/heartbeat.h"
#include "dist/mpi/exchange.h"
#include "dist/mpi/shared_ring.h"

namespace tutti {
namespace {

/// Every MPI has this many tags.
constexpr int kTags = 32768;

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
  Exchange exchange;
  std::optional<Communicator::Ticket> ticket;  ///< Nothing while it is idle.
  Transfer transfer{};
  std::optional<int64_t> ring_end;  ///< If it passes through shared memory instead.
};

class MpiCommunicator;

/// A job's communicator and its subgroups. A wait in one must make progress on all, or two ranks
/// that wait in different ones could each lack the other's second round.
struct Family {
  std::vector<MpiCommunicator*> members;
  Communicator::Seconds waited{};
  /// In the order of their opening. Closing one waits for its ranks, so that is left to the end.
  std::vector<std::unique_ptr<SharedRing>> rings;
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
    if (local_size() == size())
      ring_ = family_->rings.emplace_back(SharedRing::open(ranks, rank(), size())).get();
  }

  /// MPI_Finalize has no deadline, so it is called only once all ranks are known to be here.
  /// Without it, the launcher ends the other ranks when this one exits. It frees the subgroups.
  ~MpiCommunicator() override {
    std::erase(family_->members, this);
    const bool is_idle = std::ranges::all_of(
        operations_, [](const Operation& operation) { return !operation.ticket; });
    if (ranks_ != MPI_COMM_WORLD || !is_idle || std::uncaught_exceptions() > 0) return;
    if (!all_arrive()) return;
    for (const auto& ring : family_->rings) {
      if (ring) ring->close();
    }
    MPI_Finalize();
  }

  void poll() override {
    for (MpiCommunicator* member : family_->members) member->advance();
  }

  Seconds time_waited() const override { return family_->waited; }

  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    if (!all_arrive()) throw IoError("not all ranks came to form their groups within sync.timeout");
    MPI_Comm ranks = MPI_COMM_NULL;
    check_mpi(
        MPI_Comm_split(ranks_, members.empty() ? MPI_UNDEFINED : members.front(), rank(), &ranks));
    if (members.empty()) return nullptr;
    if (members.size() == 1) return single_process();
    std::vector<int> job_ranks;
    for (const int member : members) job_ranks.push_back(job_ranks_.at(member));
    auto group = std::make_unique<MpiCommunicator>(membership_in(ranks), ranks,
                                                   std::move(job_ranks), family_);
    group->set_timeout(timeout());
    return group;
  }

  void wait(Ticket ticket, Stream& /*stream*/) override {
    const auto operation = std::ranges::find(operations_, ticket, &Operation::ticket);
    if (operation == operations_.end()) throw Error("wait: the collective is not in flight");
    const auto is_done = [&] {
      poll();
      return operation->ring_end ? ring_->has_passed(*operation->ring_end)
                                 : operation->exchange.is_done();
    };
    const auto start = std::chrono::steady_clock::now();
    const Transfer& transfer = operation->transfer;
    const Awaiting waiting(transfer.purpose.empty() ? name_of(transfer.collective)
                                                    : transfer.purpose);
    constexpr int kMostExcuses = 10;
    for (int excuses = 0; !repeat_until(timeout(), is_done); ++excuses) {
      if (Heartbeat::is_delay_excused() && excuses < kMostExcuses) continue;
      std::vector<int> silent =
          operation->ring_end ? ring_->silent_peers() : operation->exchange.silent_peers();
      // It may be waiting for the scratch of an earlier one.
      for (auto other = operations_.begin(); silent.empty() && other != operation; ++other)
        silent = other->exchange.silent_peers();
      for (int& peer : silent) peer = job_ranks_[peer];
      if (!silent.empty()) throw IoError(timeout_message(transfer, silent));
    }
    family_->waited += std::chrono::steady_clock::now() - start;
    operation->ticket.reset();
  }

  int64_t bytes_sent() const override {
    int64_t bytes = ring_bytes_;
    for (const Operation& operation : operations_) bytes += operation.exchange.bytes_sent();
    return bytes;
  }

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
    const auto idle =
        std::ranges::find_if(operations_, [](const Operation& own) { return !own.ticket; });
    if (idle == operations_.end()) {
      operations_.push_back({Exchange(ranks_, rank(), size())});
    } else {
      operations_.splice(operations_.end(), operations_, idle);
    }
    const Ticket ticket{started_++};
    Operation& operation = operations_.back();
    operation.ticket = ticket;
    operation.transfer = transfer;
    operation.ring_end.reset();
    if (ring_ != nullptr && SharedRing::suits(transfer, size())) {
      operation.ring_end = ring_->start(transfer);
      ring_bytes_ += bytes_to_send(transfer);
    } else {
      operation.exchange.start(transfer, static_cast<int>(static_cast<int64_t>(ticket) % kTags));
      lend_scratch(operation.exchange);
    }
    return ticket;
  }

  void advance() {
    if (ring_ != nullptr) ring_->advance();
    for (Operation& operation : operations_) {
      lend_scratch(operation.exchange);
      operation.exchange.advance();
    }
  }

  /// The oldest sum must get scratch first, or ranks could each wait in a different one.
  void lend_scratch(Exchange& exchange) {
    if (!exchange.wants_scratch()) return;
    const auto wants = [](const Operation& own) { return own.exchange.wants_scratch(); };
    if (&std::ranges::find_if(operations_, wants)->exchange != &exchange) return;
    for (std::vector<std::byte>& scratch : scratch_) {
      const auto uses = [&](const Operation& own) { return own.exchange.uses(scratch); };
      if (std::ranges::none_of(operations_, uses)) return exchange.lend(scratch);
    }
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
  std::list<Operation> operations_;  ///< In the order of their starts.
  std::array<std::vector<std::byte>, 2> scratch_;
  int64_t started_ = 0;
  SharedRing* ring_ = nullptr;  ///< If all ranks are on one host.
  int64_t ring_bytes_ = 0;
};

}  // namespace

bool is_open_mpi() {
#ifdef OPEN_MPI
  return true;
#else
  return false;
#endif
}

std::string_view slurm_mpi_plugin() {
#ifdef CRAY_MPICH_VERSION
  return "cray_shasta";
#else
  return is_open_mpi() ? "pmix" : "pmi2";
#endif
}

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  std::string name = text.data();
  name.resize(std::min(name.find_first_of(",\n"), name.size()));
  std::ranges::replace(name, '\t', ' ');
  return name;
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
