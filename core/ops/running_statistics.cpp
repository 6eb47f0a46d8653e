#include "core/ops/running_statistics.h"

#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// Each channel's moments on this rank, and how many values they are of.
std::pair<Moments, Tensor> own_statistics(const Tensor& x, const Axes& axes, const Tensor& mask) {
  if (mask.defined()) {
    const Tensor count = sum(cast(mask, x.dtype()));
    const auto average = [&](const Tensor& y) {
      return sum(where(mask, y, 0), axes) / maximum(count, 1);
    };
    const Tensor mean = average(x);
    return {{mean, average(square(x - per_channel(mean, x)))}, count};
  }
  const int64_t count = x.count() / x.size(1);
  // A rank without samples must still take part in backward's exchange, so its zeros depend on x.
  return {count > 0 ? moments(x, axes) : Moments{sum(x, axes), sum(x, axes)},
          Tensor::scalar(count, DType::float64)};
}

/// The same over the `GlobalBatch`, if there is one.
std::pair<Moments, Tensor> batch_statistics(const Tensor& x, const Axes& axes, const Tensor& mask) {
  const auto [own, own_count] = own_statistics(x, axes, mask);
  const GlobalBatch* ranks = GlobalBatch::current();
  if (ranks == nullptr || !ranks->spans_statistics()) return {own, cast(own_count, x.dtype())};

  // Mean squares can be added in one exchange, and in float64 they do not cancel.
  const Tensor mean = cast(own.mean, DType::float64);
  const Tensor terms =
      stack({ones(mean.type()), mean, cast(own.variance, DType::float64) + square(mean)});
  const Tensor sums = ranks->sum_over_ranks(terms * cast(own_count, DType::float64));
  const Tensor count = stop_gradient(select(sums, 0, 0));
  const auto average = [&](int row) { return select(sums, 0, row) / maximum(count, 1); };
  return {{cast(average(1), x.dtype()), cast(relu(average(2) - square(average(1))), x.dtype())},
          cast(count, x.dtype())};
}

}  // namespace

Moments RunningStatistics::follow(const Tensor& x, const Tensor& mask) const {
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin() + resolve_axis("batch_norm", 1, x.shape()));
  const auto [batch, count] = batch_statistics(x, axes, mask);

  // One value says nothing about the spread, so it leaves the running statistics alone.
  const Tensor has_spread = count > 1;
  const auto move = [&](const Variable& average, const Tensor& moment) {
    const Tensor latest = cast(stop_gradient(moment), average.type().dtype);
    average.assign(where(has_spread, (average * (1 - momentum)) + (latest * momentum), average));
  };
  move(mean, batch.mean);
  move(variance, is_unbiased ? batch.variance * (count / (count - 1)) : batch.variance);
  return batch;
}

}  // namespace tutti
