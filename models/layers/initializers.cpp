#include "models/layers/initializers.h"

#include <cmath>

#include "core/ops/creation.h"

namespace tutti::init {

Initializer constant(double value) {
  return [value](const TensorType& type) { return full(type, value); };
}

Initializer within(double bound) {
  return [bound](const TensorType& type) { return uniform(type, -bound, bound); };
}

Initializer normal(double deviation) {
  return [deviation](const TensorType& type) { return tutti::normal(type, 0, deviation); };
}

Initializer by_fan_in(int64_t fan_in) {
  return within(fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0);
}

Initializer he(int64_t fan) { return normal(std::sqrt(2 / static_cast<double>(fan))); }

}  // namespace tutti::init
