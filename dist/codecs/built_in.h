#pragma once

// The gradient compressors that tutti ships. Each is one file in this folder, and is listed here.

#include <array>
#include "dist/codec.h"

namespace tutti {

void add_half_codecs(Registry<Codec>& registry);
void add_sparse_codecs(Registry<Codec>& registry);
void add_two_bit_codec(Registry<Codec>& registry);
void add_sparse_loco_codec(Registry<Codec>& registry);
void add_power_sgd_codec(Registry<Codec>& registry);

/// In the order in which the reference lists them.
inline constexpr std::array kBuiltInCodecs{add_half_codecs, add_sparse_codecs, add_two_bit_codec,
                                           add_sparse_loco_codec, add_power_sgd_codec};

}  // namespace tutti
