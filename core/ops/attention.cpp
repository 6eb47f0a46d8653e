#include "core/ops/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "core/composites/definitions.h"
#include "core/context.h"
#include "core/ops.h"
#include "core/trace.h"

namespace tutti {

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options) {
  const op::Attention op{
      options.scale.value_or(1 / std::sqrt(static_cast<double>(queries.size(-1)))),
      options.is_causal};
  Tensors operands{queries, keys, values};
  Shape scores = result_types(op, types_of(operands))[0].shape;
  scores.back() = keys.size(2);
  if (const Tensor& mask = options.mask; mask.defined()) {
    const Tensor bias = mask.dtype() == DType::boolean
                            ? where(mask, zeros({queries.dtype(), {}}), -HUGE_VAL)
                            : mask;
    operands.push_back(broadcast_to(bias, scores));
  }
  const bool drops = TrainingMode::active() && options.dropout != 0;
  return drops ? composites::define(op, operands, options.dropout)[0] : perform(op, operands)[0];
}

Tensor rotate_by_position(const Tensor& x, double base) {
  if (x.rank() < 2 || x.size(-1) % 2 != 0) {
    refuse("rotate_by_position",
           fmt::format("it takes [..., L, D] with an even D, not {}", to_string(x.shape())));
  }
  const int64_t half = x.size(-1) / 2;
  std::vector<double> frequencies;
  for (int64_t i = 0; i < half; ++i) {
    frequencies.push_back(std::pow(base, -static_cast<double>(i) / static_cast<double>(half)));
  }
  // A 16-bit float cannot tell positions of some hundreds apart.
  const DType wide = is_half(x.dtype()) ? DType::float32 : x.dtype();
  const Tensor angles =
      unsqueeze(cast(iota(x.size(-2)), wide), 1) * cast(Tensor::from({half}, frequencies), wide);
  const Tensor cosines = cast(cos(angles), x.dtype());
  const Tensor sines = cast(sin(angles), x.dtype());
  const Tensor first = slice(x, -1, 0, half);
  const Tensor second = slice(x, -1, half, 2 * half);
  return concat({(first * cosines) - (second * sines), (second * cosines) + (first * sines)}, -1);
}

}  // namespace tutti
