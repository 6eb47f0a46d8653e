#include "core/backends/host_backend.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstring>
#include <memory>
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

constexpr size_t kHugePage = size_t{2} << 20;

Memory small_block(size_t bytes) {
  constexpr std::align_val_t kAlignment{kBlockAlignment};
  return {static_cast<std::byte*>(operator new(bytes, kAlignment, std::nothrow)),
          [](std::byte* block) { operator delete(block, kAlignment); }};
}

/// A pass over a large tensor misses the TLB at every small page, and restarts the prefetcher. The
/// block is a mapping of its own: on the heap, huge pages would fill the gaps between blocks too.
Memory block_of_huge_pages(size_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* mapping = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return {};
  void* block = mapping;
  size_t room = mapped;
  std::align(kHugePage, bytes, block, room);
  madvise(block, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(block), [=](std::byte*) { munmap(mapping, mapped); }};
}

}  // namespace

Memory HostBackend::allocate(size_t bytes) {
  Memory block = bytes < kHugePage ? small_block(bytes) : block_of_huge_pages(bytes);
  if (!block) {
    throw OutOfMemoryError(fmt::format("out of memory: cannot allocate {} MiB", bytes >> 20), bytes,
                           0);
  }
  return block;
}

Stream& HostBackend::stream() {
  static HostStream stream;
  return stream;
}

std::unique_ptr<Stream> HostBackend::make_stream() { return std::make_unique<HostStream>(); }
std::unique_ptr<Event> HostBackend::make_event() { return std::make_unique<HostEvent>(); }

}  // namespace tutti
