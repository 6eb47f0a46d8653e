#include "train/step/feed.h"

#include <cstring>

#include "core/ops/ops.h"

namespace tutti {

Feed::Feed(Backend& backend)
    : staged_{staging_tensor(controls_type(), backend), staging_tensor(controls_type(), backend)},
      uploader_(backend) {}

const Tensors& Feed::upload(const Batch& batch, const Controls<double>& controls) {
  std::swap(staged_[0], staged_[1]);
  std::memcpy(staged_[0].data(), &controls, sizeof controls);
  arguments_ = batch.inputs;
  arguments_.insert(arguments_.end(), batch.targets.begin(), batch.targets.end());
  arguments_.push_back(batch.weights);
  arguments_.push_back(staged_[0]);
  return uploader_.upload(arguments_);
}

TensorType Feed::controls_type() {
  return {DType::float64, {sizeof(Controls<double>) / sizeof(double)}};
}

Controls<Tensor> Feed::controls(const Tensors& arguments) {
  int64_t place = 0;
  const auto next = [&](DType dtype) { return cast(select(arguments.back(), 0, place++), dtype); };
  return {.step = next(DType::int64),
          .first_sample = next(DType::int64),
          .is_first = next(DType::float32) > 0,
          .starts_epoch = next(DType::float32) > 0,
          .learning_rate = next(DType::float32),
          .stop_request = next(DType::float64)};
}

RandomKey Feed::random_key(int64_t seed, const Tensors& arguments) {
  const Controls<Tensor> now = controls(arguments);
  return {Tensor::scalar(seed, DType::int64), now.step, now.first_sample, arguments[0].size(0)};
}

}  // namespace tutti
