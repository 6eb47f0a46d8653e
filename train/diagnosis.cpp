#include "train/diagnosis.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace tutti {
namespace {

/// Where the first number in the step's global batch that is not finite comes from.
std::optional<std::string> find_non_finite_sample(const Job& job, int64_t step) {
  Tensors sample;
  std::vector<std::byte*> addresses;
  for (const Field& field : job.training.fields())
    addresses.push_back(sample.emplace_back(Tensor::empty(field.type)).data());
  Pipeline::Scratch scratch = job.training.make_scratch();
  for (int64_t position = 0; position < job.sampler.batch_size(step); ++position) {
    const int64_t index = job.sampler.sample(step, position);
    job.training.load(index, job.sampler.epoch_of(step), addresses, scratch);
    for (size_t field = 0; field < sample.size(); ++field) {
      if (!std::ranges::all_of(sample[field].values(), [](double x) { return std::isfinite(x); })) {
        return job.training.dataset().locate(index, field);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::string explain_skip(const Job& job, const StepOutcome& outcome) {
  if (const std::optional<std::string> place = find_non_finite_sample(job, outcome.step)) {
    return fmt::format("the data holds a number that is not finite ({})", *place);
  }
  std::string symptom = "the gradients' norm is not finite";
  if (outcome.non_finite.defined())
    symptom = fmt::format("the gradient of '{}' is not finite", outcome.non_finite.name());
  if (!std::isfinite(outcome.loss_sum)) symptom = "the loss is not finite";
  return symptom + "; lower optimizer.lr, set train.clip_norm or scale the data";
}

}  // namespace tutti
