#include "train/state/hf_exporters.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "core/ops/ops.h"
#include "io/checkpoint/hf_folder.h"
#include "io/checkpoint/peft_adapter.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/recorded_preparation.h"
#include "io/files/file.h"
#include "models/transformers/hf_model.h"
#include "train/loading/hf_base.h"
#include "train/loading/model_factory.h"
#include "train/state/hf_image_processor.h"
#include "train/state/hf_tokenizer.h"

namespace tutti {
namespace {

using HfJson = nlohmann::ordered_json;

/// A hidden file with the names of the others.
constexpr const char* kListing = ".tutti";

std::string listing_of(const std::filesystem::path& folder) {
  std::set<std::string> names;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder))
    names.insert(file.filename());
  names.erase(kListing);
  return fmt::format("{}\n", fmt::join(names, "\n"));
}

void replace_export(const std::filesystem::path& path,
                    const std::function<void(const std::filesystem::path&)>& write) {
  replace_folder(path, [&](const std::filesystem::path& folder) {
    write(folder);
    write_file_atomically(folder / kListing, listing_of(folder));
  });
}

HfJson typed(const Setting& setting) {
  if (setting.is_null()) return nullptr;
  if (setting.kind() == Setting::Kind::scalar) {
    const HfJson parsed = HfJson::parse(setting.text(), nullptr, /*allow_exceptions=*/false);
    return parsed.is_number() || parsed.is_boolean() ? parsed : HfJson(setting.text());
  }
  const bool is_map = setting.kind() == Setting::Kind::map;
  HfJson json = is_map ? HfJson::object() : HfJson::array();
  for (size_t i = 0; i < setting.items().size(); ++i)
    (is_map ? json[setting.keys()[i]] : json[i]) = typed(setting.items()[i]);
  return json;
}

/// What `pipeline` goes by to turn logits into scores, as `tutti predict` goes by the loss.
const char* problem_type(const TrainedModel& trained, int64_t outputs) {
  const Setting& name = first_term(trained.loss)["name"];
  const auto on_classes = {"cross_entropy", "binary_cross_entropy", "hinge", "dice",
                           "kl_divergence"};
  if (trained.preparation.class_names.empty() &&
      std::ranges::none_of(on_classes, [&](const char* loss) { return name.is(loss); }))
    return "regression";
  return outputs == 1 || name.is("binary_cross_entropy") ? "multi_label_classification"
                                                         : "single_label_classification";
}

/// Of each output. Nothing if the data does not name them. A lone output scores class 1.
std::vector<std::string> labels_of(const TrainedModel& trained, int64_t outputs) {
  std::vector<std::string> names = names_of_outputs(trained.preparation);
  if (outputs == 1 && names.size() == 2) names.erase(names.begin());
  return names;
}

void describe_classifier(const TrainedModel& trained, int64_t outputs, HfJson& config) {
  const std::vector<std::string> names = labels_of(trained, outputs);
  const std::string problem = problem_type(trained, outputs);
  const Setting* head = trained.task.model_settings().find("head");
  if (!names.empty() || (head != nullptr && !head->is_null())) {
    config["id2label"] = config["label2id"] = HfJson::object();
    const int64_t first = outputs == 1 && problem != "regression" ? 1 : 0;
    for (int64_t i = 0; i < outputs; ++i) {
      const std::string name =
          i < std::ssize(names) ? names[i] : fmt::format("LABEL_{}", first + i);
      config["id2label"][std::to_string(i)] = name;
      config["label2id"][name] = i;
    }
    for (const char* stale : {"num_labels", "_num_labels"}) config.erase(stale);
  }
  config["problem_type"] = problem;
  const Setting* text = trained.preparation.fitted.find("text");
  const Setting* padding = text != nullptr ? text->find("padding") : nullptr;
  // A decoder's classifier finds the last token by it.
  if (padding != nullptr && config["pad_token_id"].is_null())
    config["pad_token_id"] = typed(*padding);
}

/// So that the last layer gives targets in their own units.
void fold_target_scale(const HfModel& model, const Scale& scale, LazyTensors& tensors) {
  if (scale.means.empty()) return;
  const auto as_tensor = [](const std::vector<double>& values) {
    return Tensor::from({std::ssize(values)}, std::vector<float>(values.begin(), values.end()));
  };
  const Tensor deviations = as_tensor(scale.deviations);
  LazyTensor& weight = tensors.at(model.names().last_layer + ".weight");
  LazyTensor& bias = tensors.at(model.names().last_layer + ".bias");
  weight = weight.cast(DType::float32).load() * unsqueeze(deviations, 1);
  bias = (bias.cast(DType::float32).load() * deviations) + as_tensor(scale.means);
}

HfJson config_to_export(const TrainedModel& trained, const HfModel& model, const TokenIds& stops) {
  const Setting& settings = trained.task.model_settings();
  HfJson config = typed(model.config());
  if (const Setting* folder = settings.find("hf")) {
    config = HfJson::parse(read_file(folder->path() / "config.json"));
    config.update(typed(settings["config"]));
  } else {
    config["bos_token_id"] = nullptr;
    config["eos_token_id"] = stops.empty() ? HfJson() : HfJson(stops[0]);
  }
  config.erase("_name_or_path");
  config["architectures"] = {model.architecture()};
  config["dtype"] = config["torch_dtype"] = name_of(trained.dtype);
  if (model.classifier()) describe_classifier(trained, model.classifier()->outputs, config);
  return config;
}

/// What of a preparation no folder can hold.
std::optional<std::string> obstacle_in(const Preparation& preparation, const HfModel& model) {
  const auto trains_last_layer = [&](const Variable& weight) {
    return weight.name().starts_with(model.names().last_layer + ".") && !weight.is_frozen();
  };
  if (!preparation.target_scale.means.empty() &&
      std::ranges::count_if(model.parameters(), trains_last_layer) != 2)
    return "standardize_target can only be folded into a last layer that trains and has a bias";
  return model.names().takes_images ? obstacle_to_image_processor(preparation)
                                    : obstacle_to_tokenizer(preparation);
}

/// The files that go with the weights, as training had them. Returns the stop tokens.
TokenIds write_preprocessing(const TrainedModel& trained, const std::filesystem::path& folder) {
  if (HfModel::in(trained.task.model())->names().takes_images)
    write_image_processor(trained, folder);
  write_file_atomically(folder / kPreparationFile,
                        to_json(as_recorded_in_folder(trained.preparation)));
  return write_tokenizer(trained, folder);
}

class HfExporter final : public Exporter {
  bool writes_folder() const override { return true; }
  std::optional<std::string> obstacle(const Task& task,
                                      const Preparation& preparation) const override {
    const Setting& settings = task.model_settings();
    const bool is_cut = models().is_shared(settings, "head") && !settings["head"].is_null();
    const HfModel* model = HfModel::in(task.model());
    if (model == nullptr || is_cut)
      return "it is for model.hf, and for the networks llama and gpt2 with their own heads";
    return obstacle_in(preparation, *model);
  }

  void write(const TrainedModel& trained, const std::filesystem::path& path) const override {
    const HfModel& model = *HfModel::in(trained.task.model());
    LazyTensors tensors = state_dict(trained.task.model());
    for (const auto& [name, alias] : model.tied_names()) tensors.erase(alias);
    fold_target_scale(model, trained.preparation.target_scale, tensors);
    int64_t bytes = 0;
    for (auto& [name, tensor] : tensors) {
      tensor = tensor.cast(trained.dtype);
      bytes += static_cast<int64_t>(tensor.type().bytes());
    }
    replace_export(path, [&](const std::filesystem::path& folder) {
      const HfJson config = config_to_export(trained, model, write_preprocessing(trained, folder));
      write_file_atomically(folder / "config.json", config.dump(2) + "\n");
      if (bytes <= trained.shard_bytes)
        return replace_safetensors(folder / "model.safetensors", tensors);
      replace_sharded_safetensors(folder / "model.safetensors.index.json", tensors,
                                  trained.shard_bytes);
    });
  }
};

class PeftExporter final : public Exporter {
  bool writes_folder() const override { return true; }

  std::optional<std::string> obstacle(const Task& task,
                                      const Preparation& preparation) const override {
    const Setting& settings = task.model_settings();
    if (settings.find("hf") == nullptr || settings["lora"].is_null())
      return "it is for model.hf with model.lora";
    const auto is_own = [&](const Variable& weight) {
      return weight.is_frozen() && !task.model().source().kept(weight).defined();
    };
    if (std::ranges::any_of(HfModel::in(task.model())->parameters(), is_own))
      return "some frozen weights are not those of model.hf, so an adapter would not be the whole "
             "result";
    const auto outlasts_training = [](const std::string& key) {
      return key.find("drop") == std::string::npos;
    };
    if (std::ranges::any_of(settings["config"].keys(), outlasts_training))
      return "an adapter cannot hold the changes of model.config";
    if (const Setting* gated = HfModel::in(task.model())->config().find("use_swiglu_ffn");
        gated != nullptr && gated->flag())
      return "transformers splits the layers of this model's MLP when it loads them";
    return obstacle_in(preparation, *HfModel::in(task.model()));
  }

  void write(const TrainedModel& trained, const std::filesystem::path& path) const override {
    const Setting& settings = trained.task.model_settings();
    const HfModel& model = *HfModel::in(trained.task.model());
    const Setting& lora = settings["lora"];
    PeftConfig config{.base = hub_name_of(settings["hf"].path()),
                      .rank = lora["rank"].integer(),
                      .alpha = lora[lora["alpha"].is_null() ? "rank" : "alpha"].real(),
                      .task_type = task_type_of(model),
                      .base_fingerprint = fingerprint_of_folder(settings["hf"].path())};
    if (model.classifier() && !model.classifier()->is_per_token)
      config.problem_type = problem_type(trained, model.classifier()->outputs);
    std::map<std::string, Shape> shapes;
    for (const Variable& weight : model.parameters()) {
      shapes[weight.name()] = weight.type().shape;
      config.has_inputs_first |= weight.weight_layout() == WeightLayout::inputs_first;
    }
    for (const Variable& weight : model.fresh_state()) {
      std::string module = weight.name().substr(0, weight.name().find('.'));
      if (module == model.names().body) module = "pooler";
      if (std::ranges::count(config.whole_modules, module) == 0)
        config.whole_modules.push_back(module);
    }
    LazyTensors tensors;
    for (const Variable& weight : trained.task.model().parameters()) {
      // A weight's factors are not in the base, even if they are frozen now.
      const std::string& name = weight.name();
      const std::string adapted = name.substr(0, name.rfind('.'));
      if (!weight.is_frozen() ||
          (shapes.contains(adapted) && (name.ends_with(".lora_a") || name.ends_with(".lora_b"))))
        tensors[weight.name()] = weight.lazy();
    }
    fold_target_scale(model, trained.preparation.target_scale, tensors);
    // PEFT names the classes as the base does.
    reorder_classes(model, tensors, /*to_stored=*/true);
    for (auto& [name, tensor] : tensors) tensor = tensor.cast(trained.dtype);
    const std::vector<std::string> classes = model.classifier()
                                                 ? labels_of(trained, model.classifier()->outputs)
                                                 : std::vector<std::string>();
    if (!classes.empty()) config.labels = Setting::map();
    for (int64_t i = 0; i < std::ssize(classes); ++i)
      config.labels.set(std::to_string(model.stored_rows().empty() ? i : model.stored_rows()[i]),
                        classes[i]);
    replace_export(path, [&](const std::filesystem::path& folder) {
      write_preprocessing(trained, folder);
      write_peft_adapter(folder, config, tensors, shapes);
    });
  }

  static std::string task_type_of(const HfModel& model) {
    if (!model.classifier()) return "CAUSAL_LM";
    if (model.names().takes_images) return "";
    return model.classifier()->is_per_token ? "TOKEN_CLS" : "SEQ_CLS";
  }
};

}  // namespace

bool is_export(const std::filesystem::path& folder) {
  if (!exists(folder / kListing)) return false;
  return read_file(folder / kListing) == listing_of(folder);
}

void add_hf_exporters(Registry<Exporter>& registry) {
  registry.add({"hf", "A folder that transformers loads."},
               [](const Setting&) { return std::make_unique<HfExporter>(); });
  registry.add({"peft", "A folder with the LoRA adapter, which PEFT loads."},
               [](const Setting&) { return std::make_unique<PeftExporter>(); });
}

}  // namespace tutti
