#include "launch/init/language_starter.h"

#include <fmt/format.h>

#include "io/data/recorded_preparation.h"
#include "io/data/sources/json_rows.h"
#include "io/files/file.h"
#include "launch/config/yaml.h"
#include "launch/init/data_survey.h"
#include "launch/init/model_survey.h"
#include "train/job_options.h"
#include "train/tasks/text_limits.h"

namespace tutti {
namespace {

bool is_conll(const std::filesystem::path& file) {
  return has_extension(file, ".conll") || has_extension(file, ".iob") ||
         has_extension(file, ".bio");
}

/// By the keys of its first row.
const char* format_of_rows(const std::filesystem::path& file, const Starter& starter) {
  if (is_conll(file)) return "tagged";
  const std::optional<JsonRow> first = JsonRows(file, Setting::from_path(absolute(file))).next();
  if (!first) throw InputError(file.string() + " has no rows");
  nlohmann::ordered_json row;
  try {
    row = first->parse();
  } catch (const BadSample& fault) {
    throw InputError(fmt::format("{}:{}: {}", file.string(), first->line, fault.what()));
  }
  const auto has = [&](std::initializer_list<const char*> keys) {
    return std::ranges::any_of(keys,
                               [&](const char* key) { return member_of(row, key) != nullptr; });
  };
  if (has({"rejected"})) return "preferences";
  if (has({"tokens", "words"}) && member_of(row, has({"tokens"}) ? "tokens" : "words")->is_array())
    return "tagged";
  const bool is_chat = has({"messages", "conversations", "instruction", "prompt"});
  return !starter.text.empty() || (has({"text"}) && !is_chat) ? "documents" : "chat";
}

int64_t count_tags(const Dataset& data) {
  if (const auto names = class_names(data.fields()); !names.empty()) return std::ssize(names);
  const Tensor labels = Tensor::empty(data.fields().back().type);
  int64_t greatest = 1;
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    data.read(sample, data.fields().size() - 1, labels.data());
    greatest = std::max(greatest, std::ranges::max(labels.elements<int64_t>()));
  }
  return greatest + 1;
}

/// Nothing for a tagger that has the data's tags.
std::string head_for_tags(const Setting& model, const Dataset& data) {
  const LastLayer last = last_layer_of_hf(model, /*is_per_token=*/true);
  const int64_t tags = count_tags(data);
  if (last.outputs == tags && !are_other_classes(last.classes, class_names(data.fields())))
    return "";
  return fmt::format("  head: {{outputs: {}}}  # A new last layer, for the data's tags.\n", tags);
}

}  // namespace

bool is_language_data(const std::filesystem::path& file) {
  const auto is_json = [](const std::filesystem::path& name) {
    return has_extension(name, ".json") || has_extension(name, ".jsonl") ||
           has_extension(name, ".ndjson");
  };
  return !is_directory(file) && (is_json(file) || is_json(file.stem()) || is_conll(file));
}

std::string language_starter_config(const Starter& starter, const std::filesystem::path& folder) {
  if (starter.hf.is_null())
    throw InputError(
        fmt::format("name the Hugging Face model to tune too, as in 'tutti init FOLDER {}', or if "
                    "this is a table, its column with --target",
                    starter.data.string()));
  if (starter.folds || !(starter.group + starter.time).empty()) {
    throw InputError(
        "--group, --time and --folds split a table, and this data is none; save the rows to "
        "evaluate on apart, and name their file in data.eval");
  }
  Setting source = Setting::map({{"format", format_of_rows(starter.data, starter)},
                                 {"path", path_from(folder, starter.data)}});
  if (!starter.text.empty()) source.set("text", starter.text);
  for (const std::string& key : starter.settings.keys()) source.set(key, starter.settings[key]);
  const bool is_tagged = source["format"].is("tagged");
  Setting model = Setting::map({{"hf", starter.hf}});
  if (is_tagged) model.set("head", Setting::map({{"outputs", 2}}));
  const Setting config = resolve(
      job_options(), Setting::map({{"model", model}, {"data", Setting::map({{"train", source}})}}));
  const JobData opened = open_data_for_model(config, nullptr);
  const Dataset& data = opened.training.dataset();

  std::string text = fmt::format("{}model:\n  hf: {}\n", kStarterHeading, to_yaml_line(starter.hf));
  text += is_tagged ? head_for_tags(starter.hf, data)
                    : "  lora: {rank: 16, alpha: 32}  # Without it all the weights train, at a "
                      "tenth of the rate.\n"
                      "  # frozen_type: nf4  # QLoRA, if memory is short.\n";
  text += fmt::format("data:\n  train: {}  # {} samples\n", to_yaml_line(source), data.size());
  for (const Remark& remark : data.remarks())
    text += fmt::format("  # {}: {}\n", remark.what, remark.count);
  constexpr int64_t kFewestToSplit = 40;
  if (data.size() >= kFewestToSplit) text += "  eval_fraction: 0.05  # Set aside to evaluate on.\n";
  const double rate = is_tagged ? 5e-5 : source["format"].is("preferences") ? 1e-5 : 2e-4;
  return text +
         fmt::format(
             "optimizer: {{name: adamw, lr: {:g}, weight_decay: 0}}\n"
             "schedule: {{name: cosine, warmup_steps: 5}}\n"
             "train:\n  epochs: {}\n  batch_size: 16  # Over all ranks together.\n  clip_norm: 1\n"
             "  # precision: mixed  # Faster, with products in 16 bits.\n"
             "log: {{every: 10}}  # Steps between lines of metrics.\n",
             rate, is_tagged || source["format"].is("chat") ? 3 : 1);
}

}  // namespace tutti
