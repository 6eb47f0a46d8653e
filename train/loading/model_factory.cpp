#include "train/loading/model_factory.h"

#include <fmt/core.h>

#include "core/base/error.h"
#include "core/options/name_pattern.h"
#include "io/onnx/imported_model.h"
#include "models/adapters/head.h"
#include "models/adapters/lora.h"
#include "models/networks/generative.h"
#include "models/networks/networks.h"
#include "train/loading/hf_base.h"
#include "train/loading/pretrained.h"

namespace tutti {

using onnx_import::ImportedModel;

Registry<Module, const TensorTypes&>& models() {
  static Registry<Module, const TensorTypes&>& registry = []() -> auto& {
    networks().add(ImportedModel::entry(), [](const Setting& settings, const TensorTypes& samples) {
      return std::make_unique<ImportedModel>(settings, samples);
    });
    add_hf_model(networks());
    return networks();
  }();
  return registry;
}

std::unique_ptr<Module> ready_to_fine_tune(std::unique_ptr<Module> model, const Setting& settings,
                                           const TensorTypes& samples,
                                           std::optional<int64_t> padding,
                                           const std::optional<CategoryEmbeddings>& embeddings) {
  const bool is_generative = dynamic_cast<GanModel*>(model.get()) != nullptr ||
                             dynamic_cast<VariationalAutoencoder*>(model.get()) != nullptr;
  const auto asks_for = [&](const char* key) {
    const bool is_asked = models().is_shared(settings, key) && !settings[key].is_null();
    if (is_asked && is_generative)
      settings[key].reject("a GAN or a VAE is two networks, and this is for one; remove it");
    return is_asked;
  };
  if (const Setting* own = settings.find("padding");
      own != nullptr && asks_for("head") && !own->is_null() && is_integer(samples.at(0).dtype))
    padding = own->integer();
  if (asks_for("head")) model = with_head(std::move(model), settings["head"], samples, padding);
  if (asks_for("lora")) {
    if (embeddings)
      settings["lora"].reject(
          "it does not go with a table's embeddings; use model.freeze, or in a first job raise "
          "data.train.max_one_hot");
    Variables exempt = matching(settings["train"], model->parameters());
    // What a file of weights does not fill is random, unless an ONNX file has filled it.
    for (const Variable& parameter : model->parameters()) {
      if (!model->source().is_file() && matches_any(settings["skip_weights"], parameter.name()))
        exempt.push_back(parameter);
    }
    model = with_lora(std::move(model), settings["lora"], exempt);
  }
  if (embeddings) model = with_embeddings(std::move(model), *embeddings);
  freeze_parameters(*model, settings);
  return model;
}

Setting settings_for_onnx(const std::filesystem::path& file) {
  const Setting path = Setting::from_path(std::filesystem::absolute(file));
  return resolve(option::component("model", {}, models()), Setting::map({{"onnx", path}}));
}

void require_trainable(const Module& model, const Setting& settings) {
  try {
    model.source().require_trainable();
  } catch (const InputError& obstacles) {
    settings["onnx"].reject(obstacles.what());
  }
}

void use_kept_model(Setting& config, const RunFolder& run) {
  Setting model = config["model"];
  std::error_code absent;
  if (const Setting* base = model.find("hf");
      base != nullptr && !exists(base->path(), absent) && exists(run.hf_model())) {
    if (!model["lora"].is_null()) {
      base->reject(
          fmt::format("the base of the run's adapters is gone; put it back, or use {}, in which "
                      "they are merged",
                      run.hf_model().string()));
    }
    model.set("hf", Setting::from_path(absolute(run.hf_model())));
    config.set("model", model);
  }
  if (!model["name"].is("onnx") || !std::filesystem::exists(run.imported_model())) return;
  model.set("onnx", Setting::from_path(std::filesystem::absolute(run.imported_model())));
  config.set("model", model);
}

}  // namespace tutti
