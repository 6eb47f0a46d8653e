#include "models/losses/pair_loss.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "models/losses/logits.h"
#include "models/losses/output_form.h"

namespace tutti {
namespace {

/// Whether the shapes are equal but for a last axis of size 1. Broadcasting would hide mistakes.
bool shapes_match(const Shape& a, const Shape& b) {
  const auto is_column_of = [](Shape shape, const Shape& column) {
    shape.push_back(1);
    return shape == column;
  };
  return a == b || is_column_of(a, b) || is_column_of(b, a);
}

/// Whether the output is the target with one channel, as [N, 1, H, W] is to a mask [N, H, W].
bool is_lone_channel(Shape output, const Shape& target) {
  if (output.size() < 2 || output[1] != 1) return false;
  output.erase(output.begin() + 1);
  return output == target;
}

/// Along which each place of a sample has several labels or numbers. Images have fewer channels
/// than pixels on a side.
std::optional<int> axis_of_outputs(const Shape& shape, const OutputForm& form) {
  const auto rank = static_cast<int>(shape.size());
  std::optional<int> axis = rank == 2 ? 1 : form.feature_axis;
  if (!axis && rank > 3) axis = shape[1] <= shape.back() ? 1 : rank - 1;
  return axis && *axis > 0 && *axis < rank && shape[*axis] > 1 ? axis : std::nullopt;
}

}  // namespace

size_t pick_named(const Setting& key, const std::vector<std::string>& names, size_t count) {
  if (key.is_null()) {
    if (count == 1) return 0;
    refuse("loss", count == 0
                       ? fmt::format("there is nothing for '{}' to name", key.name())
                       : fmt::format("set '{}' to one of {}", key.name(), fmt::join(names, ", ")));
  }
  const auto found = std::ranges::find(names, key.text());
  if (found == names.end()) {
    refuse("loss", fmt::format("'{}' names '{}', which is not among {}", key.name(), key.text(),
                               fmt::join(names, ", ")));
  }
  return found - names.begin();
}

Tensor spread(const Tensor& weights, const Shape& shape) {
  Shape column(shape.size(), 1);
  column[0] = shape[0];
  return broadcast_to(reshape(weights, column), shape);
}

Option class_axis_option() {
  return option::integer(
             "class_axis",
             "The outputs' axis of classes. By default that of a final softmax. Or else, of up to "
             "three axes, the channels of a final convolution, or the last.")
      .defaults_to(nullptr)
      .at_least(-kMaxRank)
      .below(kMaxRank);
}

Option from_logits_option() {
  return option::flag("from_logits",
                      "False says that the outputs are probabilities, where the model's last steps "
                      "do not show that.")
      .defaults_to(true);
}

Option ignore_index_option() {
  return option::integer("ignore_index", "A label that the loss ignores.").defaults_to(-100);
}

Options PairLoss::options(Options own) {
  own.insert(own.end(),
             {option::text("output", "Which of several outputs.").defaults_to(nullptr),
              option::text("target", "Which of several targets.").defaults_to(nullptr),
              option::real("factor", "Multiplies the loss.").defaults_to(1).at_least(0)});
  return own;
}

LossTerms PairLoss::compute(const Prediction& prediction) const {
  const WeightedSum loss = compare(pick(prediction));
  return {{loss.sum * settings_["factor"].real(), loss.weight}};
}

PairLoss::Pair PairLoss::pick(const Prediction& prediction) const {
  const size_t place =
      pick_named(settings_["output"], prediction.output_names, prediction.outputs.size());
  const Tensor& output = prediction.outputs.at(place);
  const size_t target =
      pick_named(settings_["target"], prediction.target_names, prediction.targets.size());
  if (output.rank() == 0) {
    refuse(settings_["name"].text(),
           "the output is a single number; if the model computes its own loss, set 'loss: model'");
  }
  const OutputForm form = as_configured(
      prediction.output_forms.empty() ? OutputForm() : prediction.output_forms[place], settings_);
  return {cast(output, DType::float32), prediction.targets.at(target), prediction.weights, target,
          form};
}

Regression PairLoss::as_numbers(const Pair& pair) const {
  const Shape& shape = pair.output.shape();
  if (!shapes_match(shape, pair.target.shape()) && !is_lone_channel(shape, pair.target.shape())) {
    refuse(settings_["name"].text(),
           fmt::format("outputs {} and targets {} differ in shape; set 'model.outputs' to the "
                       "number of targets of a sample",
                       to_string(shape), to_string(pair.target.shape())));
  }
  const bool is_mask = shape.size() > 3 && is_lone_channel(shape, pair.target.shape());
  return {pair.output, reshape(cast(pair.target, DType::float32), shape),
          spread(pair.weights, shape), is_mask ? std::nullopt : axis_of_outputs(shape, pair.form)};
}

Tensor PairLoss::classes_last(const Pair& pair, const Tensor& x) const {
  const Tensor& output = pair.output;
  const std::string& name = settings_["name"].text();
  const Setting& given = settings_["class_axis"];
  if (given.is_null() && !pair.form.class_axis && output.rank() > 3) {
    refuse(name, fmt::format("say which axis of {} holds the classes, with '{}'",
                             to_string(output.shape()), given.name()));
  }
  const int axis = resolve_axis(
      name, given.is_null() ? usual_class_axis(pair.form) : static_cast<int>(given.integer()),
      output.shape());
  if (axis == 0) {
    refuse(name, fmt::format("the first axis of {} holds samples, not classes",
                             to_string(output.shape())));
  }
  return move_axis(x, axis, -1);
}

bool PairLoss::is_one_hot(const Pair& pair) const {
  const Shape& shape = pair.target.shape();
  return shape.size() > 1 && shape.back() > 1 && shape == classes_last(pair, pair.output).shape();
}

Classification PairLoss::as_classes(const Pair& pair) const {
  const Tensor logits = classes_last(pair, class_logits(pair.output, pair.form));
  const Shape rows(logits.shape().begin(), logits.shape().end() - 1);
  const Tensor target =
      is_one_hot(pair) ? argmax(cast(pair.target, DType::float32), -1) : pair.target;
  if (!shapes_match(target.shape(), rows) || is_floating(target.dtype())) {
    refuse(settings_["name"].text(),
           fmt::format("outputs {} need integer class numbers of shape {}, not {}; "
                       "store labels that way, {}or to predict numbers set 'loss: mse'",
                       to_string(pair.output.shape()), to_string(rows),
                       to_string(pair.target.type()), rows.size() > 1 ? "set 'class_axis', " : ""));
  }
  const int64_t ignored = settings_["ignore_index"].integer();
  const Tensor labels = flatten(cast(target, DType::int64));
  const Tensor is_ignored = equal(labels, ignored);
  return {reshape(logits, {labels.count(), logits.size(-1)}), where(is_ignored, 0, labels),
          where(is_ignored, 0, flatten(spread(pair.weights, rows)))};
}

Classification PairLoss::as_yes_or_no(const Pair& pair) const {
  const Regression numbers = as_numbers(pair);
  const std::optional<int> axis = numbers.output_axis;
  const auto as_rows = [&](const Tensor& x) { return flatten(axis ? move_axis(x, *axis, -1) : x); };
  const Tensor yes = as_rows(binary_logits(pair.output, pair.form));
  Tensor weights = as_rows(numbers.weights);
  const Tensor targets = as_rows(numbers.targets);
  if (const Setting* ignored = settings_.find("ignore_index"))
    weights = where(equal(targets, ignored->integer()), 0, weights);
  return {stack({zeros(yes.type()), yes}, 1), cast(targets > 0.5, DType::int64), weights,
          axis ? pair.output.size(*axis) : 1};
}

TargetRange PairLoss::class_range(const Pair& pair) const {
  TargetRange range = unit_range(pair);
  range.classes = classes_last(pair, pair.output).size(-1);
  range.is_one_hot = is_one_hot(pair);
  return range;
}

TargetRange PairLoss::unit_range(const Pair& pair, double least) const {
  TargetRange range{.target = pair.target_index, .least = least};
  if (const Setting* ignored = settings_.find("ignore_index")) range.ignored = ignored->integer();
  return range;
}

}  // namespace tutti
