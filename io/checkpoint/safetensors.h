#pragma once

// The safetensors format: the header's length in 8 bytes, a JSON header that gives each tensor's
// type, shape and byte range, and then the elements, little-endian and row-major, without gaps.

#include "io/files/tensor_file.h"

namespace tutti {

struct Safetensors {
  LazyTensors tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads the header alone. Throws an `InputError` that names the file if it is not valid.
Safetensors open_safetensors(const TensorFile& file);

void write_safetensors(const Safetensors& content, const Sink& sink);
/// Writes a file whole or not at all.
void replace_safetensors(const std::filesystem::path& path, const LazyTensors& tensors,
                         const std::map<std::string, std::string>& metadata = {});
/// Of a file, or of an index of several.
std::map<std::string, std::string> read_safetensors_metadata(const std::filesystem::path& path);

// A model in several files, as Hugging Face keeps it: `model.safetensors.index.json` says which of
// `model-00001-of-00003.safetensors` and so on has each tensor.

LazyTensors open_sharded_safetensors(const std::filesystem::path& index);
/// No file has more than `most_bytes`, unless it has only one tensor. The index is written last.
void replace_sharded_safetensors(const std::filesystem::path& index, const LazyTensors& tensors,
                                 int64_t most_bytes,
                                 const std::map<std::string, std::string>& metadata = {});

}  // namespace tutti
