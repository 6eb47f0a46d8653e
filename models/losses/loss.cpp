#include "models/losses/loss.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "core/graph/context.h"
#include "core/ops/ops.h"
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
  bool gathers_batch() const override { return std::ranges::any_of(parts_, &Loss::gathers_batch); }
  bool needs_targets() const override { return std::ranges::any_of(parts_, &Loss::needs_targets); }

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

void add_losses(Registry<Loss>& registry) {
  add_classification_losses(registry);
  add_regression_losses(registry);
  registry.add({"sum",
                "Several losses, each a mean over its own targets and times its own `factor`.",
                {option::list("terms", "The losses.", option::component({}, {}, registry))
                     .at_least(1)
                     .at_most(64)}},
               [](const Setting& settings) { return std::make_unique<Sum>(settings); });
  add_contrastive_loss(registry);
  add_own_loss(registry);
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
