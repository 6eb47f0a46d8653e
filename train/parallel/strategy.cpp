#include "train/parallel/strategy.h"

#include <fmt/core.h>
#include "dist/buckets.h"

namespace tutti {

std::vector<Packing> aligned_buckets(const Variables& parameters, int shards) {
  constexpr auto kAlignedFloats = static_cast<int64_t>(kOperandAlignment / sizeof(float));
  std::vector<Packing> buckets = make_buckets(parameters);
  for (Packing& bucket : buckets) bucket = bucket.padded_to(shards * kAlignedFloats);
  return buckets;
}

ModulePath bucket_path(size_t bucket) { return ModulePath(fmt::format("bucket {}", bucket)); }

}  // namespace tutti
