#include "autograd/gradient_check.h"

#include <fmt/core.h>

#include <cmath>

#include "autograd/grad.h"
#include "core/ops.h"
#include "core/program.h"
#include "core/trace.h"

namespace tutti {
namespace {

/// Eighths from -1.375 to 1.375 but never 0: every float type holds them exactly.
Tensor irregular_weights(const TensorType& type, size_t seed) {
  std::vector<double> weights(type.count());
  for (size_t i = 0; i < weights.size(); ++i) {
    const size_t mixed = ((i + seed + 1) * 0x9E3779B97F4A7C15) >> 40;
    weights[i] = (static_cast<double>(mixed % 12) / 4) - 1.375;
  }
  const Untraced now;
  return cast(Tensor::from(type.shape, weights), type.dtype);
}

Tensors floats_among(Tensors tensors) {
  std::erase_if(tensors, [](const Tensor& tensor) { return !is_floating(tensor.dtype()); });
  return tensors;
}

Tensors weights_for(const Tensors& results) {
  Tensors weights;
  for (const Tensor& result : results)
    weights.push_back(irregular_weights(result.type(), weights.size()));
  return weights;
}

}  // namespace

Mismatch compare(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.shape() != expected.shape()) {
    return fmt::format("the shape is {}, not {}", to_string(actual.shape()),
                       to_string(expected.shape()));
  }
  const std::vector<double> got = actual.values();
  const std::vector<double> wanted = expected.values();
  for (size_t i = 0; i < got.size(); ++i) {
    const bool matches = std::isfinite(wanted[i])
                             ? std::abs(got[i] - wanted[i]) <= tolerance * (1 + std::abs(wanted[i]))
                             : got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]));
    if (!matches) {
      return fmt::format("element {} of {} is {}, not {}", i, to_string(actual.type()), got[i],
                         wanted[i]);
    }
  }
  return std::nullopt;
}

Function weighted_gradient(Function function) {
  return [function = std::move(function)](const Tensors& arguments) {
    const Tensors results = floats_among(function(arguments));
    const Tensors sources = floats_among(arguments);
    Tensors gradients = grad(results, weights_for(results), sources);
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!gradients[i].defined()) gradients[i] = zeros(sources[i].type());
    }
    return gradients;
  };
}

Mismatch check_gradient(const Function& function, const Tensors& arguments, double tolerance) {
  Tensors probe;
  for (const Tensor& argument : arguments) probe.push_back(argument.to(cpu_backend()).clone());
  const Tensors claimed = Compiled(weighted_gradient(function), reference_backend())(probe);

  Compiled weighted_sum(
      [&](const Tensors& traced) {
        const Tensors results = floats_among(function(traced));
        const Tensors weights = weights_for(results);
        Tensor total = zeros({DType::float64, {}});
        for (size_t i = 0; i < results.size(); ++i) total = total + sum(results[i] * weights[i]);
        return Tensors{total};
      },
      reference_backend());

  constexpr double kStep = 1e-6;
  const Tensors sources = floats_among(probe);
  for (size_t i = 0; i < sources.size(); ++i) {
    std::vector<double> slopes;
    for (double& element : sources[i].elements<double>()) {
      const double centre = element;
      element = centre + kStep;
      const double above = weighted_sum(probe)[0].item().real();
      element = centre - kStep;
      slopes.push_back((above - weighted_sum(probe)[0].item().real()) / (2 * kStep));
      element = centre;
    }
    if (const Mismatch mismatch =
            compare(claimed[i], Tensor::from(sources[i].shape(), slopes), tolerance)) {
      return fmt::format("gradient {}: {}", i, *mismatch);
    }
  }
  return std::nullopt;
}

}  // namespace tutti
