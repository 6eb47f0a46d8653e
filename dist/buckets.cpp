#include "dist/buckets.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/context.h"
#include "core/ops.h"
#include "core/trace.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

constexpr int64_t kElementBytes = sizeof(float);
/// Below this many elements, a collective's fixed cost outweighs its earlier start.
constexpr int64_t kWorthSending = (int64_t{256} << 10) / kElementBytes;

int64_t padded_count(const TensorType& type) {
  return round_up(type.count(), kOperandAlignment / kElementBytes);
}

}  // namespace

Buckets::Buckets(TensorTypes gradients, int64_t length_multiple, int64_t capacity_bytes)
    : types_(std::move(gradients)) {
  if (length_multiple < 1 || capacity_bytes < 1) {
    refuse("buckets", "the length multiple and the capacity must be positive");
  }
  int64_t remaining = 0;
  for (const TensorType& type : types_) remaining += padded_count(type);

  // A bucket leaves rather than wait for another gradient once it holds a third of all that is
  // still unsent, so a model takes a logarithmic number of buckets beyond those that are full.
  const auto takes = [&](const Bucket& bucket, int64_t count) {
    return bucket.length < std::max(kWorthSending, remaining / 2) &&
           (bucket.length + count) * kElementBytes <= capacity_bytes;
  };
  for (int i = 0; i < std::ssize(types_); ++i) {
    const int64_t count = padded_count(types_[i]);
    if (buckets_.empty() || !takes(buckets_.back(), count)) buckets_.emplace_back();
    Bucket& bucket = buckets_.back();
    bucket.pieces.push_back({i, bucket.length});
    bucket.length += count;
    remaining -= count;
  }
  for (Bucket& bucket : buckets_) bucket.length = round_up(bucket.length, length_multiple);
}

Tensor Buckets::gradient_or_zeros(const Tensors& gradients, int index) const {
  if (gradients.size() != types_.size()) {
    refuse("buckets",
           fmt::format("expected {} gradients, not {}", types_.size(), gradients.size()));
  }
  const Tensor& gradient = gradients[index];
  if (!gradient.defined()) return zeros(types_[index]);
  if (gradient.type() != types_[index]) {
    refuse("buckets", fmt::format("expected gradient {} to be {}, not {}", index,
                                  to_string(types_[index]), to_string(gradient.type())));
  }
  return gradient;
}

Tensor Buckets::pack(int bucket, const Tensors& gradients) const {
  Tensors parts;
  int64_t unfilled = buckets_.at(bucket).length;
  for (const Piece& piece : buckets_[bucket].pieces) {
    const Tensor gradient = gradient_or_zeros(gradients, piece.gradient);
    const Tensor flat = cast(reshape(gradient, {gradient.count()}), DType::float32);
    const int64_t gap = padded_count(flat.type()) - flat.count();
    parts.push_back(gap == 0 ? flat : pad(flat, 0, 0, gap));
    unfilled -= parts.back().count();
  }
  if (unfilled > 0) parts.push_back(zeros({DType::float32, {unfilled}}));
  return concat(parts);
}

Tensors Buckets::unpack(int bucket, const Tensor& flat) const {
  Tensors gradients;
  for (const Piece& piece : buckets_.at(bucket).pieces) {
    const TensorType& type = types_[piece.gradient];
    const Tensor elements = slice(flat, 0, piece.offset, piece.offset + type.count());
    gradients.push_back(cast(reshape(elements, type.shape), type.dtype));
  }
  return gradients;
}

Tensors Buckets::sum(Communicator& communicator, const Codec& codec,
                     const Tensors& gradients) const {
  Tensors sums;
  if (communicator.size() == 1) {
    for (int i = 0; i < std::ssize(types_); ++i) sums.push_back(gradient_or_zeros(gradients, i));
    return sums;
  }
  for (int bucket = 0; bucket < size(); ++bucket) {
    const ModulePath path(fmt::format("bucket {}", bucket));
    const Tensors pieces = unpack(bucket, codec.sum(communicator, pack(bucket, gradients)));
    sums.insert(sums.end(), pieces.begin(), pieces.end());
  }
  return sums;
}

int64_t Buckets::bytes_to_send(Communicator& communicator, const Codec& codec) const {
  return tutti::bytes_to_send(
      trace([&](const Tensors& gradients) { return sum(communicator, codec, gradients); }, types_));
}

}  // namespace tutti
