#pragma once

// Supervised learning: the task of classification, regression and segmentation.

#include "train/tasks/task.h"

namespace tutti {

/// The model's outputs against the data's targets, under the config's `loss`.
///
/// Fields go to the model's inputs by name. Where the data has one input, or the model has not
/// named its own, they go in order.
class Supervised : public Task {
 public:
  explicit Supervised(Parts& parts);

  Assessment assess(size_t objective, const Tensors& arguments,
                    const Tensors& memory) const override;
  Product product() const override;
  /// The first data that it checks also decides whether labels are shifted, and any form of an
  /// output that depends on the data and is not recorded.
  void check(const Pipeline& data, int64_t samples) const override;
  Setting output_forms() const override;
  /// Refuses a model whose result depends on how much padding a text has.
  std::vector<std::string> probe(const Pipeline& data) const override;
  bool gathers_batch() const override { return loss_->gathers_batch(); }

 protected:
  const Loss& loss() const { return *loss_; }
  const Setting& loss_settings() const { return loss_settings_; }
  Tensors inputs_among(const Tensors& arguments) const;
  Prediction prediction_of(Tensors outputs, const Tensors& arguments) const;
  /// Replaces the forms that were guessed for a model with those that real samples give.
  void settle_forms(std::vector<OutputForm>& forms, Module& module, const Pipeline& data) const;
  /// Refuses a model that the loss could read in several ways, or whose `padding_idx` is in doubt.
  void require_one_meaning(const Pipeline& data) const;
  /// What is minimised, given the model's inputs and what it made of them.
  virtual LossTerms loss_terms(const Tensors& inputs, const Prediction& prediction,
                               const Tensors& arguments) const;

 private:
  std::vector<size_t> bind_inputs(bool takes_targets) const;
  void refuse_regression_on_classes() const;
  void require_every_column() const;
  void require_unbounded_output() const;

  Setting loss_settings_;
  std::unique_ptr<Loss> loss_;
  std::vector<size_t> input_fields_;  ///< For each of the model's inputs.
  mutable std::vector<OutputForm> output_forms_;
  mutable bool are_forms_settled_ = false;
  bool is_measured_;  ///< A model's own loss has metrics only if the config lists some.
  bool checks_padding_ = false;
  bool is_of_table_ = false;
  std::optional<int64_t> ignored_label_;  ///< If the loss is on class numbers.
  mutable std::optional<bool> has_one_hot_targets_;
  mutable std::optional<bool> shifts_labels_;  ///< Whether each place predicts the next one's.
};

}  // namespace tutti
