#include "train/export.h"

#include <fmt/format.h>

#include "core/error.h"
#include "io/onnx/export.h"
#include "train/imported.h"

namespace tutti {

void export_model(const Task& task, const Setting& config, int64_t step,
                  const std::filesystem::path& path) {
  const Setting& data = config["data"];
  const Setting& transforms =
      data[data["eval_transforms"].is_null() ? "transforms" : "eval_transforms"];
  std::map<std::string, std::string> metadata{{"tutti.data_format", data["train"]["format"].text()},
                                              {"tutti.transforms", to_string(transforms)},
                                              {"tutti.step", std::to_string(step)}};
  if (const std::vector<std::string> names = class_names(task.fields()); !names.empty())
    metadata["tutti.classes"] = fmt::to_string(fmt::join(names, "\n"));
  const Task::Product product = task.product();
  if (const ImportedModel* imported = as_imported(product.module))
    return imported->save(metadata, path);
  export_onnx(product.module, product.inputs, metadata, path);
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
