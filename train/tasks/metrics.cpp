#include "train/tasks/metrics.h"

#include <fmt/core.h>

#include <cmath>

#include "core/ops/ops.h"

namespace tutti {
namespace {

const Classification& classes_of(const Assessment& batch, const Setting& metric) {
  if (!batch.classification)
    metric.reject(
        fmt::format("{} needs a loss on classes, such as cross_entropy", metric["name"].text()));
  return *batch.classification;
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
  double value(std::span<const double> sums) const override { return finish_(sums[0] / sums[1]); }

 private:
  std::string key_;
  Goal goal_;
  Terms terms_;
  std::function<double(double)> finish_;
};

std::unique_ptr<Metric> accuracy(const Setting& settings) {
  return std::make_unique<Mean>("accuracy", Goal::high, [settings](const Assessment& batch) {
    const Classification& rows = classes_of(batch, settings);
    return weighted(cast(equal(argmax(rows.logits, 1), rows.labels), DType::float32), rows.weights);
  });
}

// Of equal logits the first wins, as for accuracy, and a NaN is never right.
std::unique_ptr<Metric> top_k(const Setting& settings) {
  const int64_t k = settings["k"].integer();
  return std::make_unique<Mean>(
      fmt::format("top_{}_accuracy", k), Goal::high, [settings, k](const Assessment& batch) {
        const Classification& rows = classes_of(batch, settings);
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
    const Classification& rows = classes_of(batch, settings);
    return weighted(cross_entropy(rows.logits, rows.labels), rows.weights);
  };
  return std::make_unique<Mean>("perplexity", Goal::low, surprise,
                                [](double x) { return std::exp(x); });
}

std::unique_ptr<Metric> mean_error(const Setting& settings) {
  const bool is_squared = settings["name"].is("rmse");
  const auto errors = [settings, is_squared](const Assessment& batch) {
    if (!batch.regression)
      settings.reject(
          fmt::format("{} needs a loss on numbers, such as mse", settings["name"].text()));
    const auto& [outputs, targets, weights] = *batch.regression;
    const Tensor error = batch.errors.defined() ? batch.errors : outputs - targets;
    return weighted(is_squared ? square(error) : abs(error), weights);
  };
  return std::make_unique<Mean>(settings["name"].text(), Goal::low, errors,
                                [is_squared](double x) { return is_squared ? std::sqrt(x) : x; });
}

class MeanIou final : public Metric {
 public:
  explicit MeanIou(Setting settings) : settings_(std::move(settings)) {}

  std::string key() const override { return "mean_iou"; }
  Goal goal() const override { return Goal::high; }

  /// Each class's intersection, then each one's union.
  Tensor tally(const Assessment& batch) const override {
    const Classification& rows = classes_of(batch, settings_);
    const Tensor classes = iota(rows.logits.size(1));
    const Tensor predicted = equal(argmax(rows.logits, 1, KeepAxes::yes), classes);
    const Tensor actual = equal(unsqueeze(rows.labels, 1), classes);
    const auto count = [&](const Tensor& is_in) {
      return sum(where(is_in, unsqueeze(rows.weights, 1), 0), {0});
    };
    return concat({count(logical_and(predicted, actual)), count(logical_or(predicted, actual))});
  }

  double value(std::span<const double> sums) const override {
    const size_t classes = sums.size() / 2;
    double total = 0;
    double present = 0;
    for (size_t i = 0; i < classes; ++i) {
      if (sums[classes + i] == 0) continue;
      total += sums[i] / sums[classes + i];
      ++present;
    }
    return total / present;
  }

 private:
  Setting settings_;
};

}  // namespace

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
    known.add({"mae", "Mean absolute error."}, mean_error);
    known.add({"rmse", "Root mean squared error."}, mean_error);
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
  return chosen;
}

}  // namespace tutti
