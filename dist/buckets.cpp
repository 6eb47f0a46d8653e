#include "dist/buckets.h"

#include <algorithm>

namespace tutti {
namespace {

constexpr int64_t kElementBytes = sizeof(float);
/// Below this many elements, a collective's fixed cost outweighs its earlier start.
constexpr int64_t kWorthSending = (int64_t{256} << 10) / kElementBytes;

int64_t padded_count(const Piece& piece) {
  return round_up(piece.count, kOperandAlignment / kElementBytes);
}

}  // namespace

std::vector<Packing> make_buckets(const Variables& parameters, int64_t capacity_bytes) {
  const Packing all = Packing::end_to_end(parameters);
  int64_t remaining = 0;
  for (const Piece& piece : all.pieces) remaining += padded_count(piece);

  // A bucket is sent, without waiting for another gradient, once it holds a third of all that is
  // still unsent, so a model takes a logarithmic number of buckets beyond those that are full.
  const auto takes = [&](const Packing& bucket, int64_t count) {
    return bucket.length < std::max(kWorthSending, remaining / 2) &&
           (bucket.length + count) * kElementBytes <= capacity_bytes;
  };
  std::vector<Packing> buckets;
  for (Piece piece : all.pieces) {
    const int64_t count = padded_count(piece);
    if (buckets.empty() || !takes(buckets.back(), count)) buckets.emplace_back();
    Packing& bucket = buckets.back();
    piece.offset = bucket.length;
    bucket.pieces.push_back(std::move(piece));
    bucket.length += count;
    remaining -= count;
  }
  return buckets;
}

}  // namespace tutti
