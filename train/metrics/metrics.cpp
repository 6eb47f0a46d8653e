#include "train/metrics/metrics.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"

namespace tutti {
namespace {

const Regression& regression_for(const Setting& metric, const Assessment& batch) {
  if (!batch.regression)
    metric.reject(fmt::format("{} needs a loss on numbers, such as mse", metric["name"].text()));
  return *batch.regression;
}

/// A function of the mean of some terms.
class Mean final : public Metric {
 public:
  using Terms = std::function<WeightedSum(const Assessment&)>;

  Mean(std::string key, Goal goal, Terms terms,
       std::function<double(double)> finish = std::identity())
      : key_(std::move(key)), goal_(goal), terms_(std::move(terms)), finish_(std::move(finish)) {}

  std::string key() const override { return key_; }
  Goal goal() const override { return goal_; }
  Tensor tally(const Assessment& batch) const override {
    const WeightedSum terms = terms_(batch);
    return stack({terms.sum, terms.weight});
  }
  MetricValues values(std::span<const double> sums, const ClassTally* /*classes*/) const override {
    return {{key_, finish_(sums[0] / sums[1])}};
  }

 private:
  std::string key_;
  Goal goal_;
  Terms terms_;
  std::function<double(double)> finish_;
};

std::unique_ptr<Metric> accuracy(const Setting& settings) {
  return std::make_unique<Mean>("accuracy", Goal::high, [settings](const Assessment& batch) {
    const Classification& rows = classification_for(settings, batch);
    const Tensor greatest = max(rows.logits, {1});
    const Tensor is_hit =
        logical_and(equal(argmax(rows.logits, 1), rows.labels), equal(greatest, greatest));
    return weighted(cast(is_hit, DType::float32), rows.weights);
  });
}

// As for accuracy, the first of equal logits wins, and a NaN is never right.
std::unique_ptr<Metric> top_k(const Setting& settings) {
  const int64_t k = settings["k"].integer();
  return std::make_unique<Mean>(
      fmt::format("top_{}_accuracy", k), Goal::high, [settings, k](const Assessment& batch) {
        const Classification& rows = classification_for(settings, batch);
        if (rows.label_count > 1)
          settings.reject(
              "it is for one class a target; for sets of labels take average_precision");
        const Tensor label = unsqueeze(rows.labels, 1);
        const Tensor own = gather(rows.logits, 1, label);
        const Tensor is_behind =
            where(iota(rows.logits.size(1)) < label, rows.logits < own, rows.logits <= own);
        const Tensor ahead = sum(cast(logical_not(is_behind), DType::float32), {1});
        const Tensor is_hit = logical_and(ahead < k, is_finite(flatten(own)));
        return weighted(cast(is_hit, DType::float32), rows.weights);
      });
}

std::unique_ptr<Metric> perplexity(const Setting& settings) {
  const auto surprise = [settings](const Assessment& batch) {
    const Classification& rows = classification_for(settings, batch);
    return weighted(cross_entropy(rows.logits, rows.labels), rows.weights);
  };
  return std::make_unique<Mean>("perplexity", Goal::low, surprise,
                                [](double x) { return std::exp(x); });
}

Tensor errors_of(const Assessment& batch, const Regression& numbers) {
  return batch.errors.defined() ? batch.errors : numbers.outputs - numbers.targets;
}

std::unique_ptr<Metric> mean_absolute_error(const Setting& settings) {
  return std::make_unique<Mean>("mae", Goal::low, [settings](const Assessment& batch) {
    const Regression& numbers = regression_for(settings, batch);
    return weighted(abs(errors_of(batch, numbers)), numbers.weights);
  });
}

/// In float64, with a column for each place along the axis, or else with one.
Tensor in_columns(const Tensor& x, std::optional<int> axis) {
  const int64_t columns = axis ? x.size(*axis) : 1;
  return reshape(cast(axis ? move_axis(x, *axis, -1) : x, DType::float64),
                 {x.count() / columns, columns});
}

Tensor column_totals(const Tensor& terms, const Tensor& weights) {
  return sum(where(weights > 0, terms * weights, 0), {0});
}

/// As in scikit-learn, the mean of each output's own.
class RootMeanSquaredError final : public Metric {
 public:
  explicit RootMeanSquaredError(Setting settings) : settings_(std::move(settings)) {}

  std::string key() const override { return "rmse"; }
  Goal goal() const override { return Goal::low; }

  /// For each output, the sums of 1 and of the squared error.
  Tensor tally(const Assessment& batch) const override {
    const Regression& numbers = regression_for(settings_, batch);
    const auto axis = numbers.outputs.rank() == 2 ? numbers.output_axis : std::nullopt;
    const Tensor weights = in_columns(numbers.weights, axis);
    const Tensor errors = in_columns(errors_of(batch, numbers), axis);
    return flatten(stack({sum(weights, {0}), column_totals(square(errors), weights)}, 1));
  }

  MetricValues values(std::span<const double> sums, const ClassTally* /*classes*/) const override {
    double total = 0;
    double outputs = 0;
    for (size_t i = 0; i < sums.size(); i += 2) {
      if (sums[i] == 0) continue;
      total += std::sqrt(sums[i + 1] / sums[i]);
      ++outputs;
    }
    return {{key(), total / outputs}};
  }

 private:
  Setting settings_;
};

/// A forecast [N, steps, quantities] is often one layer's result, reshaped.
std::optional<int> axis_of_quantities(const Regression& numbers) {
  constexpr int64_t kMostQuantities = 16;
  const bool is_forecast = numbers.outputs.rank() == 3 &&
                           numbers.outputs.size(2) <= kMostQuantities &&
                           numbers.outputs.size(1) != numbers.outputs.size(2);
  return !numbers.output_axis && is_forecast ? 2 : numbers.output_axis;
}

/// As a mean over the outputs, if a sample or each of its places has several.
class RSquared final : public Metric {
 public:
  explicit RSquared(Setting settings) : settings_(std::move(settings)) {}

  std::string key() const override { return "r2"; }
  Goal goal() const override { return Goal::high; }

  /// For each output, the sums of 1, the target, its square and the squared error.
  Tensor tally(const Assessment& batch) const override {
    const Regression& numbers = regression_for(settings_, batch);
    const std::optional<int> axis = axis_of_quantities(numbers);
    const Tensor weights = in_columns(numbers.weights, axis);
    const Tensor targets =
        in_columns(batch.deviations.defined() ? batch.deviations : numbers.targets, axis);
    const Tensor errors = in_columns(errors_of(batch, numbers), axis);
    const auto total = [&](const Tensor& terms) { return column_totals(terms, weights); };
    return flatten(stack(
        {sum(weights, {0}), total(targets), total(square(targets)), total(square(errors))}, 1));
  }

  MetricValues values(std::span<const double> sums, const ClassTally* /*classes*/) const override {
    double total = 0;
    for (size_t i = 0; i < sums.size(); i += 4) {
      const double spread = sums[i + 2] - (sums[i + 1] * sums[i + 1] / sums[i]);
      // As in scikit-learn, a constant target gives 1 if it is met exactly, and else 0.
      total += spread > 1e-15 * sums[i + 2] ? 1 - (sums[i + 3] / spread) : sums[i + 3] == 0 ? 1 : 0;
    }
    return {{key(), 4 * total / static_cast<double>(sums.size())}};
  }

 private:
  Setting settings_;
};

class MeanIou final : public Metric {
 public:
  explicit MeanIou(Setting settings) : settings_(std::move(settings)) {}

  std::string key() const override { return "mean_iou"; }
  Goal goal() const override { return Goal::high; }

  /// Each class's intersection, then each one's union.
  Tensor tally(const Assessment& batch) const override {
    const Classification& rows = classification_for(settings_, batch);
    const Tensor classes = iota(rows.logits.size(1));
    Tensor predicted = equal(argmax(rows.logits, 1, KeepAxes::yes), classes);
    Tensor actual = equal(unsqueeze(rows.labels, 1), classes);
    Tensor weights = unsqueeze(rows.weights, 1);
    if (rows.label_count > 1) {  // Each label's yes takes the place of a class.
      const Shape by_label{rows.labels.count() / rows.label_count, rows.label_count};
      predicted = reshape(select(predicted, 1, 1), by_label);
      actual = reshape(select(actual, 1, 1), by_label);
      weights = reshape(weights, by_label);
    }
    const auto count = [&](const Tensor& is_in) { return sum(where(is_in, weights, 0), {0}); };
    return concat({count(logical_and(predicted, actual)), count(logical_or(predicted, actual))});
  }

  MetricValues values(std::span<const double> sums, const ClassTally* /*tally*/) const override {
    const size_t classes = sums.size() / 2;
    double total = 0;
    double present = 0;
    for (size_t i = 0; i < classes; ++i) {
      if (sums[classes + i] == 0) continue;
      total += sums[i] / sums[classes + i];
      ++present;
    }
    return {{key(), total / present}};
  }

 private:
  Setting settings_;
};

}  // namespace

const Classification& classification_for(const Setting& metric, const Assessment& batch) {
  if (!batch.classification)
    metric.reject(fmt::format(
        "{} needs a loss on classes, such as cross_entropy, and their scores as the output",
        metric["name"].text()));
  return *batch.classification;
}

std::optional<ClassTally::Form> tally_form(const Metrics& metrics, const Task& task,
                                           int64_t samples) {
  constexpr int64_t kMostShown = 100;
  Metric::Evidence needed = Metric::Evidence::none;
  for (const auto& metric : metrics) needed = std::max(needed, metric->evidence());
  std::optional<ClassTally::Form> form;
  task.dry_run(0, samples, [&](const Assessment& batch) {
    if (!batch.classification) return;
    const Classification& rows = *batch.classification;
    const int64_t count = rows.label_count > 1 ? rows.label_count : rows.logits.size(1);
    const bool is_sequence =
        task.fields().front().is_packed || rows.labels.count() > samples * rows.label_count;
    const bool is_cheap = !is_sequence && count <= kMostShown;
    if (needed == Metric::Evidence::none && !is_cheap) return;
    form = {task.label_names(), rows.label_count > 1, is_sequence,
            is_cheap || needed == Metric::Evidence::scores};
    if (!form->names.empty())
      form->spare_outputs = std::max<int64_t>(count - std::ssize(form->names), 0);
    for (auto i = std::ssize(form->names); i < count; ++i) form->names.push_back(std::to_string(i));
    form->names.resize(count);
    for (const int64_t label : task.some_labels()) {
      if (label < count) form->training_labels.push_back(label);
    }
  });
  return form;
}

Registry<Metric>& metrics() {
  static auto registry = [] {
    Registry<Metric> known("metric");
    known.add({"accuracy", "The fraction of targets whose class has the highest output."},
              accuracy);
    known.add({"top_k",
               "The fraction whose class is among the k highest. Its key is `top_K_accuracy`.",
               {option::integer("k", "How many of the highest outputs count.")
                    .defaults_to(5)
                    .at_least(1)}},
              top_k);
    known.add({"perplexity", "The exponential of the plain cross-entropy."}, perplexity);
    known.add({"mean_iou",
               "Intersection over union, as a mean over the classes that occur or are predicted."},
              [](const Setting& settings) { return std::make_unique<MeanIou>(settings); });
    known.add({"mae", "Mean absolute error."}, mean_absolute_error);
    known.add(
        {"rmse", "Root mean squared error. Of several outputs, the mean of each one's."},
        [](const Setting& settings) { return std::make_unique<RootMeanSquaredError>(settings); });
    known.add({"r2", "The coefficient of determination, R²."},
              [](const Setting& settings) { return std::make_unique<RSquared>(settings); });
    add_class_metrics(known);
    return known;
  }();
  return registry;
}

Metrics choose_metrics(const Setting& listed, const Task& task, int64_t samples) {
  Metrics chosen;
  task.dry_run(0, samples, [&](const Assessment& batch) {
    std::vector<Setting> names = listed.items();
    if (listed.is_null()) {
      if (batch.classification && task.measures_accuracy()) names.emplace_back("accuracy");
      if (batch.regression && !target_scale(task.fields()).means.empty())
        names.insert(names.end(), {"mae", "rmse"});
      for (const std::string& name : task.usual_metrics()) names.emplace_back(name);
    }
    for (const Setting& name : names) chosen.emplace_back(metrics().create(name))->tally(batch);
  });
  // So that a metric that does not suit the classes is rejected now.
  if (const std::optional<ClassTally::Form> form = tally_form(chosen, task, samples)) {
    const ClassTally empty(*form);
    for (const auto& metric : chosen) {
      if (metric->evidence() != Metric::Evidence::none) metric->values({}, &empty);
    }
  }
  return chosen;
}

}  // namespace tutti
