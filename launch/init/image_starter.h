#pragma once

// Chooses the transforms that `tutti init` writes for images.

#include <filesystem>
#include <string>

#include "io/data/dataset/dataset.h"
#include "io/onnx/import/model.h"

namespace tutti {

/// Whether the images all have one size, and one small enough to be taken as it is.
bool are_small_images(const Field& input);

// Each gives the items of `data.transforms`, as lines of YAML.

std::string transforms_for_own_model(const Field& pixels, bool is_array);
/// For a model that tutti did not train.
std::string transforms_for_file(const Field& pixels, const onnx_import::OnnxGraph& graph,
                                const std::filesystem::path& file);
std::string transforms_as_recorded(const Preparation& record);

}  // namespace tutti
