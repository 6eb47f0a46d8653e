#include <functional>

#include "core/ops/ops.h"
#include "models/losses/pair_loss.h"

namespace tutti {
namespace {

/// The mean, over all elements, of a function of the error.
class ErrorLoss final : public PairLoss {
 public:
  using Penalty = std::function<Tensor(const Tensor& error)>;

  ErrorLoss(const Setting& settings, Penalty penalty)
      : PairLoss(settings), penalty_(std::move(penalty)) {}

  std::optional<Regression> regression(const Prediction& prediction) const override {
    const Pair pair = pick(prediction);
    Regression numbers = as_numbers(pair);
    // A linear layer before a transpose gives the steps of a forecast, and not its quantities.
    if (pair.form.features == OutputForm::Features::moved && numbers.output_axis == 1)
      numbers.output_axis = 2;
    return numbers;
  }

 private:
  WeightedSum compare(const Pair& pair) const override {
    const Regression numbers = as_numbers(pair);
    return weighted(penalty_(numbers.outputs - numbers.targets), numbers.weights);
  }

  Penalty penalty_;
};

Tensor absolute(const Tensor& error) { return abs(error); }

std::unique_ptr<Loss> huber(const Setting& settings) {
  return std::make_unique<ErrorLoss>(
      settings, [delta = settings["delta"].real()](const Tensor& error) {
        const Tensor size = abs(error);
        return where(size < delta, square(error) * 0.5, (size - (delta / 2)) * delta);
      });
}

}  // namespace

void add_regression_losses(Registry<Loss>& registry) {
  registry.add(
      {"mse", "Mean squared error over all elements.", PairLoss::options()},
      [](const Setting& settings) { return std::make_unique<ErrorLoss>(settings, square); });
  registry.add(
      {"l1", "Mean absolute error over all elements.", PairLoss::options()},
      [](const Setting& settings) { return std::make_unique<ErrorLoss>(settings, absolute); });
  registry.add(
      {"huber", "Half the squared error up to `delta`, and a straight line beyond.",
       PairLoss::options(
           {option::real("delta", "The error at which it changes from quadratic to linear.")
                .defaults_to(1)
                .above(0)})},
      huber);
}

}  // namespace tutti
