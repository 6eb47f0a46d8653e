#pragma once

// Chooses the transforms that `tutti init` writes for images.

#include <filesystem>
#include <string>

#include "io/data/dataset/dataset.h"
#include "io/onnx/import/model.h"

namespace tutti {

/// Whether the images all have one size, and one small enough to be taken as it is.
bool are_small_images(const Field& input);

struct Images {
  std::shared_ptr<const Dataset> data;
  bool are_arrays = false;
  bool have_models_classes = false;  ///< Whether each has a label, which the model scores.
};

// Each gives the items of `data.transforms`, as lines of YAML.

std::string transforms_for_own_model(const Images& images);
/// For a model that tutti did not train.
std::string transforms_for_file(const Images& images, const onnx_import::OnnxModel& model,
                                const std::filesystem::path& file);
std::string transforms_as_recorded(const Preparation& record);

}  // namespace tutti
