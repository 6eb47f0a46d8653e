#include "core/backends/host_backend.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstring>
#include <new>

#include "core/base/error.h"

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
  // A pass over a large tensor misses the TLB at every small page, and restarts the prefetcher.
  constexpr size_t kHugePage = size_t{2} << 20;
  const bool is_large = bytes >= kHugePage;
  const std::align_val_t alignment{is_large ? kHugePage : kBlockAlignment};
  auto* block = static_cast<std::byte*>(operator new(bytes, alignment, std::nothrow));
  if (block == nullptr) {
    throw OutOfMemoryError(fmt::format("out of memory: cannot allocate {} MiB", bytes >> 20), bytes,
                           0);
  }
  if (is_large) madvise(block, bytes, MADV_HUGEPAGE);
  return {block, [alignment](std::byte* freed) { operator delete(freed, alignment); }};
}

Stream& HostBackend::stream() {
  static HostStream stream;
  return stream;
}

std::unique_ptr<Stream> HostBackend::make_stream() { return std::make_unique<HostStream>(); }
std::unique_ptr<Event> HostBackend::make_event() { return std::make_unique<HostEvent>(); }

}  // namespace tutti
