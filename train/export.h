#pragma once

#include <filesystem>

#include "core/options/setting.h"
#include "train/task.h"

namespace tutti {

// The keys of an exported model's metadata that tutti reads back.
inline constexpr const char* kPreparationKey = "tutti.preparation";
inline constexpr const char* kLossKey = "tutti.loss";

/// Writes a trained model as ONNX, with metadata on how its inputs were prepared.
void export_model(const Task& task, const Setting& config, const Preparation& preparation,
                  int64_t step, const std::filesystem::path& path);

/// Writes a trained model's tensors as safetensors, under the names that PyTorch gives them.
void export_weights(Module& model, const std::filesystem::path& path);

/// Rejects the config's model if that would fail for any weights.
void rehearse_export(const Task& task, const Setting& config);

}  // namespace tutti
