#include "core/ops/creation.h"

#include <numbers>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/arrangement.h"
#include "core/ops/elementwise.h"
#include "core/ops/random_words.h"

namespace tutti {
namespace {

Tensor draw_uniform(const TensorType& type, std::string_view op) {
  if (!is_floating(type.dtype)) refuse(op, "it makes floats");
  return unit_uniform(RandomKey::current().draw(type.count()));
}

}  // namespace

Tensor full(const TensorType& type, Scalar value) {
  return broadcast_to(Tensor::scalar(value, type.dtype), type.shape);
}

Tensor zeros(const TensorType& type) { return full(type, 0); }
Tensor ones(const TensorType& type) { return full(type, 1); }
Tensor iota(int64_t count) { return perform(op::Iota{count}, {})[0]; }

Tensor uniform(const TensorType& type, double low, double high) {
  const Tensor values = (draw_uniform(type, "uniform") * (high - low)) + low;
  return reshape(cast(values, type.dtype), type.shape);
}

Tensor normal(const TensorType& type, double mean, double deviation) {
  // Box and Muller's transform.
  const Tensor radius = sqrt(-2 * log(1 - draw_uniform(type, "normal")));
  const Tensor angle = draw_uniform(type, "normal") * (2 * std::numbers::pi);
  return reshape(cast((radius * cos(angle) * deviation) + mean, type.dtype), type.shape);
}

}  // namespace tutti
