#pragma once

#include <map>

#include "core/graph/backend.h"

namespace tutti::cuda {

/// Blocks that lie between guard bytes, and read as NaNs until written and once released. No
/// address is handed out twice.
class GuardedMemory {
 public:
  std::byte* allocate(size_t bytes);
  void release(std::byte* block);

  /// Whether the address was ever handed out, or lies just past a block.
  bool knows(const void* address) const;
  /// Throws unless the bytes lie in one block that has not been released.
  void require_live(const void* address, size_t bytes = 0) const;
  /// Throws if anything has been written just outside a block.
  void check_guards() const;

 private:
  struct Block {
    Memory storage;
    size_t bytes;
  };
  using Blocks = std::map<const std::byte*, Block>;

  static bool holds(const Blocks& blocks, const void* address, size_t bytes);

  Blocks live_;
  Blocks released_;
};

}  // namespace tutti::cuda
