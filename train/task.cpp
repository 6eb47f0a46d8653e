#include "train/task.h"

#include <fmt/core.h>

#include "core/error.h"
#include "core/trace.h"
#include "models/networks.h"

namespace tutti {

TensorTypes input_types(const Fields& fields) {
  TensorTypes types;
  for (const Field& field : fields) {
    if (field.role == Field::Role::input) types.push_back(field.type);
  }
  return types;
}

Task::Task(const Setting& config, Fields fields)
    : model_settings_(config["model"]),
      fields_(std::move(fields)),
      input_count_(input_types(fields_).size()),
      model_(networks().create(model_settings_, input_types(fields_))),
      loss_(losses().create(config["loss"])) {
  model_->initialize(config["seed"].integer());
}

TensorTypes Task::argument_types(int64_t samples) const {
  TensorTypes types;
  for (const Field& field : fields_) types.push_back(field.type);
  types.push_back({DType::float32, {}});
  for (TensorType& type : types) type.shape.insert(type.shape.begin(), samples);
  return types;
}

void Task::set_arguments(const Batch& batch, Tensors& arguments) {
  arguments = batch.inputs;
  arguments.insert(arguments.end(), batch.targets.begin(), batch.targets.end());
  arguments.push_back(batch.weights);
}

Prediction Task::predict(const Tensors& arguments) const {
  const auto targets = arguments.begin() + static_cast<ptrdiff_t>(input_count_);
  const auto weights = arguments.begin() + std::ssize(fields_);
  return {model_->call({arguments.begin(), targets}), {targets, weights}, *weights};
}

void Task::check(const Pipeline& data, int64_t samples) const {
  std::optional<Classification> classification;
  try {
    trace(
        [&](const Tensors& arguments) {
          const Prediction prediction = predict(arguments);
          classification = loss_->classification(prediction);
          return Tensors{loss_->compute(prediction).sum};
        },
        argument_types(samples));
  } catch (const Error& misfit) {
    model_settings_.reject(
        fmt::format("it does not fit the data ({}): {}", to_string(fields_), misfit.what()));
  }
  if (!classification) return;
  try {
    check_labels(data.dataset(), input_count_, classification->logits.size(-1),
                 classification->ignored_label);
  } catch (const InputError& stray) {
    model_settings_.reject(fmt::format("{}, with 'model.outputs'", stray.what()));
  }
}

}  // namespace tutti
