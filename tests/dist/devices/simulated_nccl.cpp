#include "tests/dist/devices/simulated_nccl.h"

#include <numeric>
#include <utility>

#include "core/base/error.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// A real one is binary too.
constexpr std::string_view kId("an\0id", 5);

}  // namespace

class SimulatedNccl::Group final : public NcclGroup {
 public:
  Group(SimulatedNccl& nccl, std::unique_ptr<Communicator> wire)
      : nccl_(nccl), wire_(std::move(wire)) {}
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;

  ~Group() override {
    ++(is_finalized_ ? nccl_.counts.finalized : nccl_.counts.aborted);
    *is_gone_ = true;
    nccl_.driver_->enqueue(nccl_.driver_->make_stream(false).get(), {});  // Wakes the GPU.
  }

  /// A call takes effect only once the group has been asked a few times.
  bool is_ready() override {
    if (nccl_.trouble.network_fails) throw IoError("NCCL failed: the cable is cut");
    if (delay_ > 0 && --delay_ == 0 && begun_) std::exchange(begun_, nullptr)();
    return delay_ == 0 && (has_formed_ |= !nccl_.trouble.peer_hangs);
  }

  void enqueue(const Transfer& transfer, Stream& stream) override {
    void* queue = cuda::native_stream(stream);
    const bool is_captured = static_cast<cuda::WorkGraph::Queue*>(queue)->capture != nullptr;
    const std::string origin = is_captured ? std::to_string(++nccl_.counts.captured) : "plain";
    const cuda::Work work{
        [this, transfer, origin, is_gone = is_gone_] {
          if (!*is_gone) carry(transfer, origin);
        },
        [&trouble = nccl_.trouble, is_gone = is_gone_] { return *is_gone || !trouble.peer_hangs; }};
    begin([this, queue, work] { nccl_.driver_->enqueue(queue, work); });
  }

  void finalize() override {
    begin([this] { is_finalized_ = true; });
  }

 private:
  void begin(std::function<void()> call) {
    if (delay_ > 0) throw Error("NCCL was called before it was ready");
    delay_ = 3;
    begun_ = std::move(call);
  }

  void carry(const Transfer& transfer, const std::string& origin) const {
    nccl_.driver_->memory().require_live(transfer.input, transfer.input_bytes());
    nccl_.driver_->memory().require_live(transfer.output, transfer.output_bytes(wire_->size()));
    for (const std::string& other : all_gather(*wire_, origin)) {
      if (other != origin) throw Error("the ranks did not capture a collective alike");
    }
    wire_->wait(wire_->start(transfer, cpu_backend().stream()), cpu_backend().stream());
  }

  SimulatedNccl& nccl_;
  std::unique_ptr<Communicator> wire_;
  int delay_ = 3;
  std::function<void()> begun_;
  bool has_formed_ = false;
  bool is_finalized_ = false;
  std::shared_ptr<std::atomic<bool>> is_gone_ = std::make_shared<std::atomic<bool>>();
};

std::string SimulatedNccl::make_id() { return std::string(kId); }

std::unique_ptr<NcclGroup> SimulatedNccl::join(const std::string& id, int rank, int size) {
  if (id != kId || rank != job_.rank() || size != job_.size())
    throw Error("there is no such group");
  std::vector<int> everyone(size);
  std::iota(everyone.begin(), everyone.end(), 0);
  return std::make_unique<Group>(*this, job_.subgroup(everyone));
}

}  // namespace tutti
