#pragma once

// The hash that detects damaged checkpoints and changed data.

#include <cstdint>
#include <span>
#include <string_view>

namespace tutti {

/// XXH3's 64-bit hash of the pieces joined, as `xxhsum -H3` prints it.
uint64_t checksum(std::span<const std::string_view> pieces);

inline uint64_t checksum(std::string_view bytes) { return checksum({&bytes, 1}); }

}  // namespace tutti
