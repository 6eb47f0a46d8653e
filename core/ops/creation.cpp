#include "core/ops/creation.h"

#include <numbers>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"

namespace tutti {
namespace {

/// Multiples of 2^-24 in [0, 1), as float32.
Tensor unit_uniform(const TensorType& type, std::string_view op) {
  if (!is_floating(type.dtype)) refuse(op, "it makes floats");
  const Tensor words = RandomKey::current().draw(type.count());
  // A word rounds to its nearest float, which for the very largest is 2^32.
  const Tensor top_bits = minimum(floor(cast(words, DType::float32) * 0x1p-8), 0x1p24 - 1);
  return top_bits * 0x1p-24;
}

}  // namespace

Tensor full(const TensorType& type, Scalar value) {
  return broadcast_to(Tensor::scalar(value, type.dtype), type.shape);
}

Tensor zeros(const TensorType& type) { return full(type, 0); }
Tensor ones(const TensorType& type) { return full(type, 1); }
Tensor iota(int64_t count) { return perform(op::Iota{count}, {})[0]; }

Tensor uniform(const TensorType& type, double low, double high) {
  const Tensor values = (unit_uniform(type, "uniform") * (high - low)) + low;
  return reshape(cast(values, type.dtype), type.shape);
}

Tensor normal(const TensorType& type, double mean, double deviation) {
  // Box and Muller's transform.
  const Tensor radius = sqrt(-2 * log(1 - unit_uniform(type, "normal")));
  const Tensor angle = unit_uniform(type, "normal") * (2 * std::numbers::pi);
  return reshape(cast((radius * cos(angle) * deviation) + mean, type.dtype), type.shape);
}

}  // namespace tutti
