#include "launch/init/image_starter.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/checkpoint/hf_folder.h"
#include "io/data/transforms/built_in.h"
#include "io/onnx/import/input_scale.h"
#include "launch/config/yaml.h"
#include "launch/init/model_survey.h"
#include "launch/init/normalization_trial.h"
#include "train/loading/hf_base.h"
#include "train/loading/hf_defaults.h"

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

constexpr const char* kUnitRange = "to_tensor";
constexpr const char* kLevels = "{name: normalize, mean: 0, std: 0.003921569}";
constexpr const char* kSignedRange = "{name: normalize, mean: 0.5, std: 0.5}";
constexpr const char* kImageNet =
    "{name: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}";

/// The likeliest comes first.
std::vector<std::string> usual_normalizations(const Field& pixels, bool is_keras) {
  if (pixels.type.rank() < 3 || pixels.type.shape.back() != 3)
    return {kUnitRange, kSignedRange, kStandardize, kLevels};
  if (is_keras) return {kSignedRange, kUnitRange, kImageNet, kStandardize, kLevels};
  return {kImageNet, kUnitRange, kSignedRange, kStandardize, kLevels};
}

/// An array is taken for pixels only where `to_tensor` is listed.
std::string normalizing(const std::string& step, bool is_array, const char* comment) {
  return fmt::format("{}    - {}  # {}\n",
                     is_array && step != kUnitRange ? "    - to_tensor\n" : "", step, comment);
}

}  // namespace

bool are_small_images(const Field& input) {
  const Shape& shape = input.type.shape;
  return input.is_pixels && shape[0] > 0 && std::max(shape[0], shape[1]) <= kSmallSide;
}

std::string transforms_for_own_model(const Images& images) {
  constexpr int64_t kUsualSide = 128;
  const Field& pixels = images.data->fields().front();
  const Shape& shape = pixels.type.shape;
  const std::string framing = are_small_images(pixels) ? resizing(shape[0], shape[1])
                                                       : augmentation(kUsualSide, kUsualSide);
  return framing + (images.are_arrays ? "    - to_tensor\n" : "") + "    - standardize\n";
}

std::string transforms_for_file(const Images& images, const onnx_import::OnnxModel& model,
                                const std::filesystem::path& file) {
  using onnx_import::InputScale;
  constexpr int64_t kUsualSide = 224;
  const onnx_import::Port& input = model.graph.inputs.at(0);
  const bool is_last = has_channels_last(input);
  const Field& pixels = images.data->fields().front();
  const auto side = [&](size_t axis) {
    const int64_t own = pixels.type.shape[axis];
    return size_or(input, axis + (is_last ? 1 : 2), images.are_arrays ? own : kUsualSide);
  };
  const InputScale scale = input_scale_of(model);
  std::vector<Setting> steps = steps_of_processor(companion_of(file, "preprocessor_config.json"));
  const bool is_processed = !steps.empty();
  std::string stated = kUnitRange;
  if (const auto step = std::ranges::find_if(steps, normalizes); step != steps.end())
    stated = to_yaml_line(*step);
  std::erase_if(steps, normalizes);
  const std::string framing = is_processed ? lines_of_steps(Setting::list(steps))
                              : std::max(side(0), side(1)) <= kSmallSide
                                  ? resizing(side(0), side(1))
                                  : augmentation(side(0), side(1));
  const auto lines_with = [&](const std::string& step, const char* comment) {
    return framing + normalizing(step, images.are_arrays, comment) +
           (is_last ? "    - channels_last\n" : "");
  };
  if (scale == InputScale::levels) return lines_with(kLevels, "The model takes 0 to 255.");
  if (scale == InputScale::unit) return lines_with(kUnitRange, "The model normalises 0 to 1.");
  if (is_processed) return lines_with(stated, "As preprocessor_config.json says.");

  const std::vector<std::string> usual = usual_normalizations(pixels, is_last);
  std::vector<Setting> lists;
  lists.reserve(usual.size());
  for (const std::string& step : usual) lists.push_back(parse_yaml(lines_with(step, ""), {}));
  const std::optional<size_t> best =
      images.have_models_classes ? best_transforms(model, file, images.data, lists) : std::nullopt;
  return lines_with(usual[best.value_or(0)],
                    best ? "The model does best with this, of the usual ones."
                         : "A guess. It must be what the model was trained with.");
}

std::string transforms_as_recorded(const Preparation& record) {
  return lines_of_steps(record.transforms);
}

}  // namespace tutti
