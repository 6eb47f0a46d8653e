#pragma once

// The files inside one checkpoint's folder. `open_checkpoint` reads them.

#include <filesystem>

#include "io/checkpoint/checkpoint.h"

namespace tutti {

/// Completes a folder that has the other files, and waits until that is on the disk.
void write_manifest(const std::filesystem::path& path, const Checkpoint& checkpoint);

/// Throws an `InputError` if a checkpoint has a valid manifest of a newer format version.
void check_not_newer(const std::filesystem::path& path);

}  // namespace tutti
