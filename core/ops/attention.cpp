#include "core/ops/attention.h"

#include <fmt/core.h>

#include <cmath>

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {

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
  // A 16-bit float cannot tell neighbouring positions apart beyond a few hundred.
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
