#pragma once

// Some of a network's keys change what it computes, and yet no tensor's shape. Weights then load
// into the wrong network, unless their file tells those keys too.

#include <filesystem>
#include <map>
#include <string>

#include "core/options/setting.h"

namespace tutti {

/// By full key, such as "model.heads".
using SettingsOfWeights = std::map<std::string, std::string>;

/// Those of a resolved `model`, for the metadata of its exported weights.
SettingsOfWeights shapeless_settings(const Setting& model);
/// What a checkpoint, that metadata or a Hugging Face `config.json` says of some weights.
SettingsOfWeights settings_of_weights(const std::filesystem::path& path);
/// Rejects such a key if it has not the weights' own value, unless the model has `refit`.
void require_settings_of_weights(const Setting& model, const SettingsOfWeights& stored);

}  // namespace tutti
