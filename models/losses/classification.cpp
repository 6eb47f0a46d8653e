#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "models/losses/logits.h"
#include "models/losses/output_form.h"
#include "models/losses/pair_loss.h"

namespace tutti {
namespace {

/// bool [rows, classes]
Tensor is_label(const Classification& rows) {
  return equal(iota(rows.logits.size(1)), unsqueeze(rows.labels, 1));
}

/// From a list, or from a map by the classes' numbers in which any others count 1.
Tensor per_class(const Setting& list, int64_t count) {
  const bool is_map = list.kind() == Setting::Kind::map;
  std::vector<double> numbers = is_map ? std::vector<double>(count, 1) : list.reals();
  for (const std::string& key : list.keys()) {
    int64_t label = 0;
    while (label < count && std::to_string(label) != key) ++label;
    if (label == count) {
      refuse("loss", fmt::format("'{}' has the class '{}', but those are 0 to {}", list.name(), key,
                                 count - 1));
    }
    numbers[label] = list[key].real();
  }
  if (std::ssize(numbers) != count) {
    refuse("loss",
           fmt::format("'{}' has {} numbers for {} classes", list.name(), numbers.size(), count));
  }
  return Tensor::from({count}, std::vector<float>(numbers.begin(), numbers.end()));
}

class CrossEntropy final : public PairLoss {
 public:
  explicit CrossEntropy(const Setting& settings) : PairLoss(settings) {}

  std::optional<Classification> classification(const Prediction& prediction) const override {
    return as_classes(pick(prediction));
  }
  std::vector<TargetRange> target_ranges(const Prediction& prediction) const override {
    return {class_range(pick(prediction))};
  }

 private:
  WeightedSum compare(const Pair& pair) const override {
    const Classification rows = as_classes(pair);
    const int64_t classes = rows.logits.size(1);
    const Setting& listed = settings()["class_weights"];
    const Tensor class_weights = listed.is_null() ? Tensor() : per_class(listed, classes);
    const Tensor nll = cross_entropy(rows.logits, where(equal(rows.weights, 0), -1, rows.labels));
    WeightedSum own = weighted(
        nll, listed.is_null() ? rows.weights : rows.weights * take(class_weights, 0, rows.labels));

    const double smoothing = settings()["label_smoothing"].real();
    if (smoothing == 0) return own;
    const Tensor surprises = -log_softmax(rows.logits, 1);
    const Tensor uniform = mean(listed.is_null() ? surprises : surprises * class_weights, {1});
    return {(own.sum * (1 - smoothing)) + (weighted(uniform, rows.weights).sum * smoothing),
            own.weight};
  }
};

class BinaryCrossEntropy final : public PairLoss {
 public:
  explicit BinaryCrossEntropy(const Setting& settings) : PairLoss(settings) {}

  std::optional<Classification> classification(const Prediction& prediction) const override {
    const Pair pair = pick(prediction);
    if (!pair.form.class_axis) return as_yes_or_no(pair);
    // A softmax chooses one class, whatever the loss.
    const Regression numbers = as_numbers(pair);
    const auto as_rows = [axis = *pair.form.class_axis](const Tensor& x) {
      return reshape(move_axis(x, axis, -1), {x.count() / x.size(axis), x.size(axis)});
    };
    return Classification{as_rows(class_logits(pair.output, pair.form)),
                          argmax(as_rows(numbers.targets), 1),
                          select(as_rows(numbers.weights), 1, 0)};
  }
  std::vector<TargetRange> target_ranges(const Prediction& prediction) const override {
    return {unit_range(pick(prediction))};
  }

 private:
  WeightedSum compare(const Pair& pair) const override {
    const auto [x, targets, weights, axis] = as_numbers(pair);
    const Tensor logits = binary_logits(x, pair.form);
    const Setting& given = settings()["pos_weight"];
    Tensor pull = targets;
    Tensor push = 1 - targets;
    if (given.kind() == Setting::Kind::scalar) {
      pull = pull * given.real();
    } else if (given.kind() == Setting::Kind::list) {
      pull = pull * per_class(given, x.size(-1));
    } else if (axis) {
      Shape along(x.rank(), 1);
      along[*axis] = x.size(*axis);
      pull = pull * reshape(per_class(given, x.size(*axis)), along);
    } else {  // One output stands for two classes, of which either may be named.
      const Tensor both = per_class(given, 2);
      pull = pull * select(both, 0, 1);
      push = push * select(both, 0, 0);
    }
    return weighted((pull * softplus(-logits)) + (push * softplus(logits)), weights);
  }
};

/// A loss that treats a single output as binary classification, and several as multi-class.
class BinaryOrMulticlass : public PairLoss {
 public:
  std::optional<Classification> classification(const Prediction& prediction) const override {
    return rows_of(pick(prediction));
  }
  std::vector<TargetRange> target_ranges(const Prediction& prediction) const override {
    const Pair pair = pick(prediction);
    return {is_binary(pair) ? unit_range(pair, least_no_) : class_range(pair)};
  }

 protected:
  BinaryOrMulticlass(const Setting& settings, double least_no)
      : PairLoss(settings), least_no_(least_no) {}

  bool is_binary(const Pair& pair) const {
    return pair.output.rank() == 1 || classes_last(pair, pair.output).size(-1) == 1;
  }
  Classification rows_of(const Pair& pair) const {
    return is_binary(pair) ? as_yes_or_no(pair) : as_classes(pair);
  }

 private:
  double least_no_;  ///< The least target that may stand for the negative class.
};

class Hinge final : public BinaryOrMulticlass {
 public:
  explicit Hinge(const Setting& settings) : BinaryOrMulticlass(settings, -1) {}

 private:
  WeightedSum compare(const Pair& pair) const override {
    const Classification rows = rows_of(pair);
    const Tensor own = gather(rows.logits, 1, unsqueeze(rows.labels, 1));
    Tensor shortfalls =
        where(is_label(rows), 0, relu(rows.logits - own + settings()["margin"].real()));
    if (settings()["p"].integer() == 2) shortfalls = square(shortfalls);
    return weighted(is_binary(pair) ? sum(shortfalls, {1}) : mean(shortfalls, {1}), rows.weights);
  }
};

/// It is taken for each sample alone, so that it does not depend on how the batch is cut.
class Dice final : public BinaryOrMulticlass {
 public:
  explicit Dice(const Setting& settings) : BinaryOrMulticlass(settings, 0) {}

 private:
  WeightedSum compare(const Pair& pair) const override {
    const Classification rows = rows_of(pair);
    const int64_t samples = pair.weights.size(0);
    const int64_t places = samples == 0 ? 0 : rows.labels.count() / samples;
    const Tensor counts = unsqueeze(rows.weights > 0, 1);
    const auto totals = [&](const Tensor& x) {
      const Tensor each = sum(reshape(where(counts, x, 0), {samples, places, x.size(1)}), {1});
      return is_binary(pair) ? slice(each, 1, 1, 2) : each;
    };
    // Probabilities count as they are, even if they do not add up to 1.
    const bool is_given = pair.form.kind == OutputForm::Kind::probabilities && !is_binary(pair);
    const Tensor predicted =
        is_given ? reshape(classes_last(pair, as_probabilities(pair.output, pair.form)),
                           rows.logits.shape())
                 : softmax(rows.logits, 1);
    const Tensor actual = cast(is_label(rows), DType::float32);
    const double smooth = settings()["smooth"].real();
    const Tensor overlap =
        ((2 * totals(predicted * actual)) + smooth) / (totals(predicted + actual) + smooth);
    return weighted(1 - mean(overlap, {1}), pair.weights);
  }
};

class KlDivergence final : public PairLoss {
 public:
  explicit KlDivergence(const Setting& settings) : PairLoss(settings) {}

  std::vector<TargetRange> target_ranges(const Prediction& prediction) const override {
    return {unit_range(pick(prediction))};
  }

 private:
  WeightedSum compare(const Pair& pair) const override {
    const Regression numbers = as_numbers(pair);
    const Tensor predicted = log_softmax(classes_last(pair, class_logits(pair.output, pair.form)));
    const Tensor actual = classes_last(pair, numbers.targets);
    const Tensor terms = sum(where(equal(actual, 0), 0, actual * (log(actual) - predicted)), {-1});
    return weighted(terms, pair.weights);
  }
};

template <typename Kind>
std::unique_ptr<Loss> make(const Setting& settings) {
  return std::make_unique<Kind>(settings);
}

}  // namespace

void add_classification_losses(Registry<Loss>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"cross_entropy", "Softmax and negative log-likelihood, against class numbers.",
       PairLoss::options(
           {ignore_index_option(), class_axis_option(), from_logits_option(),
            real("label_smoothing", "Fraction of each target that is spread over all classes.")
                .defaults_to(0)
                .at_least(0)
                .at_most(1),
            either("class_weights",
                   "How much a target of each class counts: in the order of the outputs, or by "
                   "name, where the others count 1.",
                   {list({}, {}, real().at_least(0)), named({}, {}, real().at_least(0))})
                .defaults_to(nullptr)})},
      make<CrossEntropy>);
  registry.add(
      {"binary_cross_entropy", "Each output against a target from 0 to 1.",
       PairLoss::options(
           {from_logits_option(),
            either(
                "pos_weight",
                "The weight of a positive target: one number, a list along the last axis, or one "
                "for each label by name. With one output, a name picks one of the two classes.",
                {real().at_least(0), list({}, {}, real().at_least(0)),
                 named({}, {}, real().at_least(0))})
                .defaults_to(1)})},
      make<BinaryCrossEntropy>);
  registry.add(
      {"hinge", "PyTorch's `MultiMarginLoss` on class numbers; for one output, an SVM's hinge.",
       PairLoss::options(
           {ignore_index_option(), class_axis_option(),
            real("margin", "The margin beyond which the loss is zero.").defaults_to(1).at_least(0),
            integer("p", "The power.").defaults_to(1).at_least(1).at_most(2)})},
      make<Hinge>);
  registry.add({"dice", "One minus the soft Dice overlap, as a mean over samples and classes.",
                PairLoss::options({ignore_index_option(), class_axis_option(), from_logits_option(),
                                   real("smooth", "Added to the numerator and the denominator.")
                                       .defaults_to(1)
                                       .above(0)})},
               make<Dice>);
  registry.add({"kl_divergence", "From target probabilities to the softmax of the outputs.",
                PairLoss::options({class_axis_option(), from_logits_option()})},
               make<KlDivergence>);
}

}  // namespace tutti
