#pragma once

#include "dist/codec.h"

namespace tutti {

void add_fp16(Registry<Codec>& registry);

}  // namespace tutti
