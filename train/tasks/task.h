#pragma once

// A task joins a model, its data's fields and its losses, much as a `LightningModule` does.
// Training and evaluation reach the model through it.

#include <memory>
#include <optional>
#include <string>

#include "autograd/module.h"
#include "io/data/dataset/dataset.h"
#include "models/losses/loss.h"

#pragma GCC visibility push(default)
namespace tutti {

class Pipeline;
struct Graph;

/// A loss and the parameters that are trained to minimise it. Each step takes a task's objectives
/// in turn, each with an update of its own, on the same batch.
struct Objective {
  std::string name;  ///< Empty if it is the only one.
  Variables parameters;

  /// What its loss is called among the metrics.
  std::string loss_key() const { return name.empty() ? "loss" : name + "_loss"; }
};

/// The results of a micro-batch under one objective.
struct Assessment {
  LossTerms loss;
  std::optional<Classification> classification;
  std::optional<Regression> regression;
  Tensors memory;  ///< For the next step, if it was given any.
  std::vector<TargetRange> target_ranges;
  /// The regression's outputs less its targets, taken before a large mean could round them.
  Tensor errors;
  Tensor deviations;  ///< Likewise its targets less a constant near their mean.
};

/// Something that a model has made, for people to look at.
struct Sample {
  std::string extension;  ///< Such as ".png".
  std::string content;
};

/// What a model is trained to do. A batch reaches it as a program's arguments: one for each field,
/// then the samples' weights. It leaves any after those alone.
class Task {
 public:
  struct Parts {
    const Setting& config;  ///< Whole and resolved.
    Fields fields;
    std::unique_ptr<Module> model;
    const Preparation* preparation = nullptr;  ///< Of the training set, if it is known.
  };
  /// The module that goes into `model.onnx`, and the types of one sample's inputs to it.
  struct Product {
    Module& module;
    TensorTypes inputs;
  };

  virtual ~Task() = default;

  Module& model() const { return *model_; }
  /// The config's `model`, to reject.
  const Setting& model_settings() const { return model_settings_; }
  const Fields& fields() const { return fields_; }
  /// See `names_of_outputs`.
  const std::vector<std::string>& label_names() const { return label_names_; }
  /// See `Preparation::some_labels`. Empty if the training set is not known.
  const std::vector<int64_t>& some_labels() const { return some_labels_; }
  /// A `length` replaces that of the fields that are padded or packed.
  TensorTypes argument_types(int64_t samples, std::optional<int64_t> length = std::nullopt) const;

  virtual std::vector<Objective> objectives() const { return {{"", model().parameters()}}; }
  /// Whether one objective's gain is another's loss, so that their sum measures no progress.
  virtual bool has_opposed_objectives() const { return false; }
  /// Whether the config's `loss` tells what the product's outputs mean.
  virtual bool follows_loss() const { return true; }
  /// The types, for one sample, of what each position of the batch hands on to the next step.
  virtual TensorTypes memory_types() const { return {}; }
  /// Without `memory`, every sample starts afresh.
  virtual Assessment assess(size_t objective, const Tensors& arguments,
                            const Tensors& memory = {}) const = 0;
  /// Traces `assess` for its types alone.
  void dry_run(size_t objective, int64_t samples,
               const std::function<void(const Assessment&)>& inspect) const;

  /// The model's, in the order in which the forward pass first uses them.
  Variables parameters_by_use() const;
  /// See `Loss::gathers_batch`.
  virtual bool gathers_batch() const { return false; }
  /// A frozen model that only training runs, and that is no part of the run's state. May be null.
  virtual Module* teacher() const { return nullptr; }

  virtual Product product() const = 0;
  /// What `eval.metrics` stands for by default, besides the accuracy of a classification.
  virtual std::vector<std::string> usual_metrics() const { return {}; }
  virtual bool measures_accuracy() const { return true; }
  virtual bool makes_samples() const { return false; }
  /// The model is on the back end. Equal weights and seeds give equal samples.
  virtual Sample make_sample(int64_t seed, Backend& backend) const;

  /// Throws an `InputError` unless the model, the loss and all the data's numbers fit together.
  virtual void check(const Pipeline& data, int64_t samples) const;
  /// What `check` has found that the loss takes.
  const std::vector<TargetRange>& target_ranges() const { return target_ranges_; }
  /// What `check` has found for `Preparation::output_forms`.
  virtual Setting output_forms() const { return {}; }
  /// Runs the model, still on the CPU, on a sample or two. Throws an `InputError` if training it
  /// would mean nothing, and returns warnings of what is only doubtful.
  virtual std::vector<std::string> probe(const Pipeline& /*data*/) const { return {}; }

 protected:
  explicit Task(Parts& parts);

  const Tensor& sample_weights(const Tensors& arguments) const { return arguments[fields_.size()]; }

 private:
  void check_buckets(const Pipeline& data, size_t objective, int64_t samples) const;
  void check_targets(const TargetRange& range, const Pipeline& data) const;
  void check_tokens(const Graph& graph, const Pipeline& data) const;

  mutable std::vector<TargetRange> target_ranges_;
  Setting model_settings_;
  Fields fields_;
  std::unique_ptr<Module> model_;
  std::vector<std::string> label_names_;
  std::vector<int64_t> some_labels_;
};

/// The choices for `task`.
Registry<Task, Task::Parts&>& tasks();

/// Builds and initialises the model and the task of a whole resolved config.
std::unique_ptr<Task> make_task(const Setting& config, const Fields& fields,
                                const Preparation* preparation = nullptr);

/// The types of one sample's inputs.
TensorTypes input_types(const Fields& fields);

}  // namespace tutti
#pragma GCC visibility pop
