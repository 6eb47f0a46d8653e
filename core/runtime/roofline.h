#pragma once

// Measures peak FLOP/s and memory bandwidth: the roofline that a profile compares kernels with.

#include "core/graph/backend.h"

namespace tutti {

/// The most that a back end's threads or device can do, as measured now.
struct Roofline {
  double flops_per_second;
  double bytes_per_second;  ///< To and from main memory. Caches can give more.
};
Roofline measure_roofline(Backend& backend);

}  // namespace tutti
