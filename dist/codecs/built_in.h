#pragma once

#include "dist/codec.h"

namespace tutti {

void add_half_codecs(Registry<Codec>& registry);
void add_sparse_codecs(Registry<Codec>& registry);
void add_two_bit_codec(Registry<Codec>& registry);
void add_power_sgd_codec(Registry<Codec>& registry);

}  // namespace tutti
