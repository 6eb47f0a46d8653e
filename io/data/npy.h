#pragma once

#include <filesystem>

#include "io/data/array_dataset.h"

namespace tutti {

/// Maps a file that `numpy.save` wrote. One that is big-endian or in Fortran order is converted in
/// memory instead. An `InputError` for bad content leaves naming the file to the caller.
StoredArray read_npy(const std::filesystem::path& path);

void add_npy_format(Registry<Dataset>& formats);

}  // namespace tutti
