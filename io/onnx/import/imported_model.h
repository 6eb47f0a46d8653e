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
  const Names& warnings() const { return warnings_; }
  /// Throws an `InputError` that lists what would not train as in the source model, and what the
  /// file leaves open and no key has decided. Call it once the parameters are frozen.
  void require_trainable() const;

  /// The other names of a tied parameter.
  Names aliases_of(const std::string& name) const;
  /// A new head, adapters and what is reinitialised: the state that no file of weights need have.
  Variables fresh_state() const;
  /// The source model's tensors that are no part of the state. Those that the graph does not read
  /// are undefined.
  std::map<std::string, Tensor> constants() const;
  /// All tensors under the source model's names, with any adapters merged.
  std::map<std::string, Tensor> state_dict() const;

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
    bool is_asked_for = false;  ///< Whether `model.train` names it.
    bool is_fresh = false;
  };

  Tensors forward_all(const Tensors& inputs) override { return run(inputs, DType::float32); }
  Names edit(const Setting& settings, const TensorTypes& samples);
  void add_weights(const Setting& settings, const Names& head);
  void add_adapters(const Setting& lora, const Variables& exempt);
  Tensor value_of(const Weight& weight) const;

  OnnxModel original_;
  std::string fingerprint_;
  OnnxModel model_;
  std::optional<Restoration> restoration_;  ///< Unless the file is taken verbatim.
  Names warnings_;
  std::vector<Role> roles_;
  std::vector<Weight> weights_;
  double adapter_scale_ = 0;
};

}  // namespace tutti::onnx_import
