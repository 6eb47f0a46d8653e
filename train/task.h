#pragma once

#include <memory>

#include "autograd/module.h"
#include "io/data/loader.h"
#include "models/loss.h"

namespace tutti {

/// A model and its loss, and how a batch reaches them as a program's arguments: the inputs, the
/// targets, then the samples' weights.
class Task {
 public:
  /// Builds both from a whole resolved config, for samples with the given fields.
  Task(const Setting& config, Fields fields);

  Module& model() const { return *model_; }
  const Loss& loss() const { return *loss_; }
  const Fields& fields() const { return fields_; }

  TensorTypes argument_types(int64_t samples) const;
  /// Replaces `arguments` by the batch's tensors, without allocating once it has held them.
  static void set_arguments(const Batch& batch, Tensors& arguments);
  /// Runs the model on such arguments. Any after the weights are left alone.
  Prediction predict(const Tensors& arguments) const;

  /// Throws an `InputError` unless the model, the loss and all the data's labels fit together.
  void check(const Pipeline& data, int64_t samples) const;

 private:
  Setting model_settings_;
  Fields fields_;
  size_t input_count_;
  std::unique_ptr<Module> model_;
  std::unique_ptr<Loss> loss_;
};

/// The types of one sample's inputs.
TensorTypes input_types(const Fields& fields);

}  // namespace tutti
