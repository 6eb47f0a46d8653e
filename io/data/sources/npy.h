#pragma once

// Reads and writes NumPy's .npy files.

#include <filesystem>

#include "core/graph/tensor.h"
#include "io/data/sources/array_dataset.h"

namespace tutti {

/// Maps a file that `numpy.save` wrote. One that is big-endian or in Fortran order is converted in
/// memory instead. An `InputError` for bad content leaves naming the file to the caller.
StoredArray read_npy(const std::filesystem::path& path);
StoredArray parse_npy(const SharedBytes& file);

/// Writes a host tensor as `numpy.save` would. NumPy has no bfloat16.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace tutti
