#include "tests/cuda/simulator/guarded_memory.h"

#include <algorithm>

#include "core/base/error.h"

namespace tutti::cuda {
namespace {

constexpr size_t kGuardBytes = kBlockAlignment;
constexpr std::byte kPoison{0xff};

bool is_intact(const std::byte* guard) {
  return std::all_of(guard, guard + kGuardBytes, [](std::byte byte) { return byte == kPoison; });
}

}  // namespace

std::byte* GuardedMemory::allocate(size_t bytes) {
  const Memory storage = cpu_backend().allocate(bytes + (2 * kGuardBytes));
  std::fill_n(storage.get(), bytes + (2 * kGuardBytes), kPoison);
  std::byte* block = storage.get() + kGuardBytes;
  live_[block] = {storage, bytes};
  return block;
}

void GuardedMemory::release(std::byte* block) {
  std::fill_n(block, live_.at(block).bytes, kPoison);
  released_.insert(live_.extract(block));
}

bool GuardedMemory::holds(const Blocks& blocks, const void* address, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(address);
  auto block = blocks.upper_bound(first);
  if (block == blocks.begin()) return false;
  --block;
  return first + bytes <= block->first + block->second.bytes;
}

bool GuardedMemory::knows(const void* address) const {
  return holds(live_, address, 0) || holds(released_, address, 0);
}

void GuardedMemory::require_live(const void* address, size_t bytes) const {
  if (holds(live_, address, bytes)) return;
  throw Error(holds(released_, address, 0) ? "the device uses memory that was released"
                                           : "the device uses memory that is not its own");
}

void GuardedMemory::check_guards() const {
  for (const auto& [first, block] : live_) {
    if (!is_intact(first - kGuardBytes) || !is_intact(first + block.bytes)) {
      throw Error("the device wrote outside a block of memory");
    }
  }
}

}  // namespace tutti::cuda
