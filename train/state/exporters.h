#pragma once

// The formats in which a trained model is written for other programs.

#include "core/options/registry.h"
#include "io/data/dataset/preparation.h"
#include "train/tasks/task.h"

namespace tutti {

struct TrainedModel {
  const Task& task;
  const Setting& loss;
  const Preparation& preparation;
  int64_t step;
  int64_t shard_bytes = 5'000'000'000;  ///< The most in one file, where a format has several.
  DType dtype = DType::float32;         ///< Of the weights in a folder.
};

/// The loss itself, or of a sum the term that tells what the outputs mean.
const Setting& first_term(const Setting& loss);

/// Writes the model with any adapters merged.
class Exporter {
 public:
  virtual ~Exporter() = default;
  virtual bool writes_folder() const { return false; }
  /// Why the format cannot express the task's model and its preparation, whatever its weights.
  virtual std::optional<std::string> obstacle(const Task& /*task*/,
                                              const Preparation& /*preparation*/) const {
    return std::nullopt;
  }
  virtual void write(const TrainedModel& trained, const std::filesystem::path& path) const = 0;
};

/// Those that write a file have the name of its extension.
Registry<Exporter>& exporters();
/// The one that a file's extension names, or else ONNX's.
std::string format_of(const std::filesystem::path& path);

/// A model's tensors with any adapters merged, under the names that PyTorch gives them.
LazyTensors state_dict(Module& model);

}  // namespace tutti
