#include "io/checkpoint/peft_adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "io/checkpoint/hf_folder.h"
#include "io/checkpoint/safetensors.h"

namespace tutti {
namespace {

constexpr const char* kAdapterConfig = "adapter_config.json";
constexpr const char* kAdapterLabels = "id2label.json";
constexpr const char* kAdapterWeights = "adapter_model.safetensors";
constexpr const char* kBaseKey = "tutti.base";
constexpr const char* kProblemKey = "tutti.problem_type";
constexpr std::string_view kWrapperPrefix = "base_model.model.";
/// The endings of the two factors' names, ours and PEFT's.
constexpr std::array<std::pair<const char*, const char*>, 2> kFactorEndings{
    {{".weight.lora_a", ".lora_A.weight"}, {".weight.lora_b", ".lora_B.weight"}}};

/// An adapter goes by the modules' names in memory. For ViT and DINOv2, those of transformers 5 are
/// no longer the names in the checkpoints.
std::string with_module_names(std::string name, bool are_in_memory) {
  using Renaming = std::pair<const char*, const char*>;
  std::vector<Renaming> renamings{{".attention.attention.query.", ".attention.q_proj."},
                                  {".attention.attention.key.", ".attention.k_proj."},
                                  {".attention.attention.value.", ".attention.v_proj."},
                                  {".attention.output.dense.", ".attention.o_proj."}};
  if (name.starts_with("vit.")) {
    renamings.insert(renamings.end(), {{".intermediate.dense.", ".mlp.fc1."},
                                       {".output.dense.", ".mlp.fc2."},
                                       {"vit.encoder.layer.", "vit.layers."}});
  } else if (!name.starts_with("dinov2.")) {
    return name;
  }
  for (const auto& [stored, in_memory] : renamings)
    boost::algorithm::replace_first(name, are_in_memory ? stored : in_memory,
                                    are_in_memory ? in_memory : stored);
  return name;
}

std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }
std::string last_part_of(const std::string& module) { return module.substr(module.rfind('.') + 1); }

/// Their last parts, such as "q_proj", unless those would name other modules too.
std::set<std::string> shortest_names(const std::set<std::string>& modules,
                                     const std::map<std::string, Shape>& base) {
  std::set<std::string> parts;
  for (const std::string& module : modules) parts.insert(last_part_of(module));
  const auto is_confused = [&](const auto& weight) {
    const std::string module = module_of(weight.first);
    return parts.contains(last_part_of(module)) && !modules.contains(module);
  };
  return std::ranges::any_of(base, is_confused) ? modules : parts;
}

}  // namespace

bool is_peft_adapter(const std::filesystem::path& folder) {
  std::error_code absent;
  return exists(folder / kAdapterConfig, absent);
}

PeftConfig read_peft_config(const std::filesystem::path& folder) {
  const Setting keys = read_json_settings(folder / kAdapterConfig);
  const auto is_set = [&](const char* key) {
    const Setting* value = keys.find(key);
    return value != nullptr && !value->is("false") &&
           (value->kind() == Setting::Kind::scalar || !value->items().empty());
  };
  if (!keys["peft_type"].is("LORA"))
    keys.origin().reject(fmt::format("tutti reads only LoRA adapters, and this is {}",
                                     to_string(keys["peft_type"])));
  for (const char* variant :
       {"use_dora", "rank_pattern", "alpha_pattern", "lora_bias", "layer_replication",
        "trainable_token_indices", "target_parameters", "alora_invocation_tokens", "use_qalora"}) {
    if (is_set(variant))
      keys.origin().reject(
          fmt::format("tutti lacks LoRA with '{}'; merge the adapter with PEFT first", variant));
  }
  if (const Setting* start = keys.find("init_lora_weights");
      start != nullptr && !start->is("true") && !start->is("false") && !start->is("gaussian") &&
      !start->is("eva") && !start->is("orthogonal"))
    keys.origin().reject(fmt::format(
        "its init_lora_weights, {}, changes the base too; merge the adapter with PEFT first",
        to_string(*start)));
  const int64_t rank = keys["r"].integer();
  std::vector<std::string> whole_modules;
  if (is_set("modules_to_save") && !is_set("ensure_weight_tying")) {
    for (const Setting& module : keys["modules_to_save"].items())
      whole_modules.push_back(module.text());
  }
  std::map<std::string, std::string> metadata;
  if (exists(folder / kAdapterWeights))
    metadata = read_safetensors_metadata(folder / kAdapterWeights);
  return {.base = is_set("base_model_name_or_path") ? keys["base_model_name_or_path"].text() : "",
          .rank = rank,
          .alpha = keys["lora_alpha"].real() * (is_set("use_rslora") ? std::sqrt(rank) : 1),
          .task_type = is_set("task_type") ? keys["task_type"].text() : "",
          .whole_modules = whole_modules,
          .labels = exists(folder / kAdapterLabels) ? read_json_settings(folder / kAdapterLabels)
                                                    : Setting(),
          .base_fingerprint = metadata[kBaseKey],
          .problem_type = metadata[kProblemKey]};
}

LazyTensors open_peft_adapter(const std::filesystem::path& folder) {
  LazyTensors tensors;
  for (const auto& [key, tensor] : open_hf_weights(folder / kAdapterWeights)) {
    std::string name = key.substr(key.starts_with(kWrapperPrefix) ? kWrapperPrefix.size() : 0);
    boost::algorithm::replace_last(name, ".base_layer.", ".");
    name = with_module_names(name, /*are_in_memory=*/false);
    const std::string whole = name;
    for (const auto& [ours, theirs] : kFactorEndings)
      boost::algorithm::replace_last(name, theirs, ours);
    // A convolution's factors have its window's axes.
    const bool is_factor = name != whole && tensor.rank() > 2 && tensor.count() > 0;
    tensors[name] = is_factor
                        ? tensor.part(0, {tensor.shape()[0], tensor.count() / tensor.shape()[0]})
                        : tensor;
  }
  return tensors;
}

void write_peft_adapter(const std::filesystem::path& folder, const PeftConfig& config,
                        const LazyTensors& trained, const std::map<std::string, Shape>& shapes) {
  LazyTensors tensors;
  std::map<std::string, Shape> base;
  for (const auto& [name, tensor] : trained) tensors[with_module_names(name, true)] = tensor;
  for (const auto& [name, shape] : shapes) base[with_module_names(name, true)] = shape;
  std::set<std::string> targets;
  for (const auto& [name, tensor] : tensors) {
    if (name.ends_with(kFactorEndings[0].first)) targets.insert(module_of(module_of(name)));
  }
  LazyTensors renamed;
  for (const auto& [ours, tensor] : tensors) {
    std::string name = ours;
    Shape shape = tensor.shape();
    for (const auto& [from, to] : kFactorEndings) boost::algorithm::replace_last(name, from, to);
    if (name == ours && targets.contains(module_of(name)))
      name.insert(name.rfind('.'), ".base_layer");
    if (const auto weight = base.find(module_of(ours));
        weight != base.end() && weight->second.size() > 2) {
      shape.resize(weight->second.size(), 1);
      if (ours.ends_with(kFactorEndings[0].first))
        std::copy(weight->second.begin() + 1, weight->second.end(), shape.begin() + 1);
    }
    renamed[std::string(kWrapperPrefix) + name] = tensor.part(0, shape);
  }
  replace_safetensors(folder / kAdapterWeights, renamed,
                      {{kBaseKey, config.base_fingerprint}, {kProblemKey, config.problem_type}});
  const auto or_null = [](const auto& value) {
    return value.empty() ? nlohmann::json() : nlohmann::json(value);
  };
  const bool is_whole = config.alpha == std::floor(config.alpha);
  const nlohmann::json keys{{"peft_type", "LORA"},
                            {"task_type", or_null(config.task_type)},
                            {"base_model_name_or_path", config.base},
                            {"r", config.rank},
                            {"lora_alpha", is_whole ? nlohmann::json(std::llround(config.alpha))
                                                    : nlohmann::json(config.alpha)},
                            {"lora_dropout", 0.0},
                            {"bias", "none"},
                            {"fan_in_fan_out", config.has_inputs_first},
                            {"inference_mode", true},
                            {"target_modules", shortest_names(targets, base)},
                            {"modules_to_save", or_null(config.whole_modules)}};
  write_file_atomically(folder / kAdapterConfig, keys.dump(2) + "\n");
  nlohmann::ordered_json labels;
  for (const std::string& row : config.labels.keys()) labels[row] = config.labels[row].text();
  if (!labels.is_null()) write_file_atomically(folder / kAdapterLabels, labels.dump(2) + "\n");
}

}  // namespace tutti
