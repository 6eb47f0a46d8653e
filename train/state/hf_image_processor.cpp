#include "train/state/hf_image_processor.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/base/error.h"
#include "io/checkpoint/hf_folder.h"
#include "io/data/transforms/built_in.h"
#include "io/files/file.h"

namespace tutti {
namespace {

using ProcessorKeys = nlohmann::ordered_json;

bool changes_no_evaluated_image(const Setting& step) {
  const auto names = {"to_tensor",       "horizontal_flip", "vertical_flip",  "color_jitter",
                      "random_rotation", "random_affine",   "random_erasing", "rand_augment",
                      "trivial_augment", "mixup",           "cutmix"};
  return std::ranges::any_of(names, [&](const char* name) { return step["name"].is(name); });
}

ProcessorKeys sides_of(const Shape& size) {
  return {{"height", size.front()}, {"width", size.back()}};
}

/// A processor resizes, crops and normalises, each at most once and in that order. Returns whether
/// it can do this step after those that it has.
bool add_step(const Setting& step, ProcessorKeys& keys) {
  if (changes_no_evaluated_image(step)) return true;
  if (keys["do_normalize"]) return false;
  if (normalizes(step)) {
    const auto per_channel = [](const std::vector<double>& values) {
      return values.size() == 1 ? ProcessorKeys(values[0]) : ProcessorKeys(values);
    };
    keys.update({{"do_normalize", true},
                 {"image_mean", per_channel(step["mean"].reals())},
                 {"image_std", per_channel(step["std"].reals())}});
    return true;
  }
  if (keys["do_center_crop"] || step.find("size") == nullptr) return false;
  const Setting& name = step["name"];
  const Shape size = step["size"].integers();
  if (const Setting* filter = step.find("interpolation"))
    keys["resample"] = filter->is("bicubic") ? kPillowBicubic : kPillowBilinear;
  if (name.is("resize")) {
    keys["size"] = size.size() == 1 ? ProcessorKeys{{"shortest_edge", size[0]}} : sides_of(size);
    return !std::exchange(keys["do_resize"], true);
  }
  if (name.is("random_resized_crop")) {
    // The centre, scaled, is to within a pixel the centre of the scaled image.
    const int64_t side = std::llround(static_cast<double>(size[0]) / step["eval_share"].real());
    const ProcessorKeys before = keys.value("size", ProcessorKeys::object());
    if (size.front() != size.back() || before.value("height", 0) != before.value("width", 0))
      return false;
    keys["size"] =
        before.contains("height") ? sides_of({side}) : ProcessorKeys{{"shortest_edge", side}};
    keys["do_resize"] = true;
  } else if (!name.is("center_crop") && !name.is("random_crop")) {
    return false;
  }
  keys.update({{"do_center_crop", true}, {"crop_size", sides_of(size)}});
  return true;
}

/// Throws an `InputError` if there is none.
ProcessorKeys image_processor_for(const Preparation& preparation) {
  if (preparation.image_bits != 8)
    throw InputError("transformers' image processors do not read images of 16 bits");
  const Shape& image = preparation.image_shape;
  ProcessorKeys keys{{"do_convert_rgb", !image.empty() && image.back() == 3},
                     {"do_resize", false},
                     {"resample", kPillowBilinear},
                     {"do_center_crop", false},
                     {"do_rescale", !image.empty()},
                     {"rescale_factor", 1.0 / 255},
                     {"do_normalize", false}};
  for (const Setting& step : preparation.transforms.items()) {
    if (add_step(step, keys)) continue;
    throw InputError(
        fmt::format("transformers' image processors resize, crop and normalise once each, in that "
                    "order, and cannot do this '{}'",
                    step["name"].text()));
  }
  // ViT's own neither crops nor keeps proportions.
  const bool is_plain = !keys["do_center_crop"] && !(keys["do_resize"] && keys["size"].size() == 1);
  keys["image_processor_type"] = is_plain ? "ViTImageProcessor" : "BitImageProcessor";
  return keys;
}

}  // namespace

std::optional<std::string> obstacle_to_image_processor(const Preparation& preparation) {
  try {
    image_processor_for(preparation);
  } catch (const InputError& obstacle) {
    return obstacle.what();
  }
  return std::nullopt;
}

void write_image_processor(const TrainedModel& trained, const std::filesystem::path& folder) {
  constexpr const char* kName = "preprocessor_config.json";
  const Preparation& preparation = trained.preparation;
  if (!preparation.image_shape.empty() || !preparation.transforms.items().empty())
    return write_file_atomically(folder / kName, image_processor_for(preparation).dump(2) + "\n");
  // The arrays came prepared, as the base wants them.
  const Setting* base = trained.task.model_settings().find("hf");
  if (base != nullptr && exists(base->path() / kName))
    write_file_atomically(folder / kName, read_file(base->path() / kName));
}

}  // namespace tutti
