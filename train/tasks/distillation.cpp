// Knowledge distillation (Hinton et al., 2015): a model also learns to match a frozen teacher.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/dataset/sampler.h"
#include "train/probes/probes.h"
#include "train/tasks/built_in.h"
#include "train/tasks/supervised.h"
#include "train/tasks/teacher.h"

namespace tutti {
namespace {

/// Whether a row's class is hardly more likely for it than for the rows of other classes, which is
/// an AUROC near 1/2.
Tensor guesses(const Classification& all) {
  constexpr int64_t kMostRows = 256;
  constexpr double kLeastPairs = 150;
  constexpr double kLeastAuroc = 0.6;
  const int64_t count = std::min(kMostRows, all.labels.count());
  Shape rows(count);
  for (int64_t i = 0; i < count; ++i) rows[i] = sample_of_stratum(i, count, all.labels.count());
  const auto chosen = [&](const Tensor& x) { return take(x, 0, Tensor::from({count}, rows)); };
  const Tensor labels = chosen(all.labels);
  const Tensor counts = chosen(all.weights) > 0;
  const Tensor scores = take(log_softmax(chosen(all.logits), 1), 1, labels);  // [row, label's row]
  const Tensor places = iota(count);
  const Tensor own = sum(where(equal(unsqueeze(places, 1), places), scores, 0), {0});
  const Tensor pairs = cast(logical_and(logical_and(unsqueeze(counts, 1), counts),
                                        logical_not(equal(unsqueeze(labels, 1), labels))),
                            DType::float32);
  return logical_and(sum(pairs) > kLeastPairs,
                     sum(where(own > scores, pairs, 0)) < sum(pairs) * kLeastAuroc);
}

/// Whether the outputs are further from the targets than their mean is.
Tensor guesses(const Regression& numbers) {
  return mean(square(numbers.outputs - numbers.targets)) >
         mean(square(numbers.targets - mean(numbers.targets, {0})));
}

class Distillation final : public Supervised {
 public:
  Distillation(Setting settings, Parts& parts)
      : Supervised(parts),
        settings_(std::move(settings)),
        data_(parts.config["data"]),
        preparation_(parts.preparation != nullptr ? *parts.preparation : Preparation()) {}

  /// It is read only now, so that a run can be evaluated and exported without it.
  Module* teacher() const override {
    if (!teacher_) teacher_.emplace(settings_["teacher"], product().inputs, preparation_, data_);
    return &teacher_->model();
  }

  void check(const Pipeline& data, int64_t samples) const override {
    Supervised::check(data, samples);
    if (!teacher_) return;
    if (!std::exchange(is_teacher_settled_, true))
      settle_forms(teacher_->forms(), teacher_->model(), data);
    const TrainingMode training;
    dry_run(0, samples, [](const Assessment&) {});
  }

  std::vector<std::string> probe(const Pipeline& data) const override {
    std::vector<std::string> warnings = Supervised::probe(data);
    if (is_teacher_lost(data)) {
      warnings.emplace_back(
          "task.teacher: on a few samples it does hardly better than a guess; check that it takes "
          "the inputs as this job prepares them, and has the data's classes or units");
    }
    return warnings;
  }

 private:
  Prediction teach(const Tensors& inputs, const Prediction& student) const {
    teacher();
    return teacher_.value().predict(inputs, student, loss_settings().find("class_axis"));
  }

  bool is_teacher_lost(const Pipeline& data) const {
    constexpr int64_t kSamples = 32;
    Tensors batch = load_samples(data, kSamples);
    if (batch.empty() || batch[0].size(0) < kSamples / 2) return false;
    batch.push_back(ones({DType::float32, {batch[0].size(0)}}));
    const auto measure = [this](const Tensors& x) -> Tensors {
      const RandomKey key(0);
      const Prediction taught = teach(inputs_among(x), prediction_of({}, x));
      const std::optional<Classification> classes = loss().classification(taught);
      return {classes ? guesses(*classes) : guesses(loss().regression(taught).value())};
    };
    Compiled run(measure, cpu_backend(), {.streams_weights = true});
    return run(batch)[0].values()[0] != 0;
  }

  /// Evaluation has the plain loss.
  LossTerms loss_terms(const Tensors& inputs, const Prediction& prediction,
                       const Tensors& arguments) const override {
    LossTerms terms = Supervised::loss_terms(inputs, prediction, arguments);
    if (!TrainingMode::active()) {
      terms.push_back({zeros({DType::float32, {}}), gap_between(prediction, prediction).weight});
      return terms;
    }
    const double weight = settings_["weight"].real();
    for (WeightedSum& term : terms) term.sum = term.sum * (1 - weight);
    const WeightedSum gap = gap_between(prediction, teach(inputs, prediction));
    terms.push_back({gap.sum * weight, gap.weight});
    return terms;
  }

  WeightedSum gap_between(const Prediction& student, const Prediction& taught) const {
    const std::optional<Classification> own = loss().classification(student);
    const std::optional<Classification> wanted = loss().classification(taught);
    if (own && wanted) {
      if (own->logits.shape() != wanted->logits.shape()) {
        refuse("distill", fmt::format("the teacher has {} classes, and the model {}",
                                      wanted->logits.size(1), own->logits.size(1)));
      }
      const double temperature = settings_["temperature"].real();
      const Tensor soft = log_softmax(wanted->logits / temperature, 1);
      const Tensor divergence = sum(
          where(is_finite(soft), exp(soft) * (soft - log_softmax(own->logits / temperature, 1)), 0),
          {1});
      return weighted(divergence * (temperature * temperature), own->weights);
    }
    const std::optional<Regression> numbers = loss().regression(student);
    const std::optional<Regression> goals = loss().regression(taught);
    if (!numbers || !goals) refuse("distill", "it needs a loss on classes or on numbers");
    return weighted(square(numbers->outputs - goals->outputs), numbers->weights);
  }

  Setting settings_;
  Setting data_;
  Preparation preparation_;
  mutable std::optional<Teacher> teacher_;
  mutable bool is_teacher_settled_ = false;
};

}  // namespace

void add_distillation_task(Registry<Task, Task::Parts&>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"distill",
       "`supervised`, and the model also learns to match a frozen teacher on the same inputs.",
       {path("teacher", "An ONNX file, or the folder of a finished run."),
        real("weight", "The teacher's share of the loss. The targets have the rest.")
            .defaults_to(0.5)
            .at_least(0)
            .at_most(1),
        real("temperature", "Softens both sides' probabilities.").defaults_to(2).above(0)}},
      [](const Setting& settings, Task::Parts& parts) {
        return std::make_unique<Distillation>(settings, parts);
      });
}

}  // namespace tutti
