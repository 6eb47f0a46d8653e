#pragma once

#include "core/backend.h"

namespace tutti {

/// The most that a back end's threads or device can do, as measured now.
struct Ceilings {
  double flops_per_second;
  double bytes_per_second;  ///< To and from main memory. Caches can give more.
};
Ceilings measure_ceilings(Backend& backend);

}  // namespace tutti
