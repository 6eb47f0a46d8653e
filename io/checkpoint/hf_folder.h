#pragma once

// Hugging Face's folders: where the hub's cache keeps a model, and the files that hold its config
// and its weights.

#include <filesystem>
#include <optional>

#include "core/graph/lazy_tensor.h"
#include "core/options/setting.h"

namespace tutti {

/// The `resample` of a `preprocessor_config.json`.
inline constexpr int kPillowBilinear = 2;
inline constexpr int kPillowBicubic = 3;

/// The folder of a repository such as "Qwen/Qwen3-8B" in the hub's cache. The owner may be left out
/// if only one has a repository of that name there.
std::optional<std::filesystem::path> find_in_hub_cache(const std::string& repository);
/// What other programs should call a folder: its repository's name if it is in such a cache.
std::string hub_name_of(const std::filesystem::path& folder);

/// Throws an `InputError` that names the file.
Setting read_json_settings(const std::filesystem::path& file);

/// Whether a folder has `model.safetensors` or an index of several.
bool has_safetensors(const std::filesystem::path& folder);
/// Takes such a folder, or either file.
LazyTensors open_hf_weights(const std::filesystem::path& path);

/// Has `write` fill a new folder, which then takes the place of any old one.
void replace_folder(const std::filesystem::path& folder,
                    const std::function<void(const std::filesystem::path&)>& write);

}  // namespace tutti
