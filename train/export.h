#pragma once

#include <filesystem>

#include "autograd/module.h"
#include "core/options/setting.h"

namespace tutti {

/// Writes a trained model as ONNX, with metadata on how its inputs were prepared.
void export_model(Module& model, const TensorTypes& samples, const Setting& config, int64_t step,
                  const std::filesystem::path& path);

}  // namespace tutti
