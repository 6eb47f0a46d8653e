#include "launch/init/image_starter.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/checkpoint/hf_folder.h"
#include "io/data/transforms/built_in.h"
#include "io/onnx/import/input_scale.h"
#include "launch/config/yaml.h"
#include "launch/init/model_survey.h"
#include "train/tasks/hf_base.h"
#include "train/tasks/hf_defaults.h"

namespace tutti {
namespace {

constexpr int64_t kSmallSide = 64;

std::string lines_of_steps(const Setting& steps) {
  std::string text;
  for (const Setting& step : steps.items()) {
    // Training takes its numbers from the record.
    text += fmt::format("    - {}\n",
                        step["name"].is(kStandardize) ? kStandardize : to_yaml_line(step));
  }
  return text;
}

/// None if there is no such file, or if tutti lacks one of its steps.
std::vector<Setting> steps_of_processor(const std::filesystem::path& file) {
  try {
    return exists(file) ? image_transforms(read_json_settings(file)).items()
                        : std::vector<Setting>();
  } catch (const InputError&) {
    return {};
  }
}

std::string resizing(int64_t height, int64_t width) {
  return fmt::format(
      "    - {{name: resize, size: [{}, {}]}}  # So that it can predict on any image.\n", height,
      width);
}

std::string augmentation(int64_t height, int64_t width) {
  return fmt::format(
      "    - {{name: random_resized_crop, size: [{}, {}], scale: [0.5, 1]}}  # Evaluation takes "
      "the centre.\n"
      "    - horizontal_flip  # Remove it if a mirror changes the answer.\n",
      height, width);
}

std::string normalization_for(const Field& pixels, const onnx_import::OnnxGraph& graph,
                              bool is_keras) {
  if (onnx_import::rescales_levels(graph)) {
    return fmt::format(
        "    - {{name: normalize, mean: 0, std: {}}}  # The model takes levels of 0 to 255.\n",
        1.0F / 255);
  }
  if (onnx_import::begins_by_normalizing(graph))
    return "    - to_tensor  # The model normalises 0 to 1 itself.\n";
  const std::string caution = "    # It must be what the model was trained with.\n";
  if (pixels.type.shape.back() != 3) {
    return caution + "    - to_tensor  # From 0 to 1. Add 'normalize' if the model had that.\n";
  }
  return caution + (is_keras ? "    - {name: normalize, mean: 0.5, std: 0.5}  # From -1 to 1, as "
                               "most Keras models take.\n"
                             : "    - {name: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, "
                               "0.224, 0.225]}  # ImageNet's.\n");
}

}  // namespace

bool are_small_images(const Field& input) {
  const Shape& shape = input.type.shape;
  return input.is_pixels && shape[0] > 0 && std::max(shape[0], shape[1]) <= kSmallSide;
}

std::string transforms_for_own_model(const Field& pixels, bool is_array) {
  constexpr int64_t kUsualSide = 128;
  const Shape& shape = pixels.type.shape;
  const std::string framing = are_small_images(pixels) ? resizing(shape[0], shape[1])
                                                       : augmentation(kUsualSide, kUsualSide);
  return framing + (is_array ? "    - to_tensor\n" : "") + "    - standardize\n";
}

std::string transforms_for_file(const Field& pixels, const onnx_import::OnnxGraph& graph,
                                const std::filesystem::path& file) {
  constexpr int64_t kUsualSide = 224;
  const onnx_import::Port& input = graph.inputs.at(0);
  const bool is_last = has_channels_last(input);
  const int64_t height = size_or(input, is_last ? 1 : 2, kUsualSide);
  const int64_t width = size_or(input, is_last ? 2 : 3, kUsualSide);
  std::vector<Setting> steps = steps_of_processor(companion_of(file, "preprocessor_config.json"));
  const bool scales_itself =
      onnx_import::rescales_levels(graph) || onnx_import::begins_by_normalizing(graph);
  if (scales_itself) std::erase_if(steps, normalizes);
  std::string text = !steps.empty()                          ? lines_of_steps(Setting::list(steps))
                     : std::max(height, width) <= kSmallSide ? resizing(height, width)
                                                             : augmentation(height, width);
  if (steps.empty() || scales_itself) text += normalization_for(pixels, graph, is_last);
  return text + (is_last ? "    - channels_last\n" : "");
}

std::string transforms_as_recorded(const Preparation& record) {
  return lines_of_steps(record.transforms);
}

}  // namespace tutti
