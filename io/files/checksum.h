#pragma once

// The hash that detects damaged checkpoints and changed data.

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>

struct XXH3_state_s;

namespace tutti {

/// XXH3's 64-bit hash of all that is added, as `xxhsum -H3` prints it.
class Checksum {
 public:
  Checksum();
  void add(std::string_view bytes);
  uint64_t value() const;

 private:
  std::shared_ptr<XXH3_state_s> state_;
};

/// That of the pieces joined.
uint64_t checksum(std::span<const std::string_view> pieces);

inline uint64_t checksum(std::string_view bytes) { return checksum({&bytes, 1}); }

}  // namespace tutti
