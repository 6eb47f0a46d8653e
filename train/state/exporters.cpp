#include "train/state/exporters.h"

#include <fmt/format.h>
#include "autograd/model_source.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/dataset/setting_json.h"
#include "io/files/file.h"
#include "io/onnx/export.h"
#include "train/loading/hf_base.h"
#include "train/loading/weights_settings.h"
#include "train/state/hf_exporters.h"

namespace tutti {
namespace {

std::map<std::string, std::string> metadata_of(const TrainedModel& trained) {
  const bool follows_loss = trained.task.follows_loss();
  const Setting loss = follows_loss ? first_term(trained.loss) : Setting::map({{"name", "none"}});
  std::map<std::string, std::string> metadata{{kPreparationKey, to_json(trained.preparation)},
                                              {kLossKey, to_json(loss)},
                                              {"tutti.step", std::to_string(trained.step)}};
  if (const auto& names = trained.preparation.class_names; follows_loss && !names.empty())
    metadata["tutti.classes"] = fmt::to_string(fmt::join(names, "\n"));
  return metadata;
}

class OnnxExporter final : public Exporter {
  std::optional<std::string> obstacle(const Task& task,
                                      const Preparation& /*preparation*/) const override {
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
    LazyTensors tensors = state_dict(trained.task.model());
    // transformers wants to find 'format' in any metadata.
    std::map<std::string, std::string> metadata{{"format", "pt"},
                                                {kPreparationKey, to_json(trained.preparation)}};
    metadata.merge(shapeless_settings(trained.task.model_settings()));
    if (const HfModel* model = HfModel::in(trained.task.model()))
      store_classes_as_base(*model, tensors, metadata);
    if (has_extension(path, ".json"))
      return replace_sharded_safetensors(path, tensors, trained.shard_bytes, metadata);
    replace_safetensors(path, tensors, metadata);
  }
};

}  // namespace

const Setting& first_term(const Setting& loss) {
  if (!loss["name"].is("sum")) return loss;
  const std::vector<Setting>& terms = loss["terms"].items();
  const auto has_targets = [](const Setting& term) { return !term["name"].is("contrastive"); };
  const auto found = std::ranges::find_if(terms, has_targets);
  return first_term(found != terms.end() ? *found : terms.front());
}

Registry<Exporter>& exporters() {
  static auto registry = [] {
    Registry<Exporter> known("export format");
    known.add({"onnx", "The graph and its weights, with how its inputs are prepared."},
              [](const Setting&) { return std::make_unique<OnnxExporter>(); });
    known.add({"safetensors", "The weights alone, for `load_state_dict`."},
              [](const Setting&) { return std::make_unique<SafetensorsExporter>(); });
    add_hf_exporters(known);
    return known;
  }();
  return registry;
}

std::string format_of(const std::filesystem::path& path) {
  if (path.string().ends_with(".safetensors.index.json")) return "safetensors";
  for (const std::string& name : exporters().names()) {
    if (has_extension(path, ("." + name).c_str())) return name;
  }
  return "onnx";
}

LazyTensors state_dict(Module& model) {
  model.source().require_whole_parameters();
  LazyTensors tensors;
  for (const auto& [name, constant] : model.source().constants()) {
    if (constant.defined()) tensors[name] = constant;
  }
  model.with_adapters_merged([&](Module& merged) {
    for (const Variable& variable : merged.state()) {
      const LazyTensor value = tensors[variable.name()] =
          variable.lazy().cast(variable.type().dtype);
      for (const std::string& alias : merged.source().aliases_of(variable.name()))
        tensors[alias] = value;
    }
  });
  return tensors;
}

}  // namespace tutti
