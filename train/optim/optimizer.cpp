#include "train/optim/optimizer.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/options/construct.h"
#include "core/options/name_pattern.h"

namespace tutti {
namespace {

/// An optimiser that reads its settings as it traces.
class Configured : public Optimizer {
 public:
  explicit Configured(Setting settings) : settings_(std::move(settings)) {}

 protected:
  const Setting& settings() const { return settings_; }
  double number(std::string_view key) const { return settings_[key].real(); }

  Tensor with_decay(const Tensor& gradient, const Tensor& weight) const {
    return number("weight_decay") == 0 ? gradient : gradient + (weight * number("weight_decay"));
  }
  Tensor shrunk(const Tensor& weight, const Progress& progress) const {
    return weight * (1 - (progress.learning_rate * number("weight_decay")));
  }

 private:
  Setting settings_;
};

class Sgd : public Configured {
 public:
  explicit Sgd(const Setting& settings) : Configured(settings) {
    if (settings["nesterov"].flag() && number("momentum") == 0)
      settings["nesterov"].reject("it needs a momentum above 0");
  }

  std::vector<std::string> slot_names() const override {
    if (number("momentum") == 0) return {};
    return {"momentum"};
  }

  bool is_linear() const override { return true; }

  Tensor direction(const Tensor& weight, const Tensor& gradient, Tensors& slots) const override {
    const double momentum = number("momentum");
    Tensor latest = pull(weight, gradient);
    if (momentum == 0) return latest;
    const Tensor& velocity = slots[0] = (slots[0] * momentum) + latest;
    return settings()["nesterov"].flag() ? latest + (velocity * momentum) : velocity;
  }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    return weight - (direction(weight, gradient, slots) * progress.learning_rate);
  }

 private:
  virtual Tensor pull(const Tensor& weight, const Tensor& gradient) const {
    return with_decay(gradient, weight);
  }
};

/// Replaces the two slots by the moments of the gradient, and returns their quotient times a rate:
/// the step of Adam and its kin.
Tensor adam_step(const Setting& settings, const Tensor& gradient, Tensors& slots,
                 const Tensor& update_number, const Tensor& rate) {
  const std::vector<double> betas = settings["betas"].reals();
  const Tensor& mean = slots[0] = (slots[0] * betas[0]) + (gradient * (1 - betas[0]));
  const Tensor& mean_square = slots[1] =
      (slots[1] * betas[1]) + (square(gradient) * (1 - betas[1]));
  // In float32, 1 - 0.999^n would keep only four digits.
  const auto unbias = [&](double beta) {
    return cast(1 / (1 - pow(beta, update_number)), DType::float32);
  };
  return mean * (rate * unbias(betas[0])) /
         (sqrt(mean_square * unbias(betas[1])) + settings["eps"].real());
}

/// Whether weight decay joins the gradient, as in Adam, or shrinks the weight, as in AdamW.
enum class Decay : bool { coupled, decoupled };

template <Decay Kind>
class Adam final : public Configured {
 public:
  using Configured::Configured;

  std::vector<std::string> slot_names() const override { return {"mean", "mean_square"}; }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    const Tensor change =
        adam_step(settings(), Kind == Decay::coupled ? with_decay(gradient, weight) : gradient,
                  slots, progress.update_number, progress.learning_rate);
    return (Kind == Decay::coupled ? weight : shrunk(weight, progress)) - change;
  }
};

class RmsProp final : public Configured {
 public:
  using Configured::Configured;

  std::vector<std::string> slot_names() const override {
    std::vector<std::string> names{"mean_square"};
    if (is_centred()) names.emplace_back("mean");
    if (number("momentum") > 0) names.emplace_back("momentum");
    return names;
  }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    const double alpha = number("alpha");
    const Tensor pull = with_decay(gradient, weight);
    Tensor spread = slots[0] = (slots[0] * alpha) + (square(pull) * (1 - alpha));
    if (is_centred()) {
      slots[1] = (slots[1] * alpha) + (pull * (1 - alpha));
      spread = relu(spread - square(slots[1]));
    }
    Tensor change = pull / (sqrt(spread) + number("eps"));
    if (number("momentum") > 0)
      change = slots.back() = (slots.back() * number("momentum")) + change;
    return weight - (change * progress.learning_rate);
  }

 private:
  bool is_centred() const { return settings()["centered"].flag(); }
};

class AdaGrad final : public Configured {
 public:
  using Configured::Configured;

  std::vector<std::string> slot_names() const override { return {"sum_of_squares"}; }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    const Tensor pull = with_decay(gradient, weight);
    slots[0] = slots[0] + square(pull);
    const Tensor slowing = 1 + ((progress.update_number - 1) * number("lr_decay"));
    const Tensor rate = progress.learning_rate / cast(slowing, DType::float32);
    return weight -
           (pull * rate / (sqrt(slots[0] + number("initial_accumulator_value")) + number("eps")));
  }
};

Tensor norm(const Tensor& x) { return sqrt(sum(square(x))); }

/// The trust ratio: the factor that gives a step the length of its weight, or 1 where either has
/// none.
Tensor trust_ratio(const Tensor& weight_norm, const Tensor& step_norm, double coefficient = 1) {
  return where(logical_and(weight_norm > 0, step_norm > 0), weight_norm * coefficient / step_norm,
               1);
}

// LARS and LAMB scale the steps of weights that decay, and leave the others plain, as timm's do. So
// `decay: matrices` exempts biases and norms from both.

class Lars final : public Sgd {
 public:
  using Sgd::Sgd;

  bool is_elementwise() const override { return number("weight_decay") == 0; }
  bool is_linear() const override { return is_elementwise(); }

 private:
  Tensor pull(const Tensor& weight, const Tensor& gradient) const override {
    if (is_elementwise()) return gradient;
    const Tensor size = norm(weight);
    const Tensor slope = norm(gradient);
    const Tensor bound =
        where(slope > 0, slope + (size * number("weight_decay")) + number("eps"), 0);
    return with_decay(gradient, weight) * trust_ratio(size, bound, number("trust_coefficient"));
  }
};

class Lamb final : public Configured {
 public:
  using Configured::Configured;

  std::vector<std::string> slot_names() const override { return {"mean", "mean_square"}; }
  bool is_elementwise() const override { return number("weight_decay") == 0; }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    const Tensor& rate = progress.learning_rate;
    const Tensor step = with_decay(
        adam_step(settings(), gradient, slots, progress.update_number, ones(rate.type())), weight);
    return weight -
           (step * (is_elementwise() ? rate : rate * trust_ratio(norm(weight), norm(step))));
  }
};

class Muon final : public Configured {
 public:
  using Configured::Configured;

  std::vector<std::string> slot_names() const override { return {"momentum"}; }
  bool is_elementwise() const override { return false; }

  std::optional<Setting> stand_in(const Shape& weight) const override {
    if (weight.size() >= 2) return std::nullopt;
    return Setting::map({{"name", "adamw"}, {"lr", settings()["adamw_lr"]}, {"weight_decay", 0}});
  }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    const auto blend = [momentum = number("momentum")](const Tensor& old, const Tensor& latest) {
      return (old * momentum) + (latest * (1 - momentum));
    };
    slots[0] = blend(slots[0], gradient);
    const Tensor pull =
        flatten(settings()["nesterov"].flag() ? blend(slots[0], gradient) : slots[0], 1);
    const auto rows = static_cast<double>(pull.size(0));
    const auto columns = static_cast<double>(pull.size(1));
    const double gain = settings()["adjust_lr_fn"].is("original")
                            ? std::sqrt(std::max(1.0, rows / columns))
                            : 0.2 * std::sqrt(std::max(rows, columns));
    const Tensor step =
        rows > columns ? transpose(orthogonalized(transpose(pull))) : orthogonalized(pull);
    return shrunk(weight, progress) -
           (reshape(step, weight.shape()) * (progress.learning_rate * gain));
  }

 private:
  /// The Newton-Schulz iteration, which takes every singular value of a wide matrix near to 1.
  Tensor orthogonalized(const Tensor& matrix) const {
    constexpr std::array kQuintic = {3.4445, -4.7750, 2.0315};
    Tensor x = matrix / maximum(norm(matrix), number("eps"));
    for (int64_t i = 0; i < settings()["ns_steps"].integer(); ++i) {
      const Tensor gram = matmul(x, transpose(x));
      x = (x * kQuintic[0]) + matmul((gram * kQuintic[1]) + (matmul(gram, gram) * kQuintic[2]), x);
    }
    return x;
  }
};

using namespace option;  // Every line from here on is a declaration.

Option learning_rate(double fallback = 1e-3) {
  return real("lr", "Learning rate.").defaults_to(fallback).at_least(0);
}

Option weight_decay(double fallback) {
  return real("weight_decay", "Pull of the weights towards zero.")
      .defaults_to(fallback)
      .at_least(0);
}

Option momentum(double fallback) {
  return real("momentum", "Fraction of the last step's direction that is kept.")
      .defaults_to(fallback)
      .at_least(0)
      .below(1);
}

Option nesterov(bool fallback) {
  return flag("nesterov", "Nesterov's form of momentum.").defaults_to(fallback);
}

Option epsilon(double fallback) {
  return real("eps", "Added to the denominator, for numerical stability.")
      .defaults_to(fallback)
      .above(0);
}

Options adam_options(double decay, double eps = 1e-8) {
  return {learning_rate(),
          list("betas", "Decay of the gradient's mean, and of its mean square.",
               real().at_least(0).below(1))
              .at_least(2)
              .at_most(2)
              .defaults_to(Setting::list({0.9, 0.999})),
          epsilon(eps), weight_decay(decay)};
}

Options group_options(const Catalog& catalog) {
  const Option group = section(
      {}, {},
      {name_patterns("match", "The parameters of the group. The first group that matches wins."),
       learning_rate().defaults_to(nullptr), weight_decay(0).defaults_to(nullptr),
       component("optimizer", "Another rule, with keys of its own.", catalog)
           .defaults_to(nullptr)});
  return {
      choice("decay", "Which parameters decay: all, or those of two axes or more.",
             {"all", "matrices"})
          .defaults_to("all"),
      real("layer_decay",
           "Layer-wise decay of the learning rate: each block's is this times that of the next.")
          .defaults_to(nullptr)
          .above(0)
          .at_most(1),
      list("groups", "Parameters with settings of their own.", group).defaults_to(Setting::list())};
}

void add_optimizers(Registry<Optimizer>& known) {
  known.add({"sgd",
             "Stochastic gradient descent.",
             {learning_rate(), momentum(0), nesterov(false), weight_decay(0)}},
            construct<Sgd>);
  known.add({"adam", "Adam, with weight decay added to the gradient.", adam_options(0)},
            construct<Adam<Decay::coupled>>);
  known.add({"adamw", "Adam with decoupled weight decay.", adam_options(0.01)},
            construct<Adam<Decay::decoupled>>);
  known.add(
      {"rmsprop",
       "Divides the gradient by its running root mean square.",
       {learning_rate(0.01),
        real("alpha", "Decay of the mean square.").defaults_to(0.99).at_least(0).below(1),
        epsilon(1e-8), momentum(0),
        flag("centered", "Divides by the deviation instead.").defaults_to(false), weight_decay(0)}},
      construct<RmsProp>);
  known.add(
      {"adagrad",
       "Divides the gradient by the root of the sum of all its squares.",
       {learning_rate(0.01),
        real("lr_decay", "Update n, from 0, divides the rate by 1 + n times this.")
            .defaults_to(0)
            .at_least(0),
        real("initial_accumulator_value", "What the sum starts from.").defaults_to(0).at_least(0),
        epsilon(1e-10), weight_decay(0)}},
      construct<AdaGrad>);
  known.add({"lars",
             "SGD in which each weight that decays takes a step in proportion to its norm.",
             {learning_rate(1), momentum(0.9), nesterov(false),
              real("trust_coefficient", "That proportion.").defaults_to(1e-3).above(0),
              epsilon(1e-8), weight_decay(1e-4)}},
            construct<Lars>);
  known.add(
      {"lamb", "AdamW in which each weight that decays takes a step in proportion to its norm.",
       adam_options(0.01, 1e-6)},
      construct<Lamb>);
  known.add(
      {"muon",
       "Orthogonalised momentum for matrices and filters, and AdamW for vectors.",
       {learning_rate(), momentum(0.95), nesterov(true),
        integer("ns_steps", "Newton-Schulz iterations.").defaults_to(5).at_least(1).below(100),
        choice("adjust_lr_fn", "How the rate follows a matrix's shape.",
               {"original", "match_rms_adamw"})
            .defaults_to("original"),
        epsilon(1e-7), weight_decay(0.1),
        real("adamw_lr", "The rate of the vectors, which do not decay.")
            .defaults_to(1e-3)
            .at_least(0)}},
      construct<Muon>);
}

}  // namespace

Tensor Optimizer::direction(const Tensor& /*weight*/, const Tensor& /*gradient*/,
                            Tensors& /*slots*/) const {
  refuse("optimizer", "it is not linear, so it has no direction apart from its update");
}

Registry<Optimizer>& optimizers() {
  // A group refers to this registry, so it is filled in place.
  static Registry<Optimizer> registry("optimizer", "name", group_options(registry));
  [[maybe_unused]] static const bool is_filled = (add_optimizers(registry), true);
  return registry;
}

}  // namespace tutti
