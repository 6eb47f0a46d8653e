#pragma once

// Where the tokens of a file of the format `tokens` begin, and how wide they are.

#include "io/data/sources/file_set.h"

namespace tutti {

struct TokenLayout {
  size_t header_bytes = 0;
  size_t token_bytes = 0;

  bool operator==(const TokenLayout&) const = default;
};

/// The one that the keys `header_bytes` and `dtype` give.
TokenLayout stated_token_layout(const Setting& settings);

/// That of llm.c's header if the file has one, and else the stated one. Rejects the settings if the
/// file is shorter than its header says, or if its tokens are plainly wider than is stated.
TokenLayout find_token_layout(const MappedFile& file, const Setting& settings);

}  // namespace tutti
