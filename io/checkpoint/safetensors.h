#pragma once

// The safetensors format: the header's length in 8 bytes, a JSON header that gives each tensor's
// type, shape and byte range, and then the elements, little-endian and row-major, without gaps.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "core/graph/tensor.h"

namespace tutti {

using NamedTensors = std::map<std::string, Tensor>;

/// Writes tensors of any device and layout, waits for the disk, and returns the file's `checksum`.
uint64_t write_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

/// The same for a file on its own, which is written whole or not at all.
void replace_safetensors(const std::filesystem::path& path, const NamedTensors& tensors);

/// Host copies of the tensors in a file's content. Throws an `InputError` that names `source` if
/// the content is not valid.
NamedTensors parse_safetensors(std::string_view content, std::string_view source);

}  // namespace tutti
