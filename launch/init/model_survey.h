#pragma once

// What `tutti init` reads from a model: the sizes of its ports, its classes, and where a new head
// goes.

#include <filesystem>
#include <string>
#include <vector>

#include "core/options/setting.h"
#include "io/onnx/import/model.h"

namespace tutti {

int64_t size_or(const onnx_import::Port& port, size_t axis, int64_t otherwise);
/// Whether an input is [N, H, W, C], as a Keras model's is.
bool has_channels_last(const onnx_import::Port& port);
bool takes_images_of_floats(const onnx_import::OnnxGraph& graph);

/// The end of a model that may have been trained.
struct LastLayer {
  /// How many numbers it gives for a sample or a pixel. 0 if it has no such layer, or does not say.
  int64_t outputs = 0;
  std::vector<std::string> classes;  ///< The outputs' names, if it has any.
  bool is_squashed = false;          ///< Whether a sigmoid or a softmax follows.
  /// What it reads. Without such a layer, it is the output before any sigmoid or softmax.
  std::string input;
};
LastLayer last_layer_of(const onnx_import::OnnxGraph& graph, const std::filesystem::path& file);
/// Of the model that `model.hf` would name, if that classifies tokens or whole samples as asked.
LastLayer last_layer_of_hf(const Setting& name, bool is_per_token = false);

}  // namespace tutti
