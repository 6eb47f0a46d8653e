#include "dist/staged.h"

#include <algorithm>
#include <list>
#include <numeric>

#include "core/base/error.h"
#include "dist/stream_flags.h"

namespace tutti {
namespace {

using Ticket = Communicator::Ticket;

/// One collective's copy to the host, its exchange there, and its copy back. An idle one keeps its
/// memory.
struct Passage {
  enum class Stage : uint8_t { idle, leaving_device, on_host };

  explicit Passage(Backend& backend)
      : is_copied(1, backend),
        produced(backend.make_event()),
        copied(backend.make_event()),
        returned(backend.make_event()) {}

  Stage stage = Stage::idle;
  Ticket ticket{};
  std::byte* device_output = nullptr;

  Communicator* host = nullptr;
  Transfer staged{};
  Ticket host_ticket{};
  Memory staging;
  size_t capacity = 0;

  StreamFlags is_copied;
  std::unique_ptr<Event> produced;
  std::unique_ptr<Event> copied;
  std::unique_ptr<Event> returned;
};
using Stage = Passage::Stage;

/// The passages of a communicator and all its subgroups. They reach the host in the order of their
/// starts, and a wait for one sends all, so no rank waits for what another is holding back.
class Passages {
 public:
  explicit Passages(Backend& backend) : backend_(backend), stream_(backend.make_stream()) {}

  Ticket start(Communicator& host, const Transfer& transfer, Stream& stream) {
    const auto idle = std::ranges::find(passages_, Stage::idle, &Passage::stage);
    Passage& passage = idle == passages_.end() ? passages_.emplace_back(backend_) : *idle;
    const size_t offset = works_in_place(transfer.collective) ? 0 : transfer.input_bytes();
    reserve(passage, offset + transfer.output_bytes(host.size()));
    passage.host = &host;
    passage.device_output = transfer.output;
    passage.staged = transfer;
    passage.staged.input = passage.staging.get();
    passage.staged.output = passage.staging.get() + offset;

    passage.is_copied[0] = StreamFlags::lowered;
    stream.record(*passage.produced);
    stream_->wait(*passage.produced);
    stream_->wait(*passage.returned);
    if (transfer.collective != Collective::broadcast || transfer.root == host.rank()) {
      stream_->copy(passage.staging.get(), transfer.input, transfer.input_bytes());
    }
    passage.is_copied.set(0, StreamFlags::raised, *stream_);
    stream_->record(*passage.copied);
    passage.stage = Stage::leaving_device;
    return passage.ticket = Ticket{started_++};
  }

  void poll() {
    while (sent_ < started_ && find(Ticket{sent_}).is_copied[0] == StreamFlags::raised) send_next();
    for (const Passage& passage : passages_) {
      if (passage.stage == Stage::on_host) passage.host->poll();
    }
  }

  void wait(Ticket ticket, Stream& stream) {
    Passage& passage = find(ticket);
    while (sent_ < started_) send_next();
    passage.host->wait(passage.host_ticket, cpu_backend().stream());
    stream.copy(passage.device_output, passage.staged.output,
                passage.staged.output_bytes(passage.host->size()));
    stream.record(*passage.returned);
    passage.stage = Stage::idle;
  }

 private:
  Passage& find(Ticket ticket) {
    for (Passage& passage : passages_) {
      if (passage.stage != Stage::idle && passage.ticket == ticket) return passage;
    }
    throw Error("wait: the collective is not in flight");
  }

  void reserve(Passage& passage, size_t bytes) {
    if (bytes <= passage.capacity) return;
    passage.returned->synchronize();
    passage.staging = backend_.allocate_staging(bytes);
    passage.capacity = bytes;
  }

  void send_next() {
    Passage& passage = find(Ticket{sent_});
    passage.copied->synchronize();
    passage.host_ticket = passage.host->start(passage.staged, cpu_backend().stream());
    passage.stage = Stage::on_host;
    ++sent_;
  }

  Backend& backend_;
  std::unique_ptr<Stream> stream_;
  std::list<Passage> passages_;
  int64_t started_ = 0;
  int64_t sent_ = 0;
};

class StagedCommunicator final : public Communicator {
 public:
  StagedCommunicator(std::unique_ptr<Communicator> host, std::shared_ptr<Passages> passages)
      : Communicator(host->membership()), host_(std::move(host)), passages_(std::move(passages)) {
    set_timeout(host_->timeout());
  }

  Membership membership() const override { return host_->membership(); }
  Consensus* consensus() const override { return host_->consensus(); }

  void poll() override { passages_->poll(); }
  void wait(Ticket ticket, Stream& stream) override {
    host_->set_timeout(timeout());
    passages_->wait(ticket, stream);
  }

  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    std::unique_ptr<Communicator> group = host_->subgroup(members);
    if (!group) return nullptr;
    return std::make_unique<StagedCommunicator>(std::move(group), passages_);
  }

  int64_t bytes_sent() const override { return host_->bytes_sent(); }
  Seconds time_waited() const override { return host_->time_waited(); }
  [[noreturn]] void abort(int status) override {
    host_->abort(status);
    std::_Exit(status);
  }

 private:
  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    return passages_->start(*host_, transfer, stream);
  }

  std::unique_ptr<Communicator> host_;
  std::shared_ptr<Passages> passages_;
};

}  // namespace

std::unique_ptr<Communicator> staged_communicator(Communicator& host, Backend& backend) {
  // When a transfer reaches the host depends on the device's speed, so it could not keep its place
  // among the host's own collectives. It gets a communicator to itself.
  std::vector<int> everyone(host.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return std::make_unique<StagedCommunicator>(host.subgroup(everyone),
                                              std::make_shared<Passages>(backend));
}

}  // namespace tutti
