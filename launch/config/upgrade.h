#pragma once

// A run keeps the defaults that it began with. Where a later release has changed one, or has added
// a key for what was once the only behaviour, these give a stored run its own value.

#include <filesystem>
#include <string>

#include "core/options/setting.h"
#include "dist/communicator.h"

namespace tutti {

/// Resolves the config that a run or a checkpoint has stored, in any release.
Setting read_stored_config(const std::string& text, const Origin& origin);

/// The config of the run in a folder, if that has something to resume from. Otherwise it is empty.
std::string config_to_resume(const std::filesystem::path& run);

/// A resolved config, whose changed defaults are those of such a stored one.
Setting with_defaults_of_run(Setting config, const std::string& stored_text);

/// The same, with the run in the config's own `output`. It is a collective: only rank 0 need see
/// that folder.
Setting with_defaults_of_its_run(const Setting& config, Communicator& communicator);

}  // namespace tutti
