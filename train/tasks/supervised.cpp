#include "train/tasks/supervised.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "train/imported.h"
#include "train/tasks/built_in.h"

namespace tutti {

Supervised::Supervised(Parts& parts) : Task(parts), loss_(losses().create(parts.config["loss"])) {
  const bool has_own_loss = parts.config["loss"]["name"].is("model");
  if (!has_own_loss && fields().back().role != Field::Role::target)
    parts.config["data"]["train"].reject("the loss needs something to compare with; add 'targets'");
  input_fields_ = bind_inputs(has_own_loss);
  ImportedModel* imported = as_imported(model());
  if (imported != nullptr && parts.config["loss"]["name"].is("cross_entropy"))
    imported->leave_out_softmax();
}

std::vector<size_t> Supervised::bind_inputs(bool takes_targets) const {
  const std::vector<std::string> names = model().input_names();
  std::vector<size_t> bound;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(fields(), name, &Field::name);
    if (found != fields().end()) bound.push_back(found - fields().begin());
  }
  const bool is_unnamed = names == std::vector<std::string>{"input"};
  if (!is_unnamed && bound.size() == names.size()) return bound;

  const size_t inputs = input_types(fields()).size();
  bound.resize(takes_targets ? fields().size() : inputs);
  if (!is_unnamed && (inputs > 1 || bound.size() != names.size())) {
    model_settings().reject(fmt::format(
        "it takes {}, but the data has ({}); name the fields after the model's inputs, as in "
        "'inputs: {{{}: FILE}}'",
        fmt::join(names, ", "), to_string(fields()), names.empty() ? "NAME" : names.front()));
  }
  std::iota(bound.begin(), bound.end(), 0);
  return bound;
}

Assessment Supervised::assess(size_t /*objective*/, const Tensors& arguments,
                              const Tensors& memory) const {
  Tensors inputs;
  for (const size_t field : input_fields_) inputs.push_back(arguments[field]);
  inputs.insert(inputs.end(), memory.begin(), memory.end());
  const Tensors results = model().call(inputs);
  const auto remembered = results.end() - std::ssize(memory);

  Prediction prediction{.outputs = {results.begin(), remembered},
                        .weights = sample_weights(arguments),
                        .output_names = model().output_names()};
  for (size_t i = 0; i < fields().size(); ++i) {
    if (fields()[i].role != Field::Role::target) continue;
    prediction.targets.push_back(arguments[i]);
    prediction.target_names.push_back(fields()[i].name);
  }
  return {loss_->compute(prediction),
          loss_->classification(prediction),
          loss_->regression(prediction),
          {remembered, results.end()}};
}

Task::Product Supervised::product() const {
  TensorTypes inputs;
  for (const size_t field : input_fields_) inputs.push_back(fields()[field].type);
  return {model(), inputs};
}

void add_supervised_task(Registry<Task, Task::Parts&>& registry) {
  registry.add(
      {"supervised", "The model's outputs against the data's targets, under `loss`."},
      [](const Setting&, Task::Parts& parts) { return std::make_unique<Supervised>(parts); });
}

}  // namespace tutti
