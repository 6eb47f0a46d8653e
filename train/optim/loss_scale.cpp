#include "train/optim/loss_scale.h"

#include <bit>

#include "core/ops/ops.h"

namespace tutti {
namespace {

// The start and the interval are PyTorch's, for the mean loss.
constexpr double kFirstScale = 0x1p16;
constexpr double kStepsToGrow = 2000;
constexpr double kLeastScale = 0x1p-10;
constexpr double kGreatestScale = 0x1p40;

}  // namespace

// A power of two scales without rounding.
LossScale::LossScale(const std::string& prefix, int64_t batch_size, Backend& backend)
    : per_sample_(1 / static_cast<double>(std::bit_ceil(static_cast<uint64_t>(batch_size)))),
      scale_(prefix + "loss_scale.value", {DType::float32, {}}, backend),
      finite_steps_(prefix + "loss_scale.sound_steps", {DType::float32, {}}, backend) {
  scale_.assign(Tensor::scalar(kFirstScale, DType::float32));
}

Tensor LossScale::value() const { return scale_ * per_sample_; }

Tensor LossScale::adapt(const Tensor& is_finite_step, const Tensor& loss) const {
  // The scale is not to blame for a loss that is not finite.
  const Tensor shrinks =
      logical_and(logical_and(logical_not(is_finite_step), is_finite(loss)), scale_ > kLeastScale);
  const Tensor run = where(is_finite_step, finite_steps_ + 1, 0);
  const Tensor grows = run >= kStepsToGrow;
  scale_.assign(minimum(scale_ * where(shrinks, 0.5, where(grows, 2.0, 1.0)), kGreatestScale));
  finite_steps_.assign(where(grows, 0, run));
  return shrinks;
}

}  // namespace tutti
