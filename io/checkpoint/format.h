#pragma once

// The files inside one checkpoint's folder. `load_checkpoint` reads them.

#include <filesystem>

#include "io/checkpoint/checkpoint.h"

namespace tutti {

/// Fills an empty folder, and waits until all of it is on the disk.
void write_checkpoint_files(const std::filesystem::path& path, const Checkpoint& checkpoint);

/// Throws an `InputError` if a checkpoint has a valid manifest of a newer format version.
void check_not_newer(const std::filesystem::path& path);

}  // namespace tutti
