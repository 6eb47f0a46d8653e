#include "train/state/hf_exporters.h"

#include <fmt/format.h>

#include <algorithm>

#include <set>
#include "io/checkpoint/hf_folder.h"
#include "io/checkpoint/peft_adapter.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/text/tokenizer_files.h"
#include "models/transformers/decoder.h"
#include "train/tasks/generation.h"
#include "train/tasks/hf_base.h"
#include "train/tasks/model_factory.h"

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

void write_json(const std::filesystem::path& file, const HfJson& json) {
  write_file_atomically(file, json.dump(2) + "\n");
}

void describe_classifier(const TrainedModel& trained, int64_t outputs, HfJson& config) {
  const std::vector<std::string>& names = trained.preparation.class_names;
  const Setting* head = trained.task.model_settings().find("head");
  if (!names.empty() || (head != nullptr && !head->is_null())) {
    config["id2label"] = config["label2id"] = HfJson::object();
    for (int64_t i = 0; i < outputs; ++i) {
      const std::string name = i < std::ssize(names) ? names[i] : fmt::format("LABEL_{}", i);
      config["id2label"][std::to_string(i)] = name;
      config["label2id"][name] = i;
    }
    for (const char* stale : {"num_labels", "_num_labels", "problem_type"}) config.erase(stale);
  }
  if (trained.loss["name"].is("binary_cross_entropy"))
    config["problem_type"] = "multi_label_classification";
  const Setting* text = trained.preparation.fitted.find("text");
  const Setting* padding = text != nullptr ? text->find("padding") : nullptr;
  // A decoder's classifier finds the last token by it.
  if (padding != nullptr && config["pad_token_id"].is_null())
    config["pad_token_id"] = typed(*padding);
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

/// So that transformers, given `truncation=True`, cuts a text where `tutti predict` does.
void describe_truncation(const Preparation& preparation, HfJson& config) {
  const Setting* text = preparation.fitted.find("text");
  if (text == nullptr || text->find("longest") == nullptr) return;
  if (const Setting* keys = text->find("tokenizer_config"))
    config.update(HfJson::parse(keys->text()));
  const Setting& longest = (*text)["longest"];
  config["model_max_length"] =
      longest.is_null() ? std::ranges::max((*text)["buckets"].integers()) : longest.integer();
}

/// The files that go with the weights, as training had them. Returns the stop tokens.
TokenIds write_preprocessing(const TrainedModel& trained, const std::filesystem::path& folder) {
  const Setting& settings = trained.task.model_settings();
  const Setting* base = settings.find("hf");
  const auto copy = [&](const char* name) {
    if (base != nullptr && exists(base->path() / name))
      write_file_atomically(folder / name, read_file(base->path() / name));
  };
  copy("preprocessor_config.json");
  const std::optional<ChatTokenizer> tokenizer = tokenizer_of_model(settings, &trained.preparation);
  if (!tokenizer || tokenizer->description()["text"].find("tokenizer_json") == nullptr) return {};
  const Setting& parts = tokenizer->description();
  const auto stored = [&](const char* name) {
    return parts.find(name) != nullptr ? HfJson::parse(parts[name].text()) : HfJson::object();
  };
  write_file_atomically(folder / "tokenizer.json", parts["text"]["tokenizer_json"].text());
  HfJson config = stored("tokenizer_config.json");
  config.emplace("tokenizer_class", "PreTrainedTokenizerFast");
  for (const std::string& key : parts["tokens"].keys())
    config.emplace(key, parts["tokens"][key].text());
  config.erase("name_or_path");
  if (const Decoder* decoder = Decoder::in(trained.task.model());
      decoder != nullptr && decoder->classifier() && decoder->padding()) {
    // Any other padding would pass for a text's last token.
    const auto special = tokenizer_of(parts["text"])->vocabulary().special;
    if (const auto token = special.find(*decoder->padding()); token != special.end())
      config["pad_token"] = token->second;
  }
  describe_truncation(trained.preparation, config);
  // Each tagged word had a blank before it.
  const Setting* reading = trained.preparation.fitted.find("settings");
  if (reading != nullptr && reading->find("words") != nullptr) config["add_prefix_space"] = true;
  if (tokenizer->has_template()) {
    config["chat_template"] = parts["chat_template"].text();
    write_file_atomically(folder / "chat_template.jinja", parts["chat_template"].text());
  }
  write_json(folder / "tokenizer_config.json", config);
  if (!trained.task.model().is_causal()) return {};
  const TokenIds stops = tokenizer->stop_tokens();
  HfJson generation = stored("generation_config.json");
  generation.erase("_from_model_config");
  if (!stops.empty())
    generation["eos_token_id"] = stops.size() == 1 ? HfJson(stops[0]) : HfJson(stops);
  write_json(folder / "generation_config.json", generation);
  return stops;
}

std::optional<std::string> unless_hf_model(const Task& task) {
  const Setting& settings = task.model_settings();
  const bool is_cut = models().is_shared(settings, "head") && !settings["head"].is_null();
  if (HfModel::in(task.model()) != nullptr && !is_cut) return std::nullopt;
  return "it is for model.hf, and for the networks llama and gpt2 with their own heads";
}

class HfExporter final : public Exporter {
  bool writes_folder() const override { return true; }
  std::optional<std::string> obstacle(const Task& task) const override {
    return unless_hf_model(task);
  }

  void write(const TrainedModel& trained, const std::filesystem::path& path) const override {
    const HfModel& model = *HfModel::in(trained.task.model());
    LazyTensors tensors = state_dict(trained.task.model());
    for (const auto& [name, alias] : model.tied_names()) tensors.erase(alias);
    int64_t bytes = 0;
    for (auto& [name, tensor] : tensors) {
      tensor = tensor.cast(trained.dtype);
      bytes += static_cast<int64_t>(tensor.type().bytes());
    }
    replace_export(path, [&](const std::filesystem::path& folder) {
      write_json(folder / "config.json",
                 config_to_export(trained, model, write_preprocessing(trained, folder)));
      if (bytes <= trained.shard_bytes)
        return replace_safetensors(folder / "model.safetensors", tensors);
      replace_sharded_safetensors(folder / "model.safetensors.index.json", tensors,
                                  trained.shard_bytes);
    });
  }
};

class PeftExporter final : public Exporter {
  bool writes_folder() const override { return true; }

  std::optional<std::string> obstacle(const Task& task) const override {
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
    return std::nullopt;
  }

  void write(const TrainedModel& trained, const std::filesystem::path& path) const override {
    const Setting& settings = trained.task.model_settings();
    const HfModel& model = *HfModel::in(trained.task.model());
    const Setting& lora = settings["lora"];
    PeftConfig config{.base = hub_name_of(settings["hf"].path()),
                      .rank = lora["rank"].integer(),
                      .alpha = lora[lora["alpha"].is_null() ? "rank" : "alpha"].real(),
                      .task_type = task_type_of(model)};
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
      if (!weight.is_frozen()) tensors[weight.name()] = weight.lazy();
    }
    // PEFT names the classes as the base does.
    reorder_classes(model, tensors, /*to_stored=*/true);
    for (auto& [name, tensor] : tensors) tensor = tensor.cast(trained.dtype);
    const std::vector<std::string>& classes = trained.preparation.class_names;
    if (model.classifier() && !classes.empty()) config.labels = Setting::map();
    for (int64_t i = 0; model.classifier() && i < std::ssize(classes); ++i)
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
