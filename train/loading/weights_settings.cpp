#include "train/loading/weights_settings.h"

#include <fmt/core.h>

#include <array>

#include "io/checkpoint/checkpoint.h"
#include "io/checkpoint/hf_folder.h"
#include "io/data/dataset/words.h"
#include "train/loading/hf_base.h"

namespace tutti {
namespace {

constexpr std::array kShapelessKeys{"heads", "rotary_base", "activation"};

SettingsOfWeights settings_in_hf_config(Setting config) {
  if (const Setting* rope = config.find("rope_parameters");
      rope != nullptr && rope->find("rope_theta") != nullptr)
    config.set("rope_theta", Setting((*rope)["rope_theta"]));
  SettingsOfWeights found;
  for (const auto& [theirs, ours] : {std::pair("n_head", "model.heads"),
                                     {"num_attention_heads", "model.heads"},
                                     {"rope_theta", "model.rotary_base"}}) {
    if (const Setting* value = config.find(theirs);
        value != nullptr && value->kind() == Setting::Kind::scalar)
      found[ours] = value->text();
  }
  return found;
}

}  // namespace

SettingsOfWeights shapeless_settings(const Setting& model) {
  SettingsOfWeights found;
  for (const std::string key : kShapelessKeys) {
    if (const Setting* value = model.find(key);
        value != nullptr && value->kind() == Setting::Kind::scalar)
      found["model." + key] = value->text();
  }
  return found;
}

SettingsOfWeights settings_of_weights(const std::filesystem::path& path) {
  const std::filesystem::path folder = is_directory(path) ? path : path.parent_path();
  if (has_manifest(folder) && (folder == path || path.filename() == "model.safetensors"))
    return open_checkpoint(folder, trust_files).settings;
  if (is_in_hf_folder(path) && exists(folder / "config.json"))
    return settings_in_hf_config(read_json_settings(folder / "config.json"));
  return metadata_of_weights(path);
}

void require_settings_of_weights(const Setting& model, const SettingsOfWeights& stored) {
  if (model["refit"].flag()) return;
  for (const auto& [key, value] : shapeless_settings(model)) {
    const auto theirs = stored.find(key);
    if (theirs == stored.end() || canonical(theirs->second) == canonical(value)) continue;
    model["weights"].reject(
        fmt::format("they are of a network with {} {}, and this has {}; set that key alike, or "
                    "'model.refit: true' if the change is meant",
                    key, excerpt(theirs->second), excerpt(value)));
  }
}

}  // namespace tutti
