#include "train/imported.h"

#include "core/error.h"
#include "models/networks.h"

namespace tutti {

Registry<Module, const TensorTypes&>& models() {
  static Registry<Module, const TensorTypes&>& registry = []() -> auto& {
    networks().add(ImportedModel::entry(), [](const Setting& settings, const TensorTypes& samples) {
      return std::make_unique<ImportedModel>(settings, samples);
    });
    return networks();
  }();
  return registry;
}

Setting settings_for_onnx(const std::filesystem::path& file) {
  const Setting path = Setting::from_path(std::filesystem::absolute(file));
  return resolve(option::component("model", {}, models()), Setting::map({{"onnx", path}}));
}

void require_trainable(Module& model, const Setting& settings) {
  try {
    if (const ImportedModel* imported = as_imported(model)) imported->require_trainable();
  } catch (const InputError& obstacles) {
    settings["onnx"].reject(obstacles.what());
  }
}

void use_kept_model(Setting& config, const RunFolder& run) {
  Setting model = config["model"];
  if (!model["name"].is("onnx") || !std::filesystem::exists(run.imported_model())) return;
  model.set("onnx", Setting::from_path(std::filesystem::absolute(run.imported_model())));
  config.set("model", model);
}

}  // namespace tutti
