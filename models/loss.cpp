#include "models/loss.h"

#include <fmt/core.h>

#include "core/context.h"
#include "core/ops.h"

namespace tutti {
namespace {

void require_one_pair(std::string_view loss, const Prediction& prediction) {
  if (prediction.outputs.size() != 1 || prediction.targets.size() != 1) {
    refuse(loss, fmt::format("it takes one output and one target, not {} and {}",
                             prediction.outputs.size(), prediction.targets.size()));
  }
}

/// Whether the shapes are equal, or are [N] and [N, 1]. Broadcasting would hide mistakes.
bool shapes_match(const Shape& a, const Shape& b) {
  const auto as_column = [](const Shape& shape) {
    return shape.size() == 1 ? Shape{shape[0], 1} : shape;
  };
  return as_column(a) == as_column(b);
}

/// Each sample's weight, for each of its elements.
Tensor spread(const Tensor& weights, const Shape& shape) {
  Shape column(shape.size(), 1);
  column[0] = shape[0];
  return broadcast_to(reshape(weights, column), shape);
}

/// A term of weight 0 counts for nothing, even if it is not finite.
WeightedSum weighted(const Tensor& terms, const Tensor& weights) {
  return {sum(where(weights > 0, terms * weights, 0)), sum(weights)};
}

class CrossEntropy final : public Loss {
 public:
  explicit CrossEntropy(const Setting& settings) : ignored_(settings["ignore_index"].integer()) {
    if (!settings["class_axis"].is_null())
      class_axis_ = static_cast<int>(settings["class_axis"].integer());
  }

  WeightedSum compute(const Prediction& prediction) const override {
    const Classification rows = *classification(prediction);
    return weighted(cross_entropy(rows.logits, rows.labels), rows.weights);
  }

  std::optional<Classification> classification(const Prediction& prediction) const override {
    require_one_pair(kName, prediction);
    const Tensor logits = classes_last(prediction.outputs[0]);
    const Tensor& target = prediction.targets[0];
    const Shape rows(logits.shape().begin(), logits.shape().end() - 1);
    if (!shapes_match(target.shape(), rows) || is_floating(target.dtype())) {
      refuse(kName, fmt::format("outputs {} need integer class numbers of shape {}, not {}; "
                                "store labels that way, or to predict numbers set 'loss: mse'",
                                to_string(prediction.outputs[0].shape()), to_string(rows),
                                to_string(target.type())));
    }
    const Tensor labels = flatten(cast(target, DType::int64));
    const Tensor is_ignored = equal(labels, ignored_);
    return Classification{reshape(cast(logits, DType::float32), {labels.count(), logits.size(-1)}),
                          where(is_ignored, 0, labels),
                          where(is_ignored, 0, flatten(spread(prediction.weights, rows))),
                          ignored_};
  }

 private:
  static constexpr std::string_view kName = "cross_entropy";

  Tensor classes_last(const Tensor& output) const {
    if (!class_axis_ && output.rank() > 3) {
      refuse(kName, fmt::format("say which axis of {} holds the classes, with 'loss.class_axis'",
                                to_string(output.shape())));
    }
    const int axis = resolve_axis(kName, class_axis_.value_or(-1), output.shape());
    if (axis == 0)
      refuse(kName, fmt::format("the first axis of {} holds samples, not classes",
                                to_string(output.shape())));
    return move_axis(output, axis, -1);
  }

  int64_t ignored_;
  std::optional<int> class_axis_;
};

class MeanSquaredError final : public Loss {
 public:
  WeightedSum compute(const Prediction& prediction) const override {
    require_one_pair("mse", prediction);
    const Tensor output = cast(prediction.outputs[0], DType::float32);
    const Tensor target = cast(prediction.targets[0], DType::float32);
    if (!shapes_match(output.shape(), target.shape())) {
      refuse("mse",
             fmt::format("outputs {} and targets {} differ in shape; set 'model.outputs' to the "
                         "number of targets of a sample",
                         to_string(output.shape()), to_string(target.shape())));
    }
    return weighted(square(output - reshape(target, output.shape())),
                    spread(prediction.weights, output.shape()));
  }
};

}  // namespace

Registry<Loss>& losses() {
  static auto registry = [] {
    Registry<Loss> known("loss");
    known.add(
        {"cross_entropy",
         "Softmax and negative log-likelihood, against class numbers.",
         {option::integer("ignore_index", "A label that counts for nothing.").defaults_to(-100),
          option::integer(
              "class_axis",
              "The outputs' axis of classes. Required above three axes, and else the last.")
              .defaults_to(nullptr)
              .at_least(-kMaxRank)
              .below(kMaxRank)}},
        [](const Setting& settings) { return std::make_unique<CrossEntropy>(settings); });
    known.add({"mse", "Mean squared error over all elements."},
              [](const Setting&) { return std::make_unique<MeanSquaredError>(); });
    return known;
  }();
  return registry;
}

}  // namespace tutti
