#include "models/initializers.h"

#include <cmath>

#include "core/ops/creation.h"

namespace tutti::init {

Initializer constant(double value) {
  return [value](const TensorType& type) { return full(type, value); };
}

Initializer by_fan_in(int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return [bound](const TensorType& type) { return uniform(type, -bound, bound); };
}

}  // namespace tutti::init
