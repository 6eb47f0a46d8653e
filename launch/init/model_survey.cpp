#include "launch/init/model_survey.h"

#include <algorithm>

#include "io/checkpoint/hf_folder.h"
#include "io/onnx/import/uses.h"
#include "models/transformers/hf_model.h"
#include "train/loading/hf_base.h"
#include "train/loading/hf_defaults.h"

namespace tutti {
namespace {

int64_t outputs_of(const onnx_import::OnnxGraph& graph) {
  const onnx_import::Port& output = graph.outputs.at(0);
  const size_t rank = output.shape ? output.shape->size() : 0;
  if (rank == 1) return 1;
  const bool is_last = rank == 4 && !graph.inputs.empty() && has_channels_last(graph.inputs[0]);
  return size_or(output, is_last ? 3 : 1, 0);
}

}  // namespace

int64_t size_or(const onnx_import::Port& port, size_t axis, int64_t otherwise) {
  if (!port.shape || axis >= port.shape->size()) return otherwise;
  const auto* size = std::get_if<int64_t>(&(*port.shape)[axis]);
  return size != nullptr && *size > 0 ? *size : otherwise;
}

bool has_channels_last(const onnx_import::Port& port) {
  const auto is_channels = [&](size_t axis) {
    return size_or(port, axis, 0) == 1 || size_or(port, axis, 0) == 3;
  };
  return port.shape && port.shape->size() == 4 && is_channels(3) && !is_channels(1);
}

bool takes_images_of_floats(const onnx_import::OnnxGraph& graph) {
  const onnx_import::Port& input = graph.inputs.at(0);
  return is_floating(input.dtype()) && input.shape && input.shape->size() == 4;
}

LastLayer last_layer_of(const onnx_import::OnnxGraph& graph, const std::filesystem::path& file) {
  const onnx_import::UseIndex index(graph);
  const auto is_stored = [&](const std::string& name) {
    return std::ranges::count(graph.initializers, name, &onnx_import::Stored::name) > 0;
  };
  LastLayer layer{.outputs = outputs_of(graph),
                  .classes = classes_beside(file),
                  .input = graph.outputs[0].name};
  for (const onnx_import::OnnxNode* node = index.maker_of(layer.input); node != nullptr;) {
    const onnx_import::Names& inputs = node->inputs;
    const bool adds_bias = node->is({"Add"}) && std::ranges::any_of(inputs, is_stored);
    // A convolution is the last layer only where nothing pools its result.
    if (node->is({"Gemm", "MatMul", "Conv"})) {
      if (index.maker_of(inputs.at(0)) != nullptr) layer.input = inputs[0];
      break;
    }
    if (node->is({"Softmax", "LogSoftmax", "Sigmoid"})) {
      layer.input = inputs.at(0);
      layer.is_squashed = true;
    } else if (!adds_bias &&
               !node->is({"Identity", "Cast", "Reshape", "Flatten", "Squeeze", "Transpose"})) {
      break;
    }
    node = index.maker_of(is_stored(inputs.at(0)) ? inputs.back() : inputs[0]);
  }
  return layer;
}

LastLayer last_layer_of_hf(const Setting& name, bool is_per_token) {
  const Setting model =
      with_hf_defaults(Setting::map({{"model", Setting::map({{"hf", name}})}}))["model"];
  const std::filesystem::path file = model["hf"].path() / "config.json";
  if (!exists(file)) return {};
  HfConfig config(read_json_settings(file));
  const std::optional<Classifier> own = own_classifier(config);
  if (!own || own->is_per_token != is_per_token) return {};
  return {.outputs = own->outputs, .classes = classes_beside(file)};
}

}  // namespace tutti
