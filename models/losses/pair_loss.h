#pragma once

// The base of the built-in classification and regression losses.

#include "models/losses/loss.h"

namespace tutti {

/// A loss between one output and one target, which its keys `output` and `target` pick, times its
/// key `factor`.
class PairLoss : public Loss {
 public:
  LossTerms compute(const Prediction& prediction) const final;
  /// Those keys, after the loss's own.
  static Options options(Options own = {});

 protected:
  struct Pair {
    Tensor output;  ///< float32
    Tensor target;
    Tensor weights;  ///< Of the samples.
    size_t target_index;
    OutputForm form;
  };

  explicit PairLoss(Setting settings) : settings_(std::move(settings)) {}

  virtual WeightedSum compare(const Pair& pair) const = 0;

  const Setting& settings() const { return settings_; }
  Pair pick(const Prediction& prediction) const;
  /// For an output and a target of one shape.
  Regression as_numbers(const Pair& pair) const;
  /// A tensor of the output's shape with its classes on the last axis, as the key `class_axis`
  /// says.
  Tensor classes_last(const Pair& pair, const Tensor& x) const;
  /// For a target of class numbers, of which the key `ignore_index` names one that does not count.
  Classification as_classes(const Pair& pair) const;
  /// For binary classification, where a target above one half is the positive class.
  Classification as_yes_or_no(const Pair& pair) const;
  /// What `as_classes` needs of the target.
  TargetRange class_range(const Pair& pair) const;
  /// From `least` to 1, or the key `ignore_index` if there is one.
  TargetRange unit_range(const Pair& pair, double least = 0) const;

 private:
  /// Whether the targets have a last axis of classes, as Keras's `to_categorical` gives.
  bool is_one_hot(const Pair& pair) const;

  Setting settings_;
};

Option class_axis_option();
Option from_logits_option();
Option ignore_index_option();

/// The place of the tensor that a key names, or of the only one if the key is null.
size_t pick_named(const Setting& key, const std::vector<std::string>& names, size_t count);

/// Each sample's weight, for each of its elements.
Tensor spread(const Tensor& weights, const Shape& shape);

void add_classification_losses(Registry<Loss>& registry);
void add_regression_losses(Registry<Loss>& registry);
void add_contrastive_loss(Registry<Loss>& registry);
void add_own_loss(Registry<Loss>& registry);

}  // namespace tutti
