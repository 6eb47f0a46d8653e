#pragma once

#include "io/data/dataset.h"

namespace tutti {

/// The format of MNIST and its kin: two zero bytes, a type code, the rank, each size as a
/// big-endian 32-bit number, and then the elements.
void add_idx_format(Registry<Dataset>& formats);

}  // namespace tutti
