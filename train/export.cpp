#include "train/export.h"

#include <fmt/format.h>

#include "core/error.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/setting_json.h"
#include "io/onnx/export.h"
#include "train/imported.h"

namespace tutti {

void export_model(const Task& task, const Setting& config, const Preparation& preparation,
                  int64_t step, const std::filesystem::path& path) {
  const Setting* loss = &config["loss"];
  while ((*loss)["name"].is("sum")) loss = &(*loss)["terms"].items().front();
  std::map<std::string, std::string> metadata{{kPreparationKey, to_json(preparation)},
                                              {kLossKey, to_json(*loss)},
                                              {"tutti.step", std::to_string(step)}};
  if (!preparation.class_names.empty())
    metadata["tutti.classes"] = fmt::to_string(fmt::join(preparation.class_names, "\n"));
  const Task::Product product = task.product();
  if (const ImportedModel* imported = as_imported(product.module))
    return imported->save(metadata, path);
  export_onnx(product.module, product.inputs, metadata, path);
}

void export_weights(Module& model, const std::filesystem::path& path) {
  NamedTensors tensors;
  if (const ImportedModel* imported = as_imported(model)) {
    tensors = imported->state_dict();
  } else {
    for (const Variable& variable : model.state()) tensors[variable.name()] = variable.data();
  }
  replace_safetensors(path, tensors);
}

void rehearse_export(const Task& task, const Setting& config) {
  const Task::Product product = task.product();
  if (as_imported(product.module) != nullptr) return;
  try {
    rehearse_onnx_export(product.module, product.inputs);
  } catch (const Error& obstacle) {
    const Setting* context = config["model"].find("context");
    const bool may_fix_length = config["model"]["name"].is("sequential") && !context->is_null();
    config["model"].reject(
        fmt::format("it could be trained, but not written as ONNX: {}{}", obstacle.what(),
                    may_fix_length ? "; without 'context', only one length is exported" : ""));
  }
}

}  // namespace tutti
