#include "train/optimizer.h"

#include "core/context.h"
#include "core/ops.h"

namespace tutti {
namespace {

Tensor with_decay(const Tensor& gradient, const Tensor& weight, double decay) {
  return decay == 0 ? gradient : gradient + (weight * decay);
}

class Sgd final : public Optimizer {
 public:
  explicit Sgd(const Setting& settings)
      : momentum_(settings["momentum"].real()),
        nesterov_(settings["nesterov"].flag()),
        decay_(settings["weight_decay"].real()) {
    if (nesterov_ && momentum_ == 0) settings["nesterov"].reject("it needs a momentum above 0");
  }

  std::vector<std::string> slot_names() const override {
    if (momentum_ == 0) return {};
    return {"momentum"};
  }

  bool is_linear() const override { return true; }

  Tensor direction(const Tensor& weight, const Tensor& gradient, Tensors& slots) const override {
    Tensor pull = with_decay(gradient, weight, decay_);
    if (momentum_ == 0) return pull;
    const Tensor& velocity = slots[0] = (slots[0] * momentum_) + pull;
    return nesterov_ ? pull + (velocity * momentum_) : velocity;
  }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    return weight - (direction(weight, gradient, slots) * progress.learning_rate);
  }

 private:
  double momentum_;
  bool nesterov_;
  double decay_;
};

/// Whether weight decay joins the gradient, as in Adam, or shrinks the weight, as in AdamW.
enum class Decay : bool { coupled, decoupled };

class Adam final : public Optimizer {
 public:
  Adam(const Setting& settings, Decay kind)
      : betas_(settings["betas"].reals()),
        epsilon_(settings["eps"].real()),
        decay_(settings["weight_decay"].real()),
        kind_(kind) {}

  std::vector<std::string> slot_names() const override { return {"mean", "mean_square"}; }

  Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                const Progress& progress) const override {
    const Tensor g = kind_ == Decay::coupled ? with_decay(gradient, weight, decay_) : gradient;
    const Tensor& mean = slots[0] = (slots[0] * betas_[0]) + (g * (1 - betas_[0]));
    const Tensor& mean_square = slots[1] = (slots[1] * betas_[1]) + (square(g) * (1 - betas_[1]));

    // In float32, 1 - 0.999^n would keep only four digits.
    const auto unbias = [&](double beta) {
      return cast(1 / (1 - pow(beta, progress.update_number)), DType::float32);
    };
    const Tensor step_size = progress.learning_rate * unbias(betas_[0]);
    const Tensor change = mean * step_size / (sqrt(mean_square * unbias(betas_[1])) + epsilon_);
    if (kind_ == Decay::coupled) return weight - change;
    return (weight * (1 - (progress.learning_rate * decay_))) - change;
  }

 private:
  std::vector<double> betas_;
  double epsilon_;
  double decay_;
  Decay kind_;
};

Option learning_rate() {
  return option::real("lr", "Learning rate.").defaults_to(1e-3).at_least(0);
}

Option weight_decay(double fallback) {
  return option::real("weight_decay", "Pull of the weights towards zero.")
      .defaults_to(fallback)
      .at_least(0);
}

Options adam_options(double decay) {
  return {learning_rate(),
          option::list("betas", "Decay of the gradient's mean, and of its mean square.",
                       option::real().at_least(0).below(1))
              .at_least(2)
              .at_most(2)
              .defaults_to(Setting::list({0.9, 0.999})),
          option::real("eps", "Added to the denominator.").defaults_to(1e-8).above(0),
          weight_decay(decay)};
}

}  // namespace

Tensor Optimizer::direction(const Tensor& /*weight*/, const Tensor& /*gradient*/,
                            Tensors& /*slots*/) const {
  refuse("optimizer", "it is not linear, so it has no direction apart from its update");
}

Registry<Optimizer>& optimizers() {
  static auto registry = [] {
    Registry<Optimizer> known("optimizer");
    known.add({"sgd",
               "Stochastic gradient descent.",
               {learning_rate(),
                option::real("momentum", "Share of the last step's direction that is kept.")
                    .defaults_to(0)
                    .at_least(0)
                    .below(1),
                option::flag("nesterov", "Nesterov's form of momentum.").defaults_to(false),
                weight_decay(0)}},
              [](const Setting& settings) { return std::make_unique<Sgd>(settings); });
    known.add(
        {"adam", "Adam, with weight decay added to the gradient.", adam_options(0)},
        [](const Setting& settings) { return std::make_unique<Adam>(settings, Decay::coupled); });
    known.add(
        {"adamw", "Adam with decoupled weight decay.", adam_options(0.01)},
        [](const Setting& settings) { return std::make_unique<Adam>(settings, Decay::decoupled); });
    return known;
  }();
  return registry;
}

}  // namespace tutti
