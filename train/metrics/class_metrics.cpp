// Precision, recall, F1, AUROC and average precision, with scikit-learn's averages.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "core/ops/ops.h"
#include "io/data/dataset/words.h"
#include "train/metrics/metrics.h"
#include "train/tasks/label_meaning.h"

namespace tutti {
namespace {

/// Labels such as 1 and 2, or 0 and 4, are the numbers of outputs, so the other classes are empty.
/// Gives the two, if the training and the evaluation set together have no others.
std::optional<std::array<size_t, 2>> two_labels_in_use(const ClassTally& classes) {
  const ClassTally::Form& form = classes.form();
  std::vector<size_t> labels = form.training_labels;
  for (size_t i = 0; i < form.names.size(); ++i) {
    if (parse_number(form.names[i]) != static_cast<double>(i)) return std::nullopt;
    if (classes.outcomes()[i].actual > 0 && std::ranges::count(labels, i) == 0) labels.push_back(i);
  }
  std::ranges::sort(labels);
  if (form.is_multi_label || labels.size() != 2) return std::nullopt;
  if (form.training_labels.empty() && (labels[0] == 0 || labels[1] + 1 != form.names.size()))
    return std::nullopt;
  return std::array{labels[0], labels[1]};
}

class ClassMetric final : public Metric {
 public:
  explicit ClassMetric(Setting settings) : settings_(std::move(settings)) {}

  std::string key() const override {
    const Setting& average = settings_["average"];
    if (average.is("auto")) return name();
    return fmt::format("{}_{}", name(), average.is("per_class") ? "macro" : average.text());
  }
  Goal goal() const override { return Goal::high; }
  Evidence evidence() const override {
    return name() == "auroc" || name() == "average_precision" ? Evidence::scores
                                                              : Evidence::outcomes;
  }
  Tensor tally(const Assessment& batch) const override {
    classification_for(settings_, batch);
    return zeros({DType::float32, {0}});
  }

  MetricValues values(std::span<const double> /*sums*/, const ClassTally* classes) const override {
    const ClassTally::Form& form = classes->form();
    const Setting& average = settings_["average"];
    const bool counts = evidence() == Evidence::outcomes;
    if (average.is("entities") && !classes->has_entities())
      average.reject("entities need a label for each word, with names such as O, B-PER and I-PER");
    if (!settings_["positive"].is_null() && !average.is("auto"))
      settings_["positive"].reject("an average over classes has none; remove one of the two keys");
    if (!settings_["positive"].is_null() ||
        (average.is("auto") && form.names.size() - form.spare_outputs == 2 &&
         !form.is_multi_label && !classes->has_entities()))
      return {{key(), of_class(*classes, positive_class(form.names))}};
    if (const auto two = two_labels_in_use(*classes); two && average.is("auto"))
      return {{key(), of_class(*classes, (*two)[0] == 1 && name() != "auroc" ? 1 : (*two)[1])}};
    if (counts && classes->has_entities() && (average.is("auto") || average.is("entities")))
      return {{key(), of(classes->entities())}};
    if (average.is("micro")) {
      Outcomes all;
      for (const Outcomes& own : classes->outcomes()) all += own;
      return {{key(), of(all)}};
    }
    MetricValues values{{key(), mean_of_classes(*classes)}};
    for (size_t i = 0; average.is("per_class") && i < form.names.size(); ++i)
      values.emplace_back(name() + '/' + form.names[i], of_class(*classes, i));
    return values;
  }

 private:
  const std::string& name() const { return settings_["name"].text(); }

  size_t positive_class(const std::vector<std::string>& names) const {
    const Setting& given = settings_["positive"];
    if (given.is_null()) {
      if (name() == "auroc") return 1;  // It is the same for both.
      if (const std::optional<size_t> evident = evident_positive(names)) return *evident;
      settings_.reject(
          fmt::format("say which of '{}' and '{}' is the positive class, as in {{name: {}, "
                      "positive: CLASS}}, or set 'average: macro'",
                      names[0], names[1], name()));
    }
    auto found = std::ranges::find(names, given.text());
    if (found == names.end()) found = std::ranges::find(names, canonical(given.text()), canonical);
    if (found == names.end())
      given.reject(
          fmt::format("there is no such class; they begin '{}', '{}'", names[0], names[1]));
    return found - names.begin();
  }

  double of(const Outcomes& outcomes) const {
    return name() == "precision" ? outcomes.precision()
           : name() == "recall"  ? outcomes.recall()
                                 : outcomes.f1();
  }

  double of_class(const ClassTally& classes, size_t i) const {
    if (evidence() == Evidence::outcomes) return of(classes.outcomes()[i]);
    const ScoreCounts& scores = classes.scores()[i];
    const std::vector<ScoreCounts::Point> curve = scores.curve();
    if (name() == "auroc") return area_under_roc(curve);
    if (!curve.empty() || scores.has_nan()) return average_precision(curve);
    return classes.outcomes()[i].actual > 0 ? 1 : 0;
  }

  /// Counts leave out the classes that neither occur nor are predicted, and scores those that do
  /// not occur. Each label of a set counts, except in AUROC if it has no curve.
  double mean_of_classes(const ClassTally& classes) const {
    double total = 0;
    double weights = 0;
    for (size_t i = 0; i < classes.outcomes().size(); ++i) {
      const Outcomes& own = classes.outcomes()[i];
      if (evidence() == Evidence::scores && classes.scores()[i].has_nan()) return NAN;
      const double value = of_class(classes, i);
      const bool is_absent =
          own.actual == 0 && (evidence() == Evidence::scores || own.predicted == 0);
      if (std::isnan(value) || (is_absent && !classes.form().is_multi_label)) continue;
      const double weight =
          settings_["average"].is("weighted") ? static_cast<double>(own.actual) : 1;
      total += weight * value;
      weights += weight;
    }
    return total / weights;
  }

  Setting settings_;
};

}  // namespace

void add_class_metrics(Registry<Metric>& registry) {
  const auto add = [&](const char* name, const char* help, std::vector<std::string> averages) {
    averages.insert(averages.begin(), {"auto", "macro", "weighted", "per_class"});
    registry.add({name,
                  help,
                  {option::choice("average",
                                  "Any but `auto` is added to the key, as in `f1_macro`. "
                                  "`per_class` is `macro`, and also logs each class.",
                                  averages)
                       .defaults_to("auto"),
                   option::text("positive", "The one class to measure.").defaults_to(nullptr)}},
                 [](const Setting& settings) { return std::make_unique<ClassMetric>(settings); });
  };
  add("precision", "The fraction of a class's predictions that are right.", {"micro", "entities"});
  add("recall", "The fraction of a class's targets that are predicted.", {"micro", "entities"});
  add("f1", "The harmonic mean of precision and recall.", {"micro", "entities"});
  add("auroc", "The area under the ROC curve, of each class against the rest.", {});
  add("average_precision", "The area under the precision-recall curve, without interpolation.", {});
}

}  // namespace tutti
