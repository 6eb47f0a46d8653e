#pragma once

// The architectures of Hugging Face's transformers. Each is built from its `config.json`, in a file
// named after the `model_type`, and its modules have the names of the checkpoint's weights.

#include <memory>

#include "autograd/model_source.h"
#include "autograd/module.h"
#include "models/layers/initializers.h"
#include "models/transformers/hf_config.h"

namespace tutti {

/// A linear classifier at a model's end.
struct Classifier {
  int64_t outputs = 0;
  bool is_per_token = false;
};

class HfModel : public Module {
 public:
  /// What transformers calls it and its parts.
  struct Names {
    std::string family;      ///< What its classes begin with, such as "Llama".
    std::string body;        ///< The module that is all but the head, such as "model".
    std::string last_layer;  ///< The module that gives the logits.
    bool takes_images = false;
  };

  /// What a model is built from.
  struct Blueprint {
    HfConfig& config;
    std::optional<Classifier> classifier;  ///< Only a decoder does without.
    TensorTypes samples;
  };

  /// The one that a model is, or that its adapters wrap. Null if there is none.
  static HfModel* in(Module& model);

  const Setting& config() const { return config_; }
  const Names& names() const { return names_; }
  const std::optional<Classifier>& classifier() const { return classifier_; }
  /// The class that loads it, such as "LlamaForCausalLM".
  std::string architecture() const;
  /// The other name of the embedding, if the output layer is tied to it.
  virtual std::map<std::string, std::string> tied_names() const { return {}; }

  /// For each class, its row in the stored classifier. Empty if that has no names for them.
  const std::vector<int64_t>& stored_rows() const { return stored_rows_; }
  void set_stored_rows(std::vector<int64_t> rows) { stored_rows_ = std::move(rows); }

  /// A classifier's layers, with BERT's pooler.
  Variables fresh_state() const override;

  const ModelSource& source() const override { return source_ ? *source_ : Module::source(); }
  void set_source(std::shared_ptr<const ModelSource> source) { source_ = std::move(source); }

 protected:
  HfModel(const Blueprint& blueprint, Names names);

 private:
  Setting config_;
  Names names_;
  std::optional<Classifier> classifier_;
  std::vector<int64_t> stored_rows_;
  std::shared_ptr<const ModelSource> source_;
};

/// The one that a config's `architectures` names, if any.
std::optional<Classifier> own_classifier(HfConfig& config);

/// Without a `classifier`, the model has its own head.
std::unique_ptr<HfModel> build_hf_model(const Setting& keys, std::optional<Classifier> classifier,
                                        const TensorTypes& samples);

}  // namespace tutti
