#pragma once

#include "autograd/module.h"
#include "core/options/registry.h"
#include "io/onnx/import/roles.h"

namespace tutti::onnx_import {

/// An ONNX file as a module to train. It computes in float32, whatever floats the file declares.
class ImportedModel final : public Module {
 public:
  /// The name and the options that the settings follow.
  static Catalog::Entry entry();

  /// `samples` holds the types of one sample's inputs, as far as they are known. Every fault is an
  /// `InputError`.
  ImportedModel(const Setting& settings, const TensorTypes& samples);
  ImportedModel(OnnxModel original, const Setting& settings, const TensorTypes& samples);

  std::vector<std::string> input_names() const override;
  std::vector<std::string> output_names() const override;

  /// The model as it was read.
  const OnnxModel& original() const { return original_; }
  const std::string& fingerprint() const { return fingerprint_; }
  /// The model as it trains, but with its first weights.
  const OnnxModel& edited() const { return model_; }
  const std::vector<Role>& roles() const { return roles_; }
  Names warnings() const;

  /// Makes each output that a Softmax ends give the logits, for a loss that takes those. The
  /// exported model keeps it. Throws an `InputError` if the only output's cannot be left out.
  void leave_out_softmax();
  /// Calls the model, with all its floats of the given type.
  Tensors run(const Tensors& inputs, DType float_type) const;
  /// Writes the edited model with the present weights, in their original types and with any
  /// adapters merged.
  void save(const std::map<std::string, std::string>& metadata,
            const std::filesystem::path& path) const;

 private:
  struct Weight {
    Role role;
    Variable variable;
    // A low-rank adapter adds `up` times `down`, scaled.
    Variable down;
    Variable up;
  };

  Tensors forward_all(const Tensors& inputs) override { return run(inputs, DType::float32); }
  Names edit(const Setting& settings, const TensorTypes& samples);
  void add_weights(const Setting& settings, const Names& head);
  void add_adapters(const Setting& lora, const Variables& exempt);
  Tensor value_of(const Weight& weight) const;

  OnnxModel original_;
  std::string fingerprint_;
  OnnxModel model_;
  Names outputs_;
  Names warnings_;
  std::vector<Role> roles_;
  std::vector<Weight> weights_;
  double adapter_scale_ = 0;
};

}  // namespace tutti::onnx_import
