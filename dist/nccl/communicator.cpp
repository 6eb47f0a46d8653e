#include "dist/nccl/communicator.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/base/error.h"
#include "dist/collectives.h"
#include "dist/nccl/watchdog.h"

namespace tutti {
namespace {

/// What a communicator shares with its subgroups.
struct Family {
  Family(Backend& device, std::shared_ptr<Nccl> library, bool run_alike, std::string rank_name)
      : backend(device),
        nccl(std::move(library)),
        ranks_run_alike(run_alike),
        who(std::move(rank_name)) {}

  Backend& backend;
  std::shared_ptr<Nccl> nccl;
  bool ranks_run_alike;
  std::string who;
  /// Groups on several streams could run in another order on each GPU, and deadlock.
  std::unique_ptr<Stream> stream = backend.make_stream();
  Alarm alarm;
};

std::unique_ptr<NcclGroup> join_group(Communicator& host, Nccl& nccl) {
  const std::string id = broadcast(host, host.rank() == 0 ? nccl.make_id() : "");
  return nccl.join(id, host.rank(), host.size());
}

class NcclCommunicator final : public Communicator {
 public:
  NcclCommunicator(Communicator& host, std::shared_ptr<Family> family,
                   std::unique_ptr<Communicator> owner_of_host = nullptr)
      : Communicator(host.membership()),
        owner_of_host_(std::move(owner_of_host)),
        host_(host),
        family_(std::move(family)),
        watchdog_(join_group(host, *family_->nccl), family_->who, host.timeout(), family_->alarm,
                  family_->backend) {
    set_timeout(host.timeout());
  }

  /// Releasing memory waits for the device, so a rank that is failing first aborts the collectives
  /// that block it.
  ~NcclCommunicator() override {
    if (std::uncaught_exceptions() > 0) family_->alarm.raise("NCCL was aborted");
  }

  bool can_be_captured() const override { return family_->ranks_run_alike; }
  void poll() override { family_->alarm.check(); }

  void wait(Ticket ticket, Stream& stream) override {
    poll();
    const auto flight = std::ranges::find(flights_, ticket, &Flight::ticket);
    if (flight == flights_.end()) throw Error("wait: the collective is not in flight");
    stream.wait(*flight->landed);
    flight->ticket = kIdle;
  }

  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    std::unique_ptr<Communicator> group = host_.subgroup(members);
    if (!group) return nullptr;
    if (group->size() == 1) return single_process();
    Communicator& host = *group;
    return std::make_unique<NcclCommunicator>(host, family_, std::move(group));
  }

  int64_t bytes_sent() const override { return bytes_sent_; }

  [[noreturn]] void abort(int status) override {
    family_->alarm.raise("NCCL was aborted");
    host_.abort(status);
    std::_Exit(status);
  }

 private:
  static constexpr Ticket kIdle{-1};

  /// A collective from its start until its wait. Its events tie it into a capture, too.
  struct Flight {
    Ticket ticket;
    std::unique_ptr<Event> produced;
    std::unique_ptr<Event> landed;
  };

  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    auto flight = std::ranges::find(flights_, kIdle, &Flight::ticket);
    if (flight == flights_.end()) {
      flight = flights_.insert(
          flight, {kIdle, family_->backend.make_event(), family_->backend.make_event()});
    }
    Stream& own = *family_->stream;
    stream.record(*flight->produced);
    own.wait(*flight->produced);
    if (transfer.count > 0) watchdog_.enqueue(transfer, own, timeout());
    own.record(*flight->landed);
    bytes_sent_ += bytes_to_send(transfer);
    return flight->ticket = Ticket{started_++};
  }

  std::unique_ptr<Communicator> owner_of_host_;
  Communicator& host_;
  std::shared_ptr<Family> family_;
  Watchdog watchdog_;
  std::vector<Flight> flights_;
  int64_t started_ = 0;
  int64_t bytes_sent_ = 0;
};

}  // namespace

std::unique_ptr<Communicator> nccl_communicator(Communicator& host, Backend& backend,
                                                std::shared_ptr<Nccl> nccl, bool ranks_run_alike) {
  const std::string who = fmt::format("rank {} ({})", host.rank(), host.host_name());
  return std::make_unique<NcclCommunicator>(
      host, std::make_shared<Family>(backend, std::move(nccl), ranks_run_alike, who));
}

}  // namespace tutti
