#include "models/layers/stateless.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

struct NamedActivation {
  std::string_view name;
  Tensor (*function)(const Tensor&);
};

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"relu", relu},
    {"relu6", relu6},
    {"leaky_relu", [](const Tensor& x) { return leaky_relu(x); }},
    {"elu", [](const Tensor& x) { return elu(x); }},
    {"selu", selu},
    {"gelu", gelu},
    {"gelu_tanh", gelu_tanh},
    {"silu", silu},
    {"mish", mish},
    {"hard_sigmoid", hard_sigmoid},
    {"hard_swish", hard_swish},
    {"sigmoid", sigmoid},
    {"softplus", softplus},
    {"softsign", softsign},
    {"tanh", tanh},
});

auto activation_named(std::string_view name) {
  const auto* found = std::ranges::find(kActivations, name, &NamedActivation::name);
  if (found == kActivations.end()) {
    throw Error(fmt::format("there is no activation '{}'; choose from {}", name,
                            fmt::join(Activation::names(), ", ")));
  }
  return found->function;
}

Tensor padded(Tensor x, const Shape& before, const Shape& after,
              std::variant<double, Border> filling) {
  const auto fits = [&](const Shape& counts) {
    return counts.size() == 1 || std::ssize(counts) == x.rank() - 2;
  };
  if (x.rank() < 3 || !fits(before) || !fits(after)) {
    refuse("pad", fmt::format("{} and {} are not counts for the spatial axes of {}",
                              to_string(before), to_string(after), to_string(x.shape())));
  }
  for (int axis = 2; axis < x.rank(); ++axis) {
    const auto along = [axis](const Shape& counts) { return counts[(axis - 2) % counts.size()]; };
    x = std::visit([&](auto fill) { return pad(x, axis, along(before), along(after), fill); },
                   filling);
  }
  return x;
}

}  // namespace

Dropout::Dropout(double probability)
    : Lambda([probability](const Tensor& x) { return dropout(x, probability); }) {}
Flatten::Flatten() : Lambda([](const Tensor& x) { return flatten(x, 1); }) {}
MaxPool::MaxPool(const PoolOptions& options)
    : Lambda([options](const Tensor& x) { return max_pool(x, options); }) {}
AveragePool::AveragePool(const PoolOptions& options)
    : Lambda([options](const Tensor& x) { return average_pool(x, options); }) {}
GlobalAveragePool::GlobalAveragePool() : Lambda(global_average_pool) {}
Padding::Padding(const Shape& before, const Shape& after, std::variant<double, Border> filling)
    : Lambda([=](const Tensor& x) { return padded(x, before, after, filling); }) {}
Upsample::Upsample(const Shape& factors, Interpolation interpolation)
    : Lambda([=](const Tensor& x) { return upsample(x, factors, interpolation); }) {}
Activation::Activation(std::string_view name) : Lambda(activation_named(name)) {}

std::vector<std::string> Activation::names() {
  std::vector<std::string> names;
  for (const NamedActivation& activation : kActivations) names.emplace_back(activation.name);
  return names;
}

}  // namespace tutti
