#include "train/tasks/supervised.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <utility>

#include "autograd/model_source.h"
#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "io/data/pipeline.h"
#include "models/losses/output_form.h"
#include "models/networks/generative.h"
#include "train/probes/padding_probes.h"
#include "train/tasks/built_in.h"
#include "train/tasks/class_weights.h"

namespace tutti {
namespace {

void to_original_units(Assessment& batch, const Scale& scale) {
  if (!batch.regression) return;
  Regression& numbers = *batch.regression;
  batch.errors = numbers.outputs - numbers.targets;
  batch.deviations = numbers.targets;
  if (scale.means.empty()) return;
  const auto as_tensor = [](const std::vector<double>& values) {
    return Tensor::from({std::ssize(values)}, std::vector<float>(values.begin(), values.end()));
  };
  batch.errors = batch.errors * as_tensor(scale.deviations);
  batch.deviations = batch.deviations * as_tensor(scale.deviations);
  for (Tensor* tensor : {&numbers.outputs, &numbers.targets})
    *tensor = (*tensor * as_tensor(scale.deviations)) + as_tensor(scale.means);
}

/// Rejects a term that could read its output in more than one way.
void require_one_reading(const Setting& loss, const std::vector<std::string>& names,
                         const std::vector<OutputForm>& forms) {
  if (loss["name"].is("sum")) {
    for (const Setting& term : loss["terms"].items()) require_one_reading(term, names, forms);
    return;
  }
  // A model's own loss names the output that it is, and not the one that it reads.
  const Setting* named = loss.find(loss["name"].is("model") ? "prediction" : "output");
  for (size_t i = 0; named != nullptr && i < forms.size(); ++i) {
    if (!named->is_null() && (i >= names.size() || !named->is(names[i]))) continue;
    if (const std::optional<std::string> doubt = doubt_about(forms[i], loss)) loss.reject(*doubt);
  }
}

/// The outputs that a loss reads, term by term. Others, such as a last state, may follow padding.
std::vector<size_t> outputs_read(const Setting& loss, const std::vector<std::string>& names) {
  std::vector<size_t> read;
  if (loss["name"].is("sum")) {
    for (const Setting& term : loss["terms"].items())
      std::ranges::copy(outputs_read(term, names), std::back_inserter(read));
    return read;
  }
  const auto add = [&](std::string_view key, std::string_view otherwise) {
    const Setting* named = loss.find(key);
    for (size_t i = 0; named != nullptr && i < names.size(); ++i) {
      if (named->is_null() ? names[i] == otherwise : named->is(names[i])) read.push_back(i);
    }
  };
  add("output", loss["name"].is("model") ? "loss" : "");
  add("prediction", "");
  return read.empty() ? std::vector<size_t>{0} : read;
}

}  // namespace

Supervised::Supervised(Parts& parts)
    : Task(parts),
      loss_settings_(parts.preparation != nullptr && parts.preparation->version == 1
                         ? parts.config["loss"]
                         : with_classes_numbered(parts.config["loss"], *this)),
      loss_(losses().create(loss_settings_)) {
  if (dynamic_cast<GanModel*>(&model()) != nullptr) {
    parts.config["task"].reject(
        "the model is a generator and a discriminator, with no output to compare; set 'task: gan'");
  }
  require_one_order_of_weights(parts.config["loss"], model());
  const bool has_own_loss = parts.config["loss"]["name"].is("model");
  if ((has_own_loss || loss_->gathers_batch()) && fields().back().role == Field::Role::mixture)
    parts.config["loss"].reject(
        "a model's own loss, or a contrastive one, cannot follow mixup or cutmix; remove those");
  if (loss_->needs_targets() &&
      std::ranges::count(fields(), Field::Role::target, &Field::role) == 0)
    parts.config["data"]["train"].reject("the loss needs something to compare with; add 'targets'");
  input_fields_ = bind_inputs(has_own_loss);
  is_of_table_ = is_table_format(parts.config["data"]["train"]["format"].text());
  is_measured_ = !has_own_loss || !parts.config["eval"]["metrics"].items().empty();
  if (is_measured_) output_forms_ = find_output_forms(model(), Supervised::product().inputs);
  if (parts.preparation != nullptr && !parts.preparation->output_forms.is_null()) {
    output_forms_ =
        as_recorded(output_forms_, model().output_names(), parts.preparation->output_forms);
    are_forms_settled_ = true;
  }
  const Setting* check = parts.config["data"]["train"].find("check_padding");
  checks_padding_ = check != nullptr && check->flag();
  const Setting* loss = &parts.config["loss"];
  while ((*loss)["name"].is("sum")) loss = &(*loss)["terms"].items().front();
  if (const Setting* ignored = loss->find("ignore_index"); ignored != nullptr && !has_own_loss)
    ignored_label_ = ignored->integer();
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

Tensors Supervised::inputs_among(const Tensors& arguments) const {
  Tensors inputs;
  for (const size_t field : input_fields_) inputs.push_back(arguments[field]);
  return inputs;
}

Prediction Supervised::prediction_of(Tensors outputs, const Tensors& arguments) const {
  Prediction prediction{.outputs = std::move(outputs),
                        .weights = sample_weights(arguments),
                        .output_names = model().output_names(),
                        .output_forms = output_forms_,
                        .has_one_hot_targets = has_one_hot_targets_.value_or(false)};
  for (size_t i = 0; i < fields().size(); ++i) {
    if (fields()[i].role != Field::Role::target) continue;
    prediction.targets.push_back(arguments[i]);
    prediction.target_names.push_back(fields()[i].name);
  }
  if (shifts_labels_.value_or(false)) {
    Tensor& labels = prediction.targets.back();
    labels = pad(slice(cast(labels, DType::int64), 1, 1, INT64_MAX), 1, 0, 1, *ignored_label_);
  }
  return prediction;
}

Assessment Supervised::assess(size_t /*objective*/, const Tensors& arguments,
                              const Tensors& memory) const {
  Tensors inputs = inputs_among(arguments);
  inputs.insert(inputs.end(), memory.begin(), memory.end());
  const Tensors results = model().call(inputs);
  const auto remembered = results.end() - std::ssize(memory);

  const Prediction prediction = prediction_of({results.begin(), remembered}, arguments);
  Assessment batch{.loss = loss_terms(inputs, prediction, arguments),
                   .memory = {remembered, results.end()}};
  if (!is_measured_) return batch;
  batch.classification = loss_->classification(prediction);
  batch.regression = loss_->regression(prediction);
  batch.target_ranges = loss_->target_ranges(prediction);
  to_original_units(batch, target_scale(fields()));
  return batch;
}

/// A mixed sample counts as itself and as its partner, each by its mixing weight. For cross-entropy
/// that is the loss against soft targets.
LossTerms Supervised::loss_terms(const Tensors& /*inputs*/, const Prediction& prediction,
                                 const Tensors& arguments) const {
  if (fields().back().role != Field::Role::mixture) return loss_->compute(prediction);
  const auto share = arguments.begin() + std::ssize(fields()) - 1;
  Prediction partner = prediction;
  partner.targets.assign(share - std::ssize(prediction.targets), share);
  partner.weights = prediction.weights * *share;
  Prediction own = prediction;
  own.weights = prediction.weights - partner.weights;
  LossTerms terms = loss_->compute(own);
  const LossTerms others = loss_->compute(partner);
  for (size_t i = 0; i < terms.size(); ++i) {
    terms[i].sum = terms[i].sum + others[i].sum;
    terms[i].weight = terms[i].weight + others[i].weight;
  }
  return terms;
}

Task::Product Supervised::product() const {
  TensorTypes inputs;
  for (const size_t field : input_fields_) inputs.push_back(fields()[field].type);
  return {model(), inputs};
}

void Supervised::settle_forms(std::vector<OutputForm>& forms, Module& module,
                              const Pipeline& data) const {
  if (std::ranges::any_of(forms, &OutputForm::may_change))
    forms =
        find_output_forms(module, Supervised::product().inputs, load_examples(data, input_fields_));
}

Setting Supervised::output_forms() const {
  return record_of(output_forms_, model().output_names());
}

void Supervised::check(const Pipeline& data, int64_t samples) const {
  if (!std::exchange(are_forms_settled_, true)) settle_forms(output_forms_, model(), data);
  if (has_one_hot_targets_.value_or(true) && is_measured_ && loss_settings_["name"].is("model"))
    has_one_hot_targets_ = has_one_hot_targets(data);
  Task::check(data, samples);
  const size_t logits = outputs_read(loss_settings_, model().output_names()).front();
  if (!ignored_label_ || data.version() == 1 ||
      !has_unshifted_labels({model(), input_fields_, logits}, data, *ignored_label_)) {
    if (shifts_labels_.value_or(false)) {
      model_settings().reject(
          "the training set's labels equal its tokens, and the evaluation set's do not; prepare "
          "both sets alike");
    }
    shifts_labels_ = false;
  } else if (!shifts_labels_) {
    shifts_labels_ = true;
  }
}

/// A class's number is only its place among the names. Two may be told by one probability.
void Supervised::refuse_regression_on_classes() const {
  const auto target = std::ranges::find(fields(), Field::Role::target, &Field::role);
  if (std::ranges::count(fields(), Field::Role::target, &Field::role) != 1) return;
  std::vector<std::string> names = target->class_names;
  // LibSVM's signs are numbered 0 and 1.
  if (const auto no = target->spellings.find(0);
      no != target->spellings.end() && no->second.starts_with("-1"))
    names = {no->second, "1"};
  if (names.empty()) return;
  const size_t output = outputs_read(loss_settings_, model().output_names()).front();
  if (names.size() == 2 && is_integer(target->type.dtype) && output < output_forms_.size() &&
      output_forms_[output].kind == OutputForm::Kind::probabilities)
    return;
  constexpr int64_t kSamples = 2;
  dry_run(0, kSamples, [&](const Assessment& batch) {
    if (batch.classification || !batch.regression ||
        batch.regression->outputs.count() != kSamples * target->type.count())
      return;
    const bool is_set = !is_integer(target->type.dtype);
    loss_settings_.reject(fmt::format(
        "it compares numbers, but the targets are {0} classes, such as '{1}'; use {2} with {0} "
        "outputs, or give targets that are numbers and not categorical",
        names.size(), names.front(), is_set ? "binary_cross_entropy" : "cross_entropy"));
  });
}

void Supervised::require_every_column() const {
  for (size_t i = 0; i < input_types(fields()).size(); ++i) {
    const std::string& name = fields()[i].name;
    // A model may do without these two of a tokenizer's.
    if (name == "attention_mask" || name == "token_type_ids" ||
        std::ranges::count(input_fields_, i) > 0)
      continue;
    model_settings().reject(fmt::format(
        "it takes {}, so the table's '{}' would not reach it; give it an input of that name, or "
        "leave those columns out",
        fmt::join(model().input_names(), ", "), name));
  }
}

void Supervised::require_unbounded_output() const {
  constexpr double kDeviations = 2;
  const size_t output = outputs_read(loss_settings_, model().output_names()).front();
  const auto range = find_output_range(model(), Supervised::product().inputs, output);
  if (!range || (range->least < -kDeviations && range->greatest > kDeviations)) return;
  const bool has_floor = range->least >= -kDeviations;
  model_settings().reject(
      fmt::format("its output is never {} {:.3g}, but a standardised target may be; remove "
                  "data.train.standardize_target",
                  has_floor ? "below" : "above", has_floor ? range->least + 0.0 : range->greatest));
}

void Supervised::require_one_meaning(const Pipeline& data) const {
  if (data.version() == 1) return;
  require_one_reading(loss_settings_, model().output_names(), output_forms_);
  if (is_of_table_) require_every_column();
  refuse_regression_on_classes();
  if (!target_scale(fields()).means.empty() && !loss_settings_["name"].is("model"))
    require_unbounded_output();
  // A lone row of zeros is taken for the `padding_idx` only if the data shows it to be padding.
  // Arrays show nothing, and there row 0 is, as in nearly every model that has one.
  std::optional<int64_t> padding;
  bool takes_mask = false;
  for (const size_t input : input_fields_) {
    if (!padding) padding = fields()[input].padding;
    takes_mask = takes_mask || fields()[input].name == "attention_mask";
  }
  for (const auto& [table, rows] : model().source().zero_rows()) {
    if (rows.size() == 1 && (padding ? *padding == rows[0] : takes_mask || rows[0] == 0)) continue;
    model_settings().reject(fmt::format(
        "row {1} of the embedding '{0}' is all zeros, and the file does not tell whether that is "
        "its padding_idx; set model.padding_idx to {{{0}: {1}}} if the row stays zero, or to "
        "{{{0}: none}} if every row trains",
        table, padding && std::ranges::count(rows, *padding) > 0 ? *padding : rows[0]));
  }
}

std::vector<std::string> Supervised::probe(const Pipeline& data) const {
  require_one_meaning(data);
  if (shifts_labels_.value_or(false))
    return {"the labels equal the tokens, so each place is given the next one's to predict"};
  if (!checks_padding_ || data.version() == 1 || !std::ranges::any_of(fields(), &Field::is_padded))
    return {};
  const auto is_taken = [&](std::string_view name) {
    return std::ranges::any_of(input_fields_, [&](size_t i) { return fields()[i].name == name; });
  };
  const auto ids = std::ranges::find(fields(), "input_ids", &Field::name);
  const Setting* own = model_settings().find("padding");
  if (ids != fields().end() && !ids->padding && !is_taken("attention_mask") &&
      (own == nullptr || own->is_null())) {
    model_settings().reject(
        "it takes no attention_mask, and the tokenizer has no token for padding, so padding would "
        "pass for a word; name one that no text needs in data.train.pad_token");
  }
  const std::vector<size_t> outputs = outputs_read(loss_settings_, model().output_names());
  for (const size_t output : outputs) {
    const auto lengths = lengths_that_differ({model(), input_fields_, output}, data);
    if (!lengths) continue;
    model_settings().reject(fmt::format(
        "it takes padding for text: one text gives different results when padded to {} and to {}; "
        "check data.train.pad_token, and let the model mask its padding or, for a sum of "
        "embeddings, give them a padding_idx; or else give data.train one bucket and "
        "'check_padding: false'",
        lengths->first, lengths->second));
  }
  // Evaluation does not show this, and ONNX's batch norm has no mask.
  if (const Setting* file = model_settings().find("onnx"); file != nullptr && !file->is_null()) {
    if (const auto norm = batch_norm_over_places(model(), data, input_fields_)) {
      model_settings().reject(fmt::format(
          "it takes padding for text: the batch norm '{}' counts it in its statistics; name its "
          "scale and bias in model.freeze, use a layer norm, or else give data.train one bucket "
          "and 'check_padding: false'",
          *norm));
    }
  }
  if (data.buckets_in_use().size() > 1) return {};
  for (const size_t output : outputs) {
    const auto token = other_padding_token({model(), input_fields_, output}, data);
    if (!token) continue;
    model_settings().reject(fmt::format(
        "it looks for the token {} as a model does for its padding, but the data is padded with "
        "another; name that token in data.train.pad_token, or else set 'check_padding: false'",
        *token));
  }
  return {};
}

void add_supervised_task(Registry<Task, Task::Parts&>& registry) {
  registry.add(
      {"supervised", "The model's outputs against the data's targets, under `loss`."},
      [](const Setting&, Task::Parts& parts) { return std::make_unique<Supervised>(parts); });
}

}  // namespace tutti
