#include "train/loading/hf_base.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/replace.hpp>

#include <iterator>
#include <set>
#include <sstream>
#include "core/ops/ops.h"
#include "core/options/name_pattern.h"
#include "core/options/structure.h"
#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/hf_folder.h"
#include "io/checkpoint/peft_adapter.h"
#include "io/checkpoint/safetensors.h"
#include "io/data/dataset/words.h"
#include "models/transformers/hf_model.h"
#include "train/loading/pretrained.h"

namespace tutti {
namespace {

class HfSource final : public ModelSource {
 public:
  std::string base_fingerprint() const override { return fingerprint; }
  LazyTensor kept(const Variable& weight) const override {
    const auto found = loaded.find(weight.name());
    return weight.is_frozen() && found != loaded.end() ? found->second : LazyTensor();
  }

  void require_weights() const override {
    if (!lack.empty()) throw InputError(lack);
  }
  std::vector<std::string> aliases_of(const std::string& name) const override {
    return tied.contains(name) ? std::vector{tied.at(name)} : std::vector<std::string>();
  }

  std::string fingerprint;
  LazyTensors loaded;

  std::string lack;
  std::map<std::string, std::string> tied;
  Scale target_scale;
  std::vector<std::string> classes;
};

/// In the metadata of weights that were exported alone: each class's row of the last layer.
constexpr const char* kClassRowsKey = "tutti.class_rows";

/// Names a file's tensors as the model does, and leaves out those of the heads that it lacks.
LazyTensors as_named_by(const HfModel& model, const LazyTensors& stored) {
  const std::string body = model.names().body + ".";
  const bool is_bare = std::ranges::none_of(
      stored, [&](const auto& entry) { return entry.first.starts_with(body); });
  std::set<std::string> own;
  for (const Variable& variable : model.state()) own.insert(variable.name());
  LazyTensors tensors;
  for (const auto& [key, tensor] : stored) {
    std::string name = is_bare && !own.contains(key) && key != "lm_head.weight" ? body + key : key;
    boost::algorithm::replace_last(name, "LayerNorm.gamma", "LayerNorm.weight");
    boost::algorithm::replace_last(name, "LayerNorm.beta", "LayerNorm.bias");
    const bool is_of_head = !name.starts_with(body) || name.starts_with(body + "pooler.");
    if (name.ends_with(".inv_freq") || (is_of_head && model.classifier() && !own.contains(name)))
      continue;
    tensors[name] = tensor;
  }
  return tensors;
}

/// A config's `id2label`, unless that only numbers the classes.
Setting labels_in(const Setting& config) {
  const Setting* labels = config.find("id2label");
  const bool are_names = labels != nullptr && !labels->items().empty() &&
                         !labels->items()[0].is("LABEL_0") && !labels->items()[0].is("LABEL_1");
  return are_names ? *labels : Setting();
}

/// The names of the stored classifier's rows, as `id2label`. An adapter's own come first.
Setting stored_labels(const HfModel& model, const Setting& settings) {
  const Setting& weights = settings["weights"];
  if (!weights.is_null() && is_peft_adapter(weights.path())) {
    if (Setting own = read_peft_config(weights.path()).labels; !own.is_null()) return own;
  }
  return labels_in(model.config());
}

/// The class that each output scores. A lone output scores class 1.
std::vector<std::string> scored_classes(const HfModel& model, std::vector<std::string> classes) {
  if (model.classifier().value().outputs == 1 && classes.size() == 2)
    classes.erase(classes.begin());
  return classes;
}

/// Each class's row in a classifier with these `labels`. Empty if that is for other classes.
std::vector<int64_t> rows_of_classes(const HfModel& model, const std::vector<std::string>& classes,
                                     const Setting& labels) {
  if (labels.is_null() || classes.size() != labels.items().size() ||
      std::ssize(classes) != model.classifier().value().outputs)
    return {};
  std::vector<int64_t> rows;
  for (const std::string& name : classes) {
    const auto found = std::ranges::find_if(labels.items(), [&](const Setting& label) {
      return boost::algorithm::iequals(label.text(), name);
    });
    if (found == labels.items().end()) return {};
    rows.push_back(Setting(labels.keys()[found - labels.items().begin()]).integer());
  }
  return rows;
}

void take_class_rows(const HfModel& model, const std::vector<int64_t>& rows, LazyTensors& tensors) {
  for (auto& [name, tensor] : tensors) {
    if (!rows.empty() && name.starts_with(model.names().last_layer + ".") &&
        !name.ends_with(".lora_a") && tensor.shape().at(0) == std::ssize(rows))
      tensor = take(tensor.cast(DType::float32).load(), 0, Tensor::from({std::ssize(rows)}, rows));
  }
}

/// The data numbers its classes in their alphabetical order, and a trained classifier in its own.
void require_stored_classes(const HfModel& model, const std::vector<std::string>& classes,
                            const Setting& settings) {
  const Setting labels = stored_labels(model, settings);
  if (labels.is_null() || classes.empty() || !model.stored_rows().empty()) return;
  const int64_t outputs = model.classifier().value().outputs;
  if (settings["refit"].flag()) return;
  const Setting& weights = settings["weights"];
  if (!weights.is_null() && is_peft_adapter(weights.path()) &&
      std::ssize(labels.items()) == outputs &&
      !matches_any(settings["skip_weights"], model.names().last_layer + ".weight")) {
    weights.reject(
        fmt::format("its classifier is for other classes than the data's; give it a new one with "
                    "'model.skip_weights: {}' and 'model.head: {{outputs: {}}}'",
                    model.names().last_layer, classes.size()));
  }
  if (!settings["head"].is_null() ||
      matches_any(settings["reinitialize"], model.names().last_layer + ".weight"))
    return;
  settings["hf"].reject(
      fmt::format("its classifier is for other classes than the data's {0}; give it a new one "
                  "with 'model.head: {{outputs: {0}}}'",
                  classes.size()));
}

/// Labels that are whole numbers stand for rows. Where the rows are named by other numbers, they
/// may as well be those names.
void require_plain_numbers(const HfModel& model, const Setting& settings) {
  const Setting labels = stored_labels(model, settings);
  if (labels.is_null() || labels.items().size() < 2 || settings["refit"].flag() ||
      !settings["head"].is_null() ||
      matches_any(settings["reinitialize"], model.names().last_layer + ".weight"))
    return;
  const auto number_of = [&](const std::string& row) { return parse_number(labels[row].text()); };
  const std::vector<std::string>& rows = labels.keys();
  const auto other = std::ranges::find_if(
      rows, [&](const std::string& row) { return number_of(row) != parse_number(row); });
  if (other == rows.end() || !std::ranges::all_of(rows, [&](const std::string& row) {
        return number_of(row).has_value();
      }))
    return;
  settings["hf"].reject(
      fmt::format("its id2label calls the output {} '{}', so the data's labels may be either; give "
                  "the outputs' "
                  "numbers, from 0, and set 'model.refit: true', or give it a new model.head",
                  *other, labels[*other].text()));
}

/// PEFT trains a copy of a module that it saves, so an output layer is no longer tied to that.
void require_ties_of_base(const HfModel& model, const Setting& adapter) {
  for (const std::string& module : read_peft_config(adapter.path()).whole_modules) {
    for (const auto& [name, alias] : model.tied_names()) {
      if (!name.ends_with(module + ".weight")) continue;
      adapter.reject(fmt::format(
          "it has its own '{}', apart from the output layer that the base ties to it; merge the "
          "adapter with PEFT first, and save that with tie_word_embeddings off",
          module));
    }
  }
}

/// So that a plan holds the frozen weights as the absent file would give them.
void assume_stored_type(const HfModel& model) {
  for (const char* key : {"dtype", "torch_dtype"}) {
    const Setting* type = model.config().find(key);
    if (type == nullptr || !(type->is("bfloat16") || type->is("float16"))) continue;
    for (const Variable& weight : model.parameters())
      weight.load(weight.lazy().cast(type->is("float16") ? DType::float16 : DType::bfloat16));
  }
}

std::unique_ptr<Module> model_in_folder(const Setting& settings, const TensorTypes& samples) {
  const Setting& head = settings["head"];
  std::optional<Classifier> classifier;
  if (!head.is_null()) classifier = {head["outputs"].integer(), head["per"].is("token")};
  std::unique_ptr<HfModel> model = build_hf_model(hf_config_of(settings), classifier, samples);
  const auto source = std::make_shared<HfSource>();
  source->tied = model->tied_names();
  model->set_source(source);
  return model;
}

}  // namespace

void reorder_classes(const HfModel& model, LazyTensors& tensors, bool to_stored) {
  const std::vector<int64_t>& stored = model.stored_rows();
  std::vector<int64_t> rows = stored;
  for (int64_t i = 0; to_stored && i < std::ssize(rows); ++i) rows.at(stored[i]) = i;
  take_class_rows(model, rows, tensors);
}

void store_classes_as_base(const HfModel& model, LazyTensors& tensors,
                           std::map<std::string, std::string>& metadata) {
  if (std::ranges::is_sorted(model.stored_rows())) return;
  reorder_classes(model, tensors, /*to_stored=*/true);
  metadata[kClassRowsKey] = fmt::format("{}", fmt::join(model.stored_rows(), " "));
}

void reorder_classes_of_weights(const HfModel& model, const Setting& settings,
                                LazyTensors& tensors) {
  const Setting& weights = settings["weights"];
  const std::filesystem::path path = weights.path();
  if (is_peft_adapter(path)) return reorder_classes(model, tensors);
  const auto* source = dynamic_cast<const HfSource*>(&model.source());
  const std::string& layer = model.names().last_layer;
  const auto stored = tensors.find(layer + ".weight");
  const std::filesystem::path folder = is_directory(path) ? path : path.parent_path();
  if (source == nullptr || !model.classifier() || stored == tensors.end() ||
      stored->second.rank() != 2 || stored->second.shape()[0] != model.classifier()->outputs ||
      matches_any(settings["skip_weights"], stored->first) || has_manifest(folder))
    return;
  if (auto metadata = metadata_of_weights(path); metadata.contains(kPreparationKey)) {
    std::istringstream listed(metadata[kClassRowsKey]);
    return take_class_rows(model, {std::istream_iterator<int64_t>(listed), {}}, tensors);
  }
  const Setting labels =
      is_in_hf_folder(path) ? labels_in(read_json_settings(folder / "config.json")) : Setting();
  const std::vector<int64_t> rows = rows_of_classes(model, source->classes, labels);
  if (!rows.empty()) return take_class_rows(model, rows, tensors);
  if (source->classes.empty() || settings["refit"].flag()) return;
  if (!labels.is_null()) {
    weights.reject(
        fmt::format("its classifier is for other classes than the data's; give it a new one with "
                    "'model.skip_weights: {}'",
                    layer));
  }
  if (!std::ranges::is_sorted(model.stored_rows())) {
    weights.reject(
        "it does not say whether its classes are in the order of model.hf or in alphabetical "
        "order; put a config.json with their id2label beside it, or set 'model.refit: true' for "
        "the alphabetical one");
  }
}

std::map<std::string, std::string> metadata_of_weights(const std::filesystem::path& path) {
  if (!is_directory(path)) return read_safetensors_metadata(path);
  if (!has_safetensors(path)) return {};
  const std::filesystem::path whole = path / "model.safetensors";
  return read_safetensors_metadata(exists(whole) ? whole : path / "model.safetensors.index.json");
}

std::string record_in_safetensors(const std::filesystem::path& path) {
  return metadata_of_weights(path)[kPreparationKey];
}

std::filesystem::path companion_of(const std::filesystem::path& file, const char* name) {
  const std::filesystem::path folder = file.parent_path();
  const bool is_above = folder.filename() == "onnx" && !exists(folder / name);
  return (is_above ? folder.parent_path() : folder) / name;
}

std::vector<std::string> classes_beside(const std::filesystem::path& file) {
  const std::filesystem::path config = companion_of(file, "config.json");
  // It may be any program's.
  if (!exists(config) || read_file(config).find("\"id2label\"") == std::string::npos) return {};
  const Setting labels = labels_in(read_json_settings(config));
  std::vector<std::string> classes;
  while (const Setting* name = labels.find(std::to_string(classes.size())))
    classes.push_back(name->text());
  return classes;
}

bool is_in_hf_folder(const std::filesystem::path& path) {
  if (is_peft_adapter(path)) return true;
  // Weights that were exported alone may lie beside any config.json.
  return exists((is_directory(path) ? path : path.parent_path()) / "config.json") &&
         record_in_safetensors(path).empty();
}

void unfold_target_scale(const HfModel& model, LazyTensors& tensors) {
  const auto* source = dynamic_cast<const HfSource*>(&model.source());
  if (source == nullptr || source->target_scale.means.empty() || !model.classifier()) return;
  const Scale& scale = source->target_scale;
  const int64_t targets = std::ssize(scale.means);
  const auto as_tensor = [&](const std::vector<double>& values) {
    return Tensor::from({targets}, std::vector<float>(values.begin(), values.end()));
  };
  const std::string layer = model.names().last_layer;
  for (const char* part : {".weight", ".lora_b", ".bias"}) {
    const auto found = tensors.find(layer + part);
    if (found == tensors.end() || found->second.rank() == 0 || found->second.shape()[0] != targets)
      continue;
    const Tensor stored = found->second.cast(DType::float32).load();
    found->second = stored.rank() == 1
                        ? (stored - as_tensor(scale.means)) / as_tensor(scale.deviations)
                        : stored / unsqueeze(as_tensor(scale.deviations), 1);
  }
}

std::string fingerprint_of_folder(const std::filesystem::path& folder) {
  return has_safetensors(folder) ? fingerprint_of(open_hf_weights(folder), "") : "";
}

const Setting& tokenizer_folder_of(const Setting& settings) {
  const Setting& weights = settings["weights"];
  const bool is_tuned = !weights.is_null() && is_peft_adapter(weights.path()) &&
                        exists(weights.path() / "tokenizer.json");
  return settings[is_tuned ? "weights" : "hf"];
}

Setting hf_config_of(const Setting& settings) {
  const std::filesystem::path folder = settings["hf"].path();
  if (std::error_code absent; !exists(folder / "config.json", absent)) {
    settings["hf"].reject(
        fmt::format("{} is no folder with a config.json, and the Hugging Face cache has no such "
                    "model; get one with "
                    "'hf download OWNER/NAME'",
                    folder.string()));
  }
  Setting config = read_json_settings(folder / "config.json");
  if (config.kind() != Setting::Kind::map) config.reject_as_not("a JSON object");
  for (const std::string& key : settings["config"].keys()) config.set(key, settings["config"][key]);
  return config;
}

void load_hf_base(Module& model, const Setting& settings, const std::vector<std::string>& classes,
                  const Scale& scale) {
  if (!settings["name"].is("hf")) return;
  HfModel& base = *HfModel::in(model);
  const std::filesystem::path folder = settings["hf"].path();
  const auto source = std::make_shared<HfSource>();
  source->tied = base.tied_names();
  source->target_scale = scale;
  base.set_source(source);
  const Variables afresh = matching(settings["reinitialize"], base.state());
  const bool is_replaced =
      !settings["weights"].is_null() && !is_peft_adapter(settings["weights"].path());
  LazyTensors tensors;
  if (has_safetensors(folder) && afresh.size() < base.state().size()) {
    try {
      tensors = as_named_by(base, open_hf_weights(folder));
    } catch (const Error& unreadable) {
      settings["hf"].reject(unreadable.what());
    }
  } else if (afresh.size() < base.state().size() && !is_replaced) {
    source->lack = fmt::format(
        "model.hf: {} has no model.safetensors or index of several; download them, convert any "
        ".bin "
        "files with save_pretrained, or train from scratch with 'model.reinitialize: \"*\"'",
        folder.string());
    assume_stored_type(base);
  }
  source->fingerprint = fingerprint_of(tensors, to_string(base.config()));
  if (base.classifier()) {
    source->classes = scored_classes(base, classes);
    base.set_stored_rows(rows_of_classes(base, source->classes, stored_labels(base, settings)));
  }
  if (tensors.empty()) return;

  std::vector<Setting> skipped;
  for (const Variable& variable : afresh) skipped.emplace_back(variable.name());
  if (!settings["head"].is_null()) skipped.emplace_back(base.names().last_layer);
  if (base.classifier()) require_stored_classes(base, source->classes, settings);
  if (base.classifier() && classes.empty()) require_plain_numbers(base, settings);
  if (settings["head"].is_null()) {
    reorder_classes(base, tensors);
    const std::string& layer = base.names().last_layer;
    if (!scale.means.empty() && !is_replaced && tensors.contains(layer + ".weight") &&
        !tensors.contains(layer + ".bias") &&
        !matches_any(settings["reinitialize"], layer + ".weight")) {
      settings["hf"].reject(
          "its last layer has no bias, so it cannot predict standardised targets; remove "
          "data.train.standardize_target, or give it a new model.head");
    }
    unfold_target_scale(base, tensors);
  }
  Setting skip = Setting::list(skipped);
  skip.set_name(settings["reinitialize"].name());
  // Only a new head may lack its weights.
  const Variables optional = settings["head"].is_null() ? Variables() : base.fresh_state();
  for (const Variable& weight : load_tensors(base, tensors, optional, settings["hf"], skip)) {
    if (!is_replaced) source->loaded[weight.name()] = weight.lazy();
  }
  if (const Setting& adapter = settings["weights"]; !adapter.is_null() && !is_replaced) {
    require_ties_of_base(base, adapter);
    for (const auto& [name, tensor] : open_peft_adapter(adapter.path())) source->loaded.erase(name);
  }
}

void add_hf_model(Registry<Module, const TensorTypes&>& registry) {
  using namespace option;  // Every line here is a declaration.
  registry.add(
      {"hf",
       "A Hugging Face model; see [language models](language-models.md). Its key `hf` stands for "
       "the name.",
       {path("hf", "Its folder, or a repository's name that is in the Hugging Face cache."),
        named("config", "Keys that override its `config.json`.", anything())
            .defaults_to(Setting::map()),
        name_patterns("reinitialize", "Weights to start afresh.").defaults_to(Setting::list()),
        flag("allow_untrained_tokens",
             "Trains though the data uses special tokens whose rows are frozen and seem untrained.")
            .defaults_to(false)
            .operational(),
        section("head", "A new classifier in place of the model's own head.",
                {integer("outputs", "Classes, or numbers to predict.").at_least(1).at_most(1 << 24),
                 choice("per", "What it classifies. `auto` follows the labels.",
                        {"auto", "sample", "token"})
                     .defaults_to("auto")})
            .defaults_to(nullptr)}},
      model_in_folder);
}

}  // namespace tutti
