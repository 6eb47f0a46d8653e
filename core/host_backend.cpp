#include "core/host_backend.h"

#include <fmt/core.h>

#include <cstring>
#include <new>

#include "core/error.h"

namespace tutti {
namespace {

class HostEvent final : public Event {
 public:
  void synchronize() override {}
};

class HostStream final : public Stream {
 public:
  void copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memmove(to, from, bytes);
  }
  void record(Event& /*event*/) override {}
  void wait(Event& event) override { event.synchronize(); }
  void synchronize() override {}
};

}  // namespace

Memory HostBackend::allocate(size_t bytes) {
  constexpr std::align_val_t kAlignment{kBlockAlignment};
  auto* block = static_cast<std::byte*>(operator new(bytes, kAlignment, std::nothrow));
  if (block == nullptr) {
    throw Error(fmt::format("out of memory: cannot allocate {} MiB", bytes >> 20));
  }
  return {block, [](std::byte* freed) { operator delete(freed, kAlignment); }};
}

Stream& HostBackend::stream() {
  static HostStream stream;
  return stream;
}

std::unique_ptr<Stream> HostBackend::make_stream() { return std::make_unique<HostStream>(); }
std::unique_ptr<Event> HostBackend::make_event() { return std::make_unique<HostEvent>(); }

}  // namespace tutti
