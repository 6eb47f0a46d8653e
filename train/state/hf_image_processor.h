#pragma once

// The `preprocessor_config.json` of an exported Hugging Face folder: evaluation's transforms, as
// `AutoImageProcessor` takes them.

#include "train/state/exporters.h"

namespace tutti {

/// Why no image processor prepares images so.
std::optional<std::string> obstacle_to_image_processor(const Preparation& preparation);
void write_image_processor(const TrainedModel& trained, const std::filesystem::path& folder);

}  // namespace tutti
