#pragma once

// Training and fine-tuning of ONNX models: what `model.onnx` in a config builds. Its stages are in
// import/.

#include "autograd/model_source.h"
#include "autograd/module.h"
#include "core/options/registry.h"
#include "io/onnx/import/restore/roles.h"

namespace tutti::onnx_import {

/// An ONNX file as a module to train. It computes in float32, whatever floats the file declares.
class ImportedModel final : public Module, public ModelSource {
 public:
  /// The name and the options that the settings follow.
  static Catalog::Entry entry();

  /// `samples` holds the types of one sample's inputs, as far as they are known. Every fault is an
  /// `InputError`.
  ImportedModel(const Setting& settings, const TensorTypes& samples);
  ImportedModel(OnnxModel original, const Setting& settings, const TensorTypes& samples);

  std::vector<std::string> input_names() const override;
  std::vector<std::string> output_names() const override;

  const ModelSource& source() const override { return *this; }
  /// A new head, and what is reinitialised.
  Variables fresh_state() const override;

  bool is_file() const override { return true; }
  std::string fingerprint() const override { return fingerprint_; }
  Names warnings() const override { return warnings_; }
  void require_trainable() const override;
  void require_whole_parameters() const override;
  bool rescales_levels() const override;
  std::map<std::string, Shape> zero_rows() const override;
  Names aliases_of(const std::string& name) const override;
  std::map<std::string, Tensor> constants() const override;
  void save_original(const std::filesystem::path& path) const override {
    write_model(original_, path);
  }
  void save_trained(const std::map<std::string, std::string>& metadata,
                    const std::filesystem::path& path) const override;

  /// The model as it trains, but with its first weights.
  const OnnxModel& edited() const { return model_; }
  const std::vector<Role>& roles() const { return roles_; }
  /// Calls the model, with all its floats of the given type.
  Tensors run(const Tensors& inputs, DType float_type) const;

 private:
  struct Weight {
    Role role;
    Variable variable;
    bool is_asked_for = false;  ///< Whether `model.train` names it.
    bool is_fresh = false;
  };

  Tensors forward_all(const Tensors& inputs) override { return run(inputs, DType::float32); }
  Names edit(const Setting& settings, const TensorTypes& samples);
  void add_weights(const Setting& settings, const Names& head);
  void load_constants();

  OnnxModel original_;
  std::string fingerprint_;
  OnnxModel model_;
  std::optional<Restoration> restoration_;  ///< Unless the file is taken verbatim.
  Names warnings_;
  std::vector<Role> roles_;
  std::vector<Weight> weights_;
};

}  // namespace tutti::onnx_import
