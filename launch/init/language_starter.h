#pragma once

// The first config that `tutti init` proposes for rows of JSON: chats, preferences, documents or
// tagged words.

#include "launch/init/starter_config.h"

namespace tutti {

/// Whether a file's name is that of JSON or JSON Lines, compressed or not.
bool is_language_data(const std::filesystem::path& file);

/// As `starter_config`, for such a file and a Hugging Face model.
std::string language_starter_config(const Starter& starter, const std::filesystem::path& folder);

}  // namespace tutti
