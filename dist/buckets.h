#pragma once

// Gradient bucketing, as in PyTorch's DDP, so that communication overlaps the backward pass.

#include "dist/packing.h"

namespace tutti {

inline constexpr int64_t kBucketCapacityBytes = int64_t{16} << 20;

/// Packs the gradients of parameters into a few vectors, each of which is sent as one message. The
/// parameters come in the order in which backward finishes their gradients.
///
/// A bucket holds consecutive gradients, so it can be sent while backward works on the later ones.
/// Buckets shrink towards the end, since there is ever less computing left to hide them behind.
/// Pieces are aligned so that kernels can write them in place, and a gradient beyond the capacity
/// has a bucket of its own.
std::vector<Packing> make_buckets(const Variables& parameters,
                                  int64_t capacity_bytes = kBucketCapacityBytes);

}  // namespace tutti
