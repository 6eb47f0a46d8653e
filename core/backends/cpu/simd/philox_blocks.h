#pragma once

// Philox on vectors of counters.

#include <span>

#include "core/base/philox.h"

namespace tutti::cpu {

/// The stream's words from number `first` on.
void draw_words(const RandomStream& stream, uint64_t first, std::span<uint32_t> words);

}  // namespace tutti::cpu
