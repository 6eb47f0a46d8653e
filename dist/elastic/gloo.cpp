// The module libtutti_gloo: a `Mesh` on Gloo's TCP transport. Gloo's own collectives are left out,
// since no other thread can interrupt them.

#include <gloo/transport/context.h>
#include <gloo/transport/tcp/device.h>
#include <sched.h>

#include <algorithm>
#include <chrono>
#include <exception>
#include <future>
#include <memory>
#include <mutex>
#include <set>

#include "dist/elastic/mesh.h"

namespace tutti {
namespace {

using gloo::transport::UnboundBuffer;

/// Gloo's thread spins on any connection that another thread is writing to. If it could preempt
/// that one as it wakes, it would do so for a whole time slice. It inherits the policy of this
/// thread.
std::shared_ptr<gloo::transport::Device> make_device(const char* address) {
  return std::async(std::launch::async,
                    [address] {
                      const sched_param usual{};
                      sched_setscheduler(0, SCHED_BATCH, &usual);
                      return gloo::transport::tcp::CreateDevice(address);
                    })
      .get();
}

class GlooMesh final : public Mesh {
 public:
  GlooMesh(const char* address, int own, int size, double seconds)
      : context_(make_device(address)->createContext(own, size)) {
    context_->setTimeout(std::chrono::milliseconds(static_cast<int64_t>(seconds * 1e3)));
    for (int peer = 0; peer < size; ++peer) {
      const std::vector<char> bytes =
          peer == own ? std::vector<char>() : context_->createPair(peer)->address().bytes();
      endpoints_.emplace_back(bytes.begin(), bytes.end());
    }
  }

  std::vector<std::string> endpoints() const override { return endpoints_; }

  bool connect(const std::vector<std::string>& endpoints) override {
    return succeeds([&] {
      for (int peer = 0; peer < context_->size; ++peer) {
        if (const auto& pair = context_->getPair(peer))
          pair->connect({endpoints.at(peer).begin(), endpoints.at(peer).end()});
      }
      return true;
    });
  }

  bool exchange(uint64_t channel, Messages sends, Messages receives) override {
    // The coordinator has the deadline, but Gloo wants one too.
    constexpr std::chrono::milliseconds kNever = std::chrono::years(1);
    std::vector<std::unique_ptr<UnboundBuffer>> buffers;
    for (const Messages messages : {receives, sends}) {
      for (const Message& message : messages)
        buffers.push_back(context_->createUnboundBuffer(message.data, message.bytes));
    }
    const std::span incoming = std::span(buffers).first(receives.size());
    const std::span outgoing = std::span(buffers).last(sends.size());
    const bool is_done =
        watch(buffers) && succeeds([&] {
          for (size_t i = 0; i < receives.size(); ++i) incoming[i]->recv(receives[i].peer, channel);
          for (size_t i = 0; i < sends.size(); ++i) outgoing[i]->send(sends[i].peer, channel);
          return std::ranges::all_of(incoming, [&](auto& own) { return own->waitRecv(kNever); }) &&
                 std::ranges::all_of(outgoing, [&](auto& own) { return own->waitSend(kNever); });
        });
    const std::scoped_lock lock(mutex_);
    for (const auto& buffer : buffers) awaited_.erase(buffer.get());
    return is_done;
  }

  void interrupt() override {
    const std::scoped_lock lock(mutex_);
    is_interrupted_ = true;
    for (int peer = 0; peer < context_->size; ++peer) {
      if (const auto& pair = context_->getPair(peer)) pair->close();
    }
    for (UnboundBuffer* buffer : awaited_) {
      buffer->abortWaitRecv();
      buffer->abortWaitSend();
    }
  }

 private:
  /// Lets `interrupt` end the waits for these, unless it has been called already.
  bool watch(const std::vector<std::unique_ptr<UnboundBuffer>>& buffers) {
    const std::scoped_lock lock(mutex_);
    for (const auto& buffer : buffers) awaited_.insert(buffer.get());
    return !is_interrupted_;
  }

  /// After a failure nothing more may arrive in the caller's memory, and the peers must not wait.
  template <typename Work>
  bool succeeds(const Work& work) {
    bool is_done = false;
    try {
      is_done = work();
    } catch (const std::exception&) {
      is_done = false;
    }
    if (!is_done) interrupt();
    return is_done;
  }

  std::shared_ptr<gloo::transport::Context> context_;
  std::vector<std::string> endpoints_;
  std::mutex mutex_;
  std::set<UnboundBuffer*> awaited_;
  bool is_interrupted_ = false;
};

}  // namespace

extern "C" Mesh* tutti_make_mesh(const char* address, int own, int size, double seconds) {
  return new GlooMesh(address, own, size, seconds);
}

}  // namespace tutti
