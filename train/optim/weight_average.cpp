#include "train/optim/weight_average.h"

#include "core/ops/ops.h"

namespace tutti {

WeightAverage::WeightAverage(const Variables& model, double decay, Sharing count_sharing,
                             Backend& backend)
    : decay_(decay), count_("ema.updates", {DType::float32, {}}, backend, count_sharing) {
  for (const Variable& variable : model) {
    if (variable.is_frozen() || !is_floating(variable.type().dtype)) continue;
    const Variable& stored = model_.emplace_back(variable.stored().at(0));
    spares_.push_back(stored.like("unaveraged." + variable.name(), stored.sharing()));
  }
}

void WeightAverage::trace_update(const Tensor& is_finite_step) const {
  const Tensor is_first = count_ <= 0;
  const Tensor share = where(is_finite_step, Tensor::scalar(1 - decay_, DType::float32), 0);
  for (size_t i = 0; i < model_.size(); ++i) {
    const Tensor step = (model_[i] - spares_[i]) * cast(share, model_[i].type().dtype);
    spares_[i].assign(where(is_first, model_[i], spares_[i] + step));
  }
  count_.assign(where(is_finite_step, count_ + 1, count_));
}

void WeightAverage::swap() const {
  for (size_t i = 0; i < model_.size(); ++i) model_[i].swap_data(spares_[i]);
}

SavedStates WeightAverage::state() const {
  SavedStates states{{count_}};
  for (const Variable& spare : spares_) states.push_back({spare});
  return states;
}

}  // namespace tutti
