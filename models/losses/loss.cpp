#include "models/losses/loss.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "models/losses/own_mean.h"
#include "models/losses/pair_loss.h"

namespace tutti {
namespace {

class Sum final : public Loss {
 public:
  explicit Sum(const Setting& settings) {
    for (const Setting& term : settings["terms"].items()) parts_.push_back(losses().create(term));
  }

  LossTerms compute(const Prediction& prediction) const override {
    LossTerms terms;
    for (const std::unique_ptr<Loss>& part : parts_)
      std::ranges::copy(part->compute(prediction), std::back_inserter(terms));
    return terms;
  }
  std::optional<Classification> classification(const Prediction& prediction) const override {
    return first(&Loss::classification, prediction);
  }
  std::optional<Regression> regression(const Prediction& prediction) const override {
    return first(&Loss::regression, prediction);
  }
  std::vector<TargetRange> target_ranges(const Prediction& prediction) const override {
    std::vector<TargetRange> ranges;
    for (const std::unique_ptr<Loss>& part : parts_)
      std::ranges::copy(part->target_ranges(prediction), std::back_inserter(ranges));
    return ranges;
  }

 private:
  template <typename View>
  std::optional<View> first(std::optional<View> (Loss::*view)(const Prediction&) const,
                            const Prediction& prediction) const {
    for (const std::unique_ptr<Loss>& part : parts_) {
      if (std::optional<View> found = (*part.*view)(prediction)) return found;
    }
    return std::nullopt;
  }

  std::vector<std::unique_ptr<Loss>> parts_;
};

class ModelsOwn final : public Loss {
 public:
  explicit ModelsOwn(const Setting& settings) : output_(settings["output"]) {}

  LossTerms compute(const Prediction& prediction) const override {
    const Tensor loss = cast(prediction.outputs.at(pick_named(output_, prediction.output_names,
                                                              prediction.outputs.size())),
                             DType::float32);
    const Tensor& weights = prediction.weights;
    if (loss.count() == 1) return terms_of_own_mean(reshape(loss, {}), sum(weights));
    if (loss.size(0) == weights.size(0)) return {weighted(loss, weights)};
    refuse("loss", fmt::format("the model's own should be one number, or have an axis of samples "
                               "first, unlike {}",
                               to_string(loss.shape())));
  }

 private:
  Setting output_;
};

void add_losses(Registry<Loss>& registry) {
  add_classification_losses(registry);
  add_regression_losses(registry);
  registry.add({"sum",
                "Several losses, each a mean over its own targets and times its own `factor`.",
                {option::list("terms", "The losses.", option::component({}, {}, registry))
                     .at_least(1)
                     .at_most(64)}},
               [](const Setting& settings) { return std::make_unique<Sum>(settings); });
  registry.add({"model",
                "The model takes the targets too, and computes its samples' losses or their mean.",
                {option::text("output", "Which of several outputs.").defaults_to(nullptr)}},
               [](const Setting& settings) { return std::make_unique<ModelsOwn>(settings); });
}

}  // namespace

WeightedSum weighted(const Tensor& terms, const Tensor& weights) {
  if (terms.shape() != weights.shape()) {
    if (terms.rank() > 1 && weights.shape() == Shape{terms.size(0)})
      return weighted(terms, spread(weights, terms.shape()));
    refuse("weighted",
           fmt::format("the terms {} need a weight each, or one for each sample, not {}",
                       to_string(terms.shape()), to_string(weights.shape())));
  }
  return {sum(where(weights > 0, terms * weights, 0)), sum(weights)};
}

Registry<Loss>& losses() {
  // The loss `sum` refers to this registry, so it is filled in place.
  static Registry<Loss> registry("loss");
  [[maybe_unused]] static const bool is_filled = (add_losses(registry), true);
  return registry;
}

}  // namespace tutti
