#pragma once

// Amounts of memory, as people read and write them.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tutti {

/// "1.5 GiB"
std::string format_bytes(int64_t bytes);

/// Reads a positive amount such as "40GiB", "512 MB" or "1.5g". A lone letter is a power of 1024,
/// as in Slurm.
std::optional<int64_t> parse_bytes(std::string_view text);

}  // namespace tutti
