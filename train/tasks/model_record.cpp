#include "train/tasks/model_record.h"

#include <algorithm>
#include <array>

#include "core/options/name_pattern.h"
#include "io/checkpoint/checkpoint.h"
#include "io/data/dataset/setting_json.h"
#include "io/files/file.h"
#include "io/onnx/import/model.h"
#include "train/loading/hf_base.h"
#include "train/loading/pretrained.h"
#include "train/tasks/task.h"

namespace tutti {
namespace {

/// The weights of Hugging Face's classifiers, and of `model.head`.
constexpr std::array kHeadWeights{"classifier.weight", "classifier.out_proj.weight", "score.weight",
                                  "head.weight"};

const Setting& key_or_null(const Setting& model, const char* key) {
  static const Setting kAbsent;
  const Setting* given = model.find(key);
  return given != nullptr ? *given : kAbsent;
}

/// The record as JSON, or nothing.
std::string stored_record(const Setting& model, const std::string& key) {
  const std::filesystem::path path = model[key].path();
  if (key == "onnx") return onnx_import::read_model(path).metadata[kPreparationKey];
  const std::filesystem::path folder = is_directory(path) ? path : path.parent_path();
  if (has_manifest(folder) && (is_directory(path) || path.filename() == "model.safetensors"))
    return to_json(open_checkpoint(folder, trust_files).preparation);
  if (!is_in_hf_folder(path)) return record_in_safetensors(path);
  return exists(folder / kPreparationFile) ? read_file(folder / kPreparationFile) : "";
}

/// All that is needed of the model's files. A run keeps it with its indexes, since it may resume
/// without them, and only its first rank need have them.
Index find_record(const Setting& model) {
  for (const char* key : {"weights", "onnx", "hf"}) {
    const Setting& file = key_or_null(model, key);
    if (file.is_null()) continue;
    Index found;
    std::vector<std::string> heads;
    try {
      found.text = stored_record(model, key);
      if (!found.text.empty() && key == std::string_view("weights")) {
        const LazyTensors tensors = open_weights(file);
        for (const char* name : kHeadWeights) {
          if (tensors.contains(name)) heads.emplace_back(name);
        }
      }
    } catch (const Error&) {
      return {};  // Loading it will say what is wrong.
    }
    const bool is_onnx = key == std::string_view("onnx");
    const bool has_only_classes =
        is_onnx && found.text.empty() && !classes_beside(file.path()).empty();
    if (has_only_classes)
      found.text = to_json(Preparation{.class_names = classes_beside(file.path())});
    if (found.text.empty()) continue;
    const bool is_folder = !is_onnx && is_in_hf_folder(file.path());
    found.facts = Setting::map({{"key", key}, {"heads", list_of(heads)}, {"is_folder", is_folder}});
    if (has_only_classes) found.facts.set("has_only_classes", true);
    return found;
  }
  return {};
}

/// Whether the last layer starts afresh, where the config tells that without the model.
std::optional<bool> has_new_last_layer(const Setting& model, const Setting& facts,
                                       const Setting& afresh) {
  const auto is_afresh = [&](const std::string& name) { return matches_any(afresh, name); };
  if (!key_or_null(model, "head").is_null())
    return std::ranges::all_of(texts_of(facts["heads"]), is_afresh);
  if (texts_of(afresh).empty()) return false;
  if (model["name"].is("hf")) return std::ranges::any_of(kHeadWeights, is_afresh);
  return std::nullopt;
}

bool ignores_labels(const Setting& config) {
  const Setting& task = config["task"]["name"];
  const Setting& network = config["model"]["name"];
  return task.is("gan") || task.is("vae") || network.is("dcgan") || network.is("vae");
}

bool names_last_layer(const Setting& patterns, const Task& task) {
  Variables matrices = task.parameters_by_use();
  std::erase_if(matrices, [](const Variable& weight) {
    return weight.type().rank() < 2 || weight.name().find(".lora_") != std::string::npos;
  });
  return matrices.empty() || matches_any(patterns, matrices.back().name());
}

/// A folder's tokenizer is the run's, though its export may have spelt it otherwise.
bool uses_tokenizer_of_folder(const Setting& config, const std::filesystem::path& path) {
  const Setting& model = config["model"];
  const Setting& given = key_or_null(config["data"]["train"], "tokenizer");
  const Setting& tokenizer =
      given.is_null() && model["name"].is("hf") ? tokenizer_folder_of(model) : given;
  std::error_code absent;
  const std::filesystem::path folder = is_directory(path, absent) ? path : path.parent_path();
  return !tokenizer.is_null() && (equivalent(tokenizer.path(), folder, absent) ||
                                  equivalent(tokenizer.path(), folder / "tokenizer.json", absent));
}

}  // namespace

JobData open_as_model_records(const Setting& config, Indexes* indexes, const DataOpener& open) {
  const Setting& model = config["model"];
  const bool has_weights = !key_or_null(model, "weights").is_null();
  // What the weights leave out, an ONNX file fills, but for a new head.
  const bool is_filled = model["name"].is("onnx") && model["head"].is_null();
  const Setting& afresh =
      key_or_null(model, has_weights && !is_filled ? "skip_weights" : "reinitialize");
  // A run of the first version's rules followed no record.
  if (!(has_weights || model["name"].is("onnx") || model["name"].is("hf")) ||
      model["refit"].flag() || std::ranges::count(texts_of(afresh), "*") > 0 ||
      (indexes != nullptr && indexes->preparation_version() == 1))
    return open(std::nullopt);
  const auto find = [&] { return find_record(model); };
  const std::shared_ptr<const Index> found = indexes != nullptr
                                                 ? indexes->get(
                                                       "model", [] { return uint64_t{0}; }, find)
                                                 : std::make_shared<const Index>(find());
  if (found->text.empty()) return open(std::nullopt);

  const Setting& file = key_or_null(model, found->facts["key"].text().c_str());
  if (file.is_null()) return open(std::nullopt);  // Resuming will refuse the changed config.
  RecordedPreparation recorded{.preparation = parse_preparation(found->text, file.path().string()),
                               .file = file,
                               .has_own_units = found->facts["is_folder"].flag()};
  recorded.has_only_classes = found->facts.find("has_only_classes") != nullptr;
  recorded.checks_tokenizer =
      !recorded.has_own_units || !uses_tokenizer_of_folder(config, file.path());
  if (ignores_labels(config)) {
    recorded.keeps_outputs = false;
    return open(recorded);
  }
  const std::optional<bool> is_new = has_new_last_layer(model, found->facts, afresh);
  recorded.keeps_outputs = is_new == false;
  JobData data = open(recorded);
  // Only the model knows its last layer, and it is built for the data's fields.
  if (is_new.has_value() ||
      names_last_layer(afresh, *make_task(config, data.training.fields(), &data.preparation)))
    return data;
  recorded.keeps_outputs = true;
  return open(recorded);
}

}  // namespace tutti
