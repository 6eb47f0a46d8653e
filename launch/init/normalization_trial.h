#pragma once

// A trained classifier shows how its images were normalised: it does best on those.

#include <filesystem>
#include <optional>
#include <vector>

#include "io/data/dataset/dataset.h"
#include "io/onnx/import/model.h"

namespace tutti {

/// Tries a model on some of the samples, whose labels are its outputs' numbers, under each list of
/// transforms. Returns the first list that no later one clearly beats, or nothing if the model
/// hardly does better than by chance.
std::optional<size_t> best_transforms(const onnx_import::OnnxModel& model,
                                      const std::filesystem::path& file,
                                      const std::shared_ptr<const Dataset>& data,
                                      const std::vector<Setting>& lists);

}  // namespace tutti
