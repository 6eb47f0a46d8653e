#include "train/logging/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace tutti {
namespace {

/// Names the first of `count` samples that holds a number which is not finite.
std::optional<std::string> blame_data(const Pipeline& data, int64_t epoch, int64_t count,
                                      const std::function<int64_t(int64_t)>& sample_at) {
  if (data.source().is_packed) return std::nullopt;
  Tensors sample;
  std::vector<std::byte*> addresses;
  for (const Field& field : data.fields())
    addresses.push_back(sample.emplace_back(Tensor::empty(field.type)).data());
  Pipeline::Scratch scratch = data.make_scratch();
  for (int64_t position = 0; position < count; ++position) {
    const int64_t index = sample_at(position);
    data.load(index, epoch, addresses, scratch);
    for (size_t field = 0; field < sample.size(); ++field) {
      if (!std::ranges::all_of(sample[field].values(), [](double x) { return std::isfinite(x); })) {
        return fmt::format("the data holds a number that is not finite ({})",
                           data.dataset().locate(index, field));
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::string explain_evaluation_loss(const Pipeline& data) {
  return blame_data(data, 0, data.size(), std::identity())
      .value_or("the model's outputs overflow, or no target counts");
}

std::optional<std::string> find_non_finite_sample(const StepPlan& plan, int64_t step) {
  return blame_data(plan.data, plan.sampler.epoch_of(step), plan.sampler.batch_size(step),
                    [&](int64_t position) { return plan.sampler.sample(step, position); });
}

std::string explain_skip(const StepPlan& plan, const StepOutcome& outcome) {
  if (outcome.is_overflow)
    return "float16 gradients overflow at the loss scales tried; set train.precision to bf16";
  if (const std::optional<std::string> fault = find_non_finite_sample(plan, outcome.step))
    return *fault + "; mend it, and train into another 'output'";
  std::string symptom = "the gradients' norm is not finite";
  if (outcome.non_finite.defined())
    symptom = fmt::format("the gradient of '{}' is not finite", outcome.non_finite.name());
  if (std::ranges::any_of(outcome.losses, [](LossTotal loss) { return !std::isfinite(loss.sum); }))
    symptom = "the loss is not finite";
  return fmt::format("{}; {} ({})", symptom, kDivergenceAdvice,
                     plan.config.half_type == DType::float16
                         ? "fp16 ends at 65504, so train.precision=bf16 may be all that it needs"
                         : "train.detect_nan=true names the op that makes a NaN");
}

}  // namespace tutti
