// Knowledge distillation (Hinton et al., 2015): a model also learns to match a frozen teacher.

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/text/tokenizer_files.h"
#include "io/data/transforms/built_in.h"
#include "io/onnx/imported_model.h"
#include "models/losses/output_form.h"
#include "train/tasks/built_in.h"
#include "train/tasks/model_factory.h"
#include "train/tasks/supervised.h"

namespace tutti {
namespace {

/// All of a preparation that gives the numbers of a sample, and of its classes, their meaning.
std::string meaning_of(const Preparation& preparation) {
  std::vector<Setting> parts{list_of(preparation.class_names),
                             list_of(preparation.target_scale.means)};
  if (const Setting* columns = preparation.fitted.find("columns")) parts.push_back(*columns);
  if (const Setting* text = preparation.fitted.find("text")) {
    const Setting* padding = text->find("padding");
    parts.insert(parts.end(), {std::to_string(checksum_of_tokenizer(*text)),
                               padding != nullptr ? *padding : Setting()});
  }
  for (const Setting& step : preparation.transforms.items()) {
    if (normalizes(step)) parts.insert(parts.end(), {step["mean"], step["std"]});
  }
  return to_json(Setting::list(std::move(parts)));
}

class Distillation final : public Supervised {
 public:
  Distillation(Setting settings, Parts& parts)
      : Supervised(parts),
        settings_(std::move(settings)),
        meaning_(parts.preparation != nullptr ? meaning_of(*parts.preparation) : "") {}

  /// It is read only now, so that a run can be evaluated and exported without it.
  Module* teacher() const override {
    if (teacher_) return teacher_.get();
    std::filesystem::path path = settings_["teacher"].path();
    if (is_directory(path)) {
      const RunFolder run(path);
      if ((!exists(run.model()) || run.has_gone_on()) && exists(run.checkpoints())) {
        settings_["teacher"].reject(
            fmt::format("that run has no model.onnx of its last step; run 'tutti export {} -o "
                        "teacher.onnx' and name that file",
                        path.string()));
      }
      path = run.model();
    }
    onnx_import::OnnxModel file = onnx_import::read_model(path);
    if (file.metadata.contains(kPreparationKey) &&
        meaning_of(parse_preparation(file.metadata[kPreparationKey], path)) != meaning_) {
      settings_["teacher"].reject(
          "it was trained with other classes, columns, tokens or normalisation than this job has, "
          "and it is given the same "
          "inputs; use the same data, split and 'standardize' or 'normalize' for both");
    }
    const TensorTypes inputs = product().inputs;
    teacher_ = std::make_unique<onnx_import::ImportedModel>(std::move(file),
                                                            settings_for_onnx(path), inputs);
    forms_ = find_output_forms(*teacher_, inputs);
    return teacher_.get();
  }

  void check(const Pipeline& data, int64_t samples) const override {
    Supervised::check(data, samples);
    if (!teacher_) return;
    if (!std::exchange(is_teacher_settled_, true)) settle_forms(forms_, *teacher_, data);
    const TrainingMode training;
    dry_run(0, samples, [](const Assessment&) {});
  }

 private:
  /// Evaluation has the plain loss.
  LossTerms loss_terms(const Tensors& inputs, const Prediction& prediction,
                       const Tensors& arguments) const override {
    LossTerms terms = Supervised::loss_terms(inputs, prediction, arguments);
    if (!TrainingMode::active()) {
      terms.push_back({zeros({DType::float32, {}}), gap_between(prediction, prediction).weight});
      return terms;
    }
    Prediction taught = prediction;
    {
      const TrainingMode inference(false);
      const ModulePath path("teacher");
      taught.outputs = teacher()->call(inputs);
    }
    std::ranges::transform(taught.outputs, taught.outputs.begin(), stop_gradient);
    taught.output_names = teacher_->output_names();
    taught.output_forms = forms_;
    const double weight = settings_["weight"].real();
    for (WeightedSum& term : terms) term.sum = term.sum * (1 - weight);
    const WeightedSum gap = gap_between(prediction, taught);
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
  std::string meaning_;
  mutable std::unique_ptr<Module> teacher_;
  mutable std::vector<OutputForm> forms_;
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
