#include "models/layers.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/context.h"
#include "core/error.h"
#include "core/ops.h"
#include "models/initializers.h"

namespace tutti {
namespace {

Tensor optional_value(const Variable& variable) {
  return variable.defined() ? variable.value() : Tensor();
}

struct NamedActivation {
  std::string_view name;
  Tensor (*function)(const Tensor&);
};

constexpr auto kActivations = std::to_array<NamedActivation>({
    {"relu", relu},
    {"relu6", relu6},
    {"leaky_relu", [](const Tensor& x) { return leaky_relu(x); }},
    {"elu", [](const Tensor& x) { return elu(x); }},
    {"gelu", gelu},
    {"gelu_tanh", gelu_tanh},
    {"silu", silu},
    {"sigmoid", sigmoid},
    {"softplus", softplus},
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

}  // namespace

Linear::Linear(int64_t inputs, int64_t outputs, Bias bias)
    : weight_(parameter("weight", {outputs, inputs}, init::by_fan_in(inputs))) {
  if (bias == Bias::yes) bias_ = parameter("bias", {outputs}, init::by_fan_in(inputs));
}

Tensor Linear::forward(const Tensor& x) { return linear(x, weight_, optional_value(bias_)); }

Conv2d::Conv2d(int64_t inputs, int64_t outputs, Shape size, ConvOptions options, Bias bias)
    : options_(std::move(options)) {
  const int64_t groups = options_.groups;
  if (groups < 1 || inputs % groups != 0 || outputs % groups != 0) {
    refuse("Conv2d", fmt::format("{} groups do not divide {} inputs and {} outputs", groups, inputs,
                                 outputs));
  }
  if (size.empty() || size.size() > 2)
    refuse("Conv2d", to_string(size) + " is not a height and a width");
  const Initializer initializer = init::by_fan_in(inputs / groups * size.front() * size.back());
  weight_ = parameter("weight", {outputs, inputs / groups, size.front(), size.back()}, initializer);
  if (bias == Bias::yes) bias_ = parameter("bias", {outputs}, initializer);
}

Tensor Conv2d::forward(const Tensor& x) {
  return conv(x, weight_, optional_value(bias_), options_);
}

BatchNorm::BatchNorm(int64_t channels, double momentum, double epsilon)
    : momentum_(momentum),
      epsilon_(epsilon),
      weight_(parameter("weight", {channels}, init::constant(1))),
      bias_(parameter("bias", {channels}, init::constant(0))),
      running_mean_(buffer("running_mean", weight_.type(), init::constant(0), Sharing::averaged)),
      running_variance_(
          buffer("running_var", weight_.type(), init::constant(1), Sharing::averaged)) {}

Tensor BatchNorm::forward(const Tensor& x) {
  if (!TrainingMode::active()) {
    return batch_norm(x, weight_, bias_, running_mean_, running_variance_, epsilon_);
  }
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin() + resolve_axis("batch_norm", 1, x.shape()));
  const Moments batch = moments(x, axes);
  Tensor y = batch_norm(x, weight_, bias_, batch.mean, batch.variance, epsilon_);

  // One value says nothing about the spread, so it leaves the running statistics alone.
  if (const double count = static_cast<double>(x.count()) / static_cast<double>(x.size(1));
      count > 1) {
    const auto follow = [this](const Variable& average, const Tensor& latest) {
      average.assign((average * (1 - momentum_)) + (stop_gradient(latest) * momentum_));
    };
    follow(running_mean_, batch.mean);
    follow(running_variance_, batch.variance * (count / (count - 1)));
  }
  return y;
}

Dropout::Dropout(double probability)
    : Lambda([probability](const Tensor& x) { return dropout(x, probability); }) {}
Flatten::Flatten() : Lambda([](const Tensor& x) { return flatten(x, 1); }) {}
MaxPool::MaxPool(const PoolOptions& options)
    : Lambda([options](const Tensor& x) { return max_pool(x, options); }) {}
AveragePool::AveragePool(const PoolOptions& options)
    : Lambda([options](const Tensor& x) { return average_pool(x, options); }) {}
GlobalAveragePool::GlobalAveragePool() : Lambda(global_average_pool) {}
Activation::Activation(std::string_view name) : Lambda(activation_named(name)) {}

std::vector<std::string> Activation::names() {
  std::vector<std::string> names;
  for (const NamedActivation& activation : kActivations) names.emplace_back(activation.name);
  return names;
}

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (const std::unique_ptr<Module>& layer : children()) y = (*layer)(y);
  return y;
}

}  // namespace tutti
