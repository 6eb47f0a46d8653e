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

/// Each channel's moments, and how many values they are of.
std::pair<Moments, Tensor> batch_statistics(const Tensor& x, const Axes& axes) {
  const int64_t own_count = x.count() / x.size(1);
  // A rank without samples must still take part in backward's exchange, so its zeros depend on x.
  const Moments own = own_count > 0 ? moments(x, axes) : Moments{sum(x, axes), sum(x, axes)};
  const GlobalBatch* ranks = GlobalBatch::current();
  if (ranks == nullptr) return {own, Tensor::scalar(own_count, x.dtype())};

  // Mean squares can be added in one exchange, and in float64 they do not cancel.
  const Tensor mean = cast(own.mean, DType::float64);
  const Tensor terms =
      stack({ones(mean.type()), mean, cast(own.variance, DType::float64) + square(mean)});
  const Tensor sums = ranks->sum_over_ranks(terms * own_count);
  const Tensor count = stop_gradient(select(sums, 0, 0));
  const auto average = [&](int row) { return select(sums, 0, row) / maximum(count, 1); };
  return {{cast(average(1), x.dtype()), cast(relu(average(2) - square(average(1))), x.dtype())},
          cast(count, x.dtype())};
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
  const auto [batch, count] = batch_statistics(x, axes);

  // One value says nothing about the spread, so it leaves the running statistics alone.
  const Tensor has_spread = count > 1;
  const auto follow = [&](const Variable& average, const Tensor& latest) {
    average.assign(where(
        has_spread, (average * (1 - momentum_)) + (stop_gradient(latest) * momentum_), average));
  };
  follow(running_mean_, batch.mean);
  follow(running_variance_, batch.variance * (count / (count - 1)));
  return batch_norm(x, weight_, bias_, batch.mean, batch.variance, epsilon_);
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
