#include "train/tasks/supervised.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/context.h"
#include "core/error.h"
#include "core/ops.h"
#include "core/program.h"
#include "io/data/pipeline.h"
#include "models/generative.h"
#include "train/imported.h"
#include "train/tasks/built_in.h"

namespace tutti {
namespace {

std::optional<Regression> in_original_units(std::optional<Regression> numbers, const Scale& scale) {
  if (!numbers || scale.means.empty()) return numbers;
  const auto as_tensor = [](const std::vector<double>& values) {
    return Tensor::from({std::ssize(values)}, std::vector<float>(values.begin(), values.end()));
  };
  for (Tensor* tensor : {&numbers->outputs, &numbers->targets})
    *tensor = (*tensor * as_tensor(scale.deviations)) + as_tensor(scale.means);
  return numbers;
}

}  // namespace

Supervised::Supervised(Parts& parts) : Task(parts), loss_(losses().create(parts.config["loss"])) {
  if (dynamic_cast<Adversaries*>(&model()) != nullptr) {
    parts.config["task"].reject(
        "the model is a generator and a discriminator, with no output to compare; set 'task: gan'");
  }
  const bool has_own_loss = parts.config["loss"]["name"].is("model");
  if (has_own_loss && fields().back().role == Field::Role::mixture)
    parts.config["loss"].reject("a model's own loss cannot follow mixup or cutmix; remove those");
  if (!has_own_loss && std::ranges::count(fields(), Field::Role::target, &Field::role) == 0)
    parts.config["data"]["train"].reject("the loss needs something to compare with; add 'targets'");
  input_fields_ = bind_inputs(has_own_loss);
  ImportedModel* imported = as_imported(model());
  if (imported != nullptr && parts.config["loss"]["name"].is("cross_entropy"))
    imported->leave_out_softmax();
}

std::vector<size_t> Supervised::bind_inputs(bool takes_targets) const {
  const std::vector<std::string> names = model().input_names();
  std::vector<size_t> bound;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(fields(), name, &Field::name);
    if (found != fields().end()) bound.push_back(found - fields().begin());
  }
  const bool is_unnamed = names == std::vector<std::string>{"input"};
  if (!is_unnamed && bound.size() == names.size()) return bound;
  // Of what a tokenizer yields, a model with one input takes the ids.
  if (names.size() == 1 && !takes_targets && fields().front().name == "input_ids") return {0};

  const size_t inputs = input_types(fields()).size();
  bound.resize(takes_targets ? fields().size() : inputs);
  if (!is_unnamed && (inputs > 1 || bound.size() != names.size())) {
    model_settings().reject(fmt::format(
        "it takes {}, but the data has ({}); name the fields after the model's inputs, as in "
        "'inputs: {{{}: FILE}}'",
        fmt::join(names, ", "), to_string(fields()), names.empty() ? "NAME" : names.front()));
  }
  std::iota(bound.begin(), bound.end(), 0);
  return bound;
}

Assessment Supervised::assess(size_t /*objective*/, const Tensors& arguments,
                              const Tensors& memory) const {
  Tensors inputs;
  for (const size_t field : input_fields_) inputs.push_back(arguments[field]);
  inputs.insert(inputs.end(), memory.begin(), memory.end());
  const Tensors results = model().call(inputs);
  const auto remembered = results.end() - std::ssize(memory);

  Prediction prediction{.outputs = {results.begin(), remembered},
                        .weights = sample_weights(arguments),
                        .output_names = model().output_names()};
  for (size_t i = 0; i < fields().size(); ++i) {
    if (fields()[i].role != Field::Role::target) continue;
    prediction.targets.push_back(arguments[i]);
    prediction.target_names.push_back(fields()[i].name);
  }
  return {blended_loss(prediction, arguments),
          loss_->classification(prediction),
          in_original_units(loss_->regression(prediction), target_scale(fields())),
          {remembered, results.end()},
          loss_->target_ranges(prediction)};
}

/// A mixed sample counts as itself and as its partner, each by its share. For cross-entropy that is
/// the loss against soft targets.
LossTerms Supervised::blended_loss(Prediction prediction, const Tensors& arguments) const {
  if (fields().back().role != Field::Role::mixture) return loss_->compute(prediction);
  const auto share = arguments.begin() + std::ssize(fields()) - 1;
  Prediction partner = prediction;
  partner.targets.assign(share - std::ssize(prediction.targets), share);
  partner.weights = prediction.weights * *share;
  prediction.weights = prediction.weights - partner.weights;
  LossTerms terms = loss_->compute(prediction);
  const LossTerms others = loss_->compute(partner);
  for (size_t i = 0; i < terms.size(); ++i)
    terms[i] = {terms[i].sum + others[i].sum, terms[i].weight + others[i].weight};
  return terms;
}

Task::Product Supervised::product() const {
  TensorTypes inputs;
  for (const size_t field : input_fields_) inputs.push_back(fields()[field].type);
  return {model(), inputs};
}

std::vector<std::string> Supervised::probe(const Pipeline& data) const {
  std::vector<int64_t> lengths = data.buckets_in_use();
  // With one bucket, only the exported model can meet another length.
  if (lengths.size() == 1 && model().longest_sequence() && lengths[0] > 1)
    lengths.insert(lengths.begin(), lengths[0] - 1);
  if (lengths.size() < 2 || input_fields_ != std::vector<size_t>{0}) return {};

  const Tensor sample = Tensor::empty(fields().front().type);
  data.dataset().read(0, 0, sample.data());
  const Tensor text = unsqueeze(slice(sample, 0, 0, (lengths[0] + 1) / 2), 0);
  Compiled run([this](const Tensors& x) {
    const RandomKey key(0);
    return model().call(x);
  });
  Tensors results;
  for (const int64_t length : {lengths[0], lengths[1]}) {
    try {
      results.push_back(run({pad(text, 1, 0, length - text.size(1))})[0]);
    } catch (const Error&) {
      return {};  // `check` has tried every length that training meets.
    }
  }
  if (!differ(results[0], results[1])) return {};
  return {fmt::format(
      "the model takes padding for text: one text gives different results when padded to {} and to "
      "{}; in a list of layers, give the embedding 'padding: 0' and use only layers that follow "
      "it, or else train and predict with one length",
      lengths[0], lengths[1])};
}

bool Supervised::differ(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape()) return true;
  const auto largest = [](const Tensor& x) { return max(abs(x)).item().real(); };
  const Tensor wide = cast(a, DType::float32);
  return largest(wide - cast(b, DType::float32)) > 1e-4 * largest(wide);
}

void add_supervised_task(Registry<Task, Task::Parts&>& registry) {
  registry.add(
      {"supervised", "The model's outputs against the data's targets, under `loss`."},
      [](const Setting&, Task::Parts& parts) { return std::make_unique<Supervised>(parts); });
}

}  // namespace tutti
