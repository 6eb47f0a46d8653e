#include "train/state/exporters.h"

#include <fmt/format.h>
#include "autograd/model_source.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/dataset/setting_json.h"
#include "io/files/file.h"
#include "io/onnx/export.h"

namespace tutti {
namespace {

std::map<std::string, std::string> metadata_of(const TrainedModel& trained) {
  const Setting* loss = &trained.loss;
  while ((*loss)["name"].is("sum")) loss = &(*loss)["terms"].items().front();
  std::map<std::string, std::string> metadata{{kPreparationKey, to_json(trained.preparation)},
                                              {kLossKey, to_json(*loss)},
                                              {"tutti.step", std::to_string(trained.step)}};
  if (const auto& names = trained.preparation.class_names; !names.empty())
    metadata["tutti.classes"] = fmt::to_string(fmt::join(names, "\n"));
  return metadata;
}

class OnnxExporter final : public Exporter {
  std::optional<std::string> obstacle(const Task& task) const override {
    const Task::Product product = task.product();
    if (product.module.source().is_file()) return std::nullopt;
    try {
      dry_run_onnx_export(product.module, product.inputs);
    } catch (const Error& error) {
      const Setting* context = task.model_settings().find("context");
      const bool may_fix_length =
          task.model_settings()["name"].is("sequential") && !context->is_null();
      return error.what() +
             std::string(may_fix_length ? "; without 'context', only one length is exported" : "");
    }
    return std::nullopt;
  }

  void write(const TrainedModel& trained, const std::filesystem::path& path) const override {
    const Task::Product product = trained.task.product();
    product.module.with_adapters_merged([&](Module& merged) {
      if (merged.source().is_file())
        return merged.source().save_trained(metadata_of(trained), path);
      export_onnx(merged, product.inputs, metadata_of(trained), path);
    });
  }
};

class SafetensorsExporter final : public Exporter {
  void write(const TrainedModel& trained, const std::filesystem::path& path) const override {
    replace_safetensors(path, state_dict(trained.task.model()));
  }
};

}  // namespace

Registry<Exporter>& exporters() {
  static auto registry = [] {
    Registry<Exporter> known("export format");
    known.add({"onnx", "The graph and its weights, with how its inputs are prepared."},
              [](const Setting&) { return std::make_unique<OnnxExporter>(); });
    known.add({"safetensors", "The weights alone, for `load_state_dict`."},
              [](const Setting&) { return std::make_unique<SafetensorsExporter>(); });
    return known;
  }();
  return registry;
}

std::unique_ptr<Exporter> exporter_for(const std::filesystem::path& path) {
  for (const std::string& name : exporters().names()) {
    if (has_extension(path, ("." + name).c_str())) return exporters().create(name);
  }
  return exporters().create("onnx");
}

NamedTensors state_dict(Module& model) {
  model.source().require_whole_parameters();
  NamedTensors tensors = model.source().constants();
  std::erase_if(tensors, [](const auto& entry) { return !entry.second.defined(); });
  model.with_adapters_merged([&](Module& merged) {
    for (const Variable& variable : merged.state()) {
      // The weights that are merged last only for this call.
      const Tensor value = tensors[variable.name()] =
          &merged == &model ? variable.data() : variable.data().clone();
      for (const std::string& alias : merged.source().aliases_of(variable.name()))
        tensors[alias] = value;
    }
  });
  return tensors;
}

}  // namespace tutti
