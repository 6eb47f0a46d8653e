// `loss: model`: the model computes its own. Its other output, if it has one, serves the metrics.

#include <fmt/core.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "models/losses/own_mean.h"
#include "models/losses/pair_loss.h"

namespace tutti {
namespace {

class ModelsOwn final : public Loss {
 public:
  explicit ModelsOwn(Setting settings) : settings_(std::move(settings)) {}

  LossTerms compute(const Prediction& prediction) const override {
    const Tensor loss = cast(prediction.outputs.at(place_of_loss(prediction)), DType::float32);
    const Tensor& weights = prediction.weights;
    if (loss.count() == 1) return terms_of_own_mean(reshape(loss, {}), sum(weights));
    if (loss.size(0) == weights.size(0)) return {weighted(loss, weights)};
    refuse("loss",
           fmt::format(
               "the model's own should be one number, or have an axis of samples first, unlike {}",
               to_string(loss.shape())));
  }

  std::optional<Classification> classification(const Prediction& prediction) const override {
    const auto [loss, seen] = stand_in(prediction, /*classifies=*/true);
    return loss ? loss->classification(seen) : std::nullopt;
  }
  std::optional<Regression> regression(const Prediction& prediction) const override {
    const auto [loss, seen] = stand_in(prediction, /*classifies=*/false);
    return loss ? loss->regression(seen) : std::nullopt;
  }
  std::vector<TargetRange> target_ranges(const Prediction& prediction) const override {
    const auto [loss, seen] = stand_in(prediction, /*classifies=*/true);
    return loss && seen.outputs[0].count() != seen.targets[0].count() ? loss->target_ranges(seen)
                                                                      : std::vector<TargetRange>();
  }
  bool needs_targets() const override { return false; }

 private:
  size_t place_of_loss(const Prediction& prediction) const {
    const std::vector<std::string>& names = prediction.output_names;
    const auto usual = std::ranges::find(names, "loss");
    if (settings_["output"].is_null() && usual != names.end()) return usual - names.begin();
    return pick_named(settings_["output"], names, prediction.outputs.size());
  }

  /// The usual loss between the other output and the target, and those two. Null if there is none.
  std::pair<std::unique_ptr<Loss>, Prediction> stand_in(const Prediction& prediction,
                                                        bool classifies) const {
    if (prediction.targets.size() != 1 || prediction.outputs.size() < 2) return {};
    const size_t place = prediction.outputs.size() == 2 && settings_["prediction"].is_null()
                             ? 1 - place_of_loss(prediction)
                             : pick_named(settings_["prediction"], prediction.output_names,
                                          prediction.outputs.size());
    Prediction seen{{prediction.outputs[place]}, prediction.targets, prediction.weights};
    if (!prediction.output_forms.empty()) seen.output_forms = {prediction.output_forms[place]};
    Tensor& target = seen.targets[0];
    if (classifies && !is_floating(seen.outputs[0].dtype())) return {};  // Classes are no scores.
    if (classifies && prediction.has_one_hot_targets && seen.outputs[0].shape() == target.shape() &&
        (seen.output_forms.empty() || !seen.output_forms[0].are_independent))
      return {losses().create("cross_entropy"), seen};
    if (seen.outputs[0].count() == target.count())
      return {losses().create(classifies ? "binary_cross_entropy" : "mse"), seen};
    if (!classifies || !is_integer(target.dtype())) return {};
    const Setting& shift = settings_["shift"];
    if (target.rank() == 2 && target.size(1) > 1 && shift.is_null())
      refuse("loss",
             "to measure a sequence, say with 'loss.shift' whether each place predicts the next "
             "one's label");
    if (shift.is("true"))
      target = pad(slice(cast(target, DType::int64), 1, 1, INT64_MAX), 1, 0, 1,
                   settings_["ignore_index"].integer());
    return {losses().create(Setting::map({{"name", "cross_entropy"},
                                          {"ignore_index", settings_["ignore_index"]},
                                          {"class_axis", settings_["class_axis"]}})),
            seen};
  }

  Setting settings_;
};

}  // namespace

void add_own_loss(Registry<Loss>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"model",
       "The model takes the targets too, and computes its samples' losses or their mean.",
       {text("output", "Which of several outputs. By default the one called `loss`.")
            .defaults_to(nullptr),
        text("prediction", "The output that `eval.metrics` measure. By default, the other of two.")
            .defaults_to(nullptr)
            .operational(),
        flag("shift",
             "For those metrics, whether each place of a sequence predicts the next one's label.")
            .defaults_to(nullptr)
            .operational(),
        ignore_index_option().operational(), class_axis_option().operational()}},
      [](const Setting& settings) { return std::make_unique<ModelsOwn>(settings); });
}

}  // namespace tutti
