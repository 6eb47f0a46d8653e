#include "train/logging/preview.h"

#include <algorithm>
#include <ranges>

#include "core/ops/ops.h"
#include "io/files/png.h"

namespace tutti {
namespace {

/// Undoes each `normalize`, to show what a person would see.
Tensor as_picture(Tensor images, const Setting& steps) {
  const auto per_channel = [](const Setting& numbers, float neutral) {
    const std::vector<double> values =
        numbers.is_null() ? std::vector<double>{neutral} : numbers.reals();
    return Tensor::from({std::ssize(values), 1, 1},
                        std::vector<float>(values.begin(), values.end()));
  };
  for (const Setting& step : steps.items() | std::views::reverse) {
    if (step["name"].is("normalize") || step["name"].is("standardize"))
      images = (images * per_channel(step["std"], 1)) + per_channel(step["mean"], 0);
  }
  return images;
}

}  // namespace

std::string preview_png(const StepPlan& plan, int most_images) {
  const Fields& fields = plan.data.fields();
  const auto parts = static_cast<int>(ceil_div(plan.sampler.batch_size(0), most_images));
  Loader loader(plan.data, plan.sampler, {.shard = {.micro_batches = parts}});
  const Batch& batch = loader.next();
  Tensor images = cast(batch.inputs.front(), DType::float32);
  if (fields.front().is_pixels) images = move_axis(images, -1, 1);
  images = as_picture(images, plan.data.steps());
  if (const auto mask = std::ranges::find_if(fields, &Field::is_mask); mask != fields.end()) {
    const Tensor colours = mask_colours(batch.targets.front());
    if (images.size(1) != 3) images = broadcast_to(slice(images, 1, 0, 1), colours.shape());
    images = concat({images, colours}, 3);
  }
  return image_grid_png(images);
}

void log_inputs(const StepPlan& plan, const RunLog& log) {
  constexpr int kImages = 16;
  if (!plan.data.source().is_pixels) return;
  try {
    log.write_sample(0, {".png", preview_png(plan, kImages)});
  } catch (const InputError&) {
    return;  // The first step meets the same sample, and reports it.
  }
}

}  // namespace tutti
