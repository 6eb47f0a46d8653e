// 16 bits on the wire, float32 in the sum.
//
// Each rank decodes and sums one shard of the message, and encodes the sums afresh for all: a
// number is rounded twice, however many ranks there are.
//
// For float16, each chunk of numbers is scaled so that its largest lands at the top of the range,
// and the scale is sent with it. So nothing overflows, and an element keeps 11 bits if it is within
// 2^29 of its chunk's largest. bfloat16 has float32's range, and needs no scale.

#include <algorithm>

#include "core/ops/ops.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// Each rank's shard is whole chunks. Scales add 0.4% to chunks of 512, but on many ranks the
/// padding to so many would cost more.
int64_t chunk_size(int ranks) { return std::clamp(16384 / ranks, 32, 512); }

/// What a chunk's largest magnitude becomes.
constexpr double kPeak = 0x1p15;
/// The least normal float. A smaller scale could be flushed to zero, and has no finite reciprocal.
constexpr double kLeastScale = 0x1p-126;

class Halves final : public Codec {
 public:
  explicit Halves(DType dtype) : dtype_(dtype) {}

  int64_t length_multiple(int ranks) const override { return ranks * chunk_size(ranks); }

  Tensor sum_shard(Communicator& communicator, const Tensor& flat) const override {
    const Tensor shares = reshape(flat, {communicator.size(), -1, chunk_size(communicator.size())});
    return flatten(sum(send(communicator, shares, all_to_all), {0}));
  }

  Delivery exchange(Communicator& communicator, const Message& message) const override {
    const Tensor own =
        reshape(sum_shard(communicator, message.flat), {1, -1, chunk_size(communicator.size())});
    return {flatten(send(communicator, own, all_gather))};
  }

 private:
  /// Encodes chunks [shards, chunks, elements], passes them through a collective, and decodes them.
  Tensor send(Communicator& communicator, const Tensor& chunks,
              Pending (*collective)(Communicator&, const Tensor&)) const {
    if (dtype_ == DType::bfloat16)
      return cast(collective(communicator, cast(chunks, dtype_)).wait(), DType::float32);

    // A NaN or an infinity becomes its chunk's scale, so the whole chunk decodes as NaN.
    const Tensor scale = maximum(max(abs(chunks), {-1}, KeepAxes::yes) * (1 / kPeak), kLeastScale);
    const Tensor encoded = cast(chunks * (1 / scale), dtype_);
    Pending scales = collective(communicator, scale);
    Pending halves = collective(communicator, encoded);
    const Tensor received = halves.wait();
    return cast(received, DType::float32) * scales.wait();
  }

  DType dtype_;
};

}  // namespace

void add_half_codecs(Registry<Codec>& registry) {
  registry.add({"fp16", "Sends scaled float16 and sums in float32: half the traffic.", {}},
               [](const Setting&) { return std::make_unique<Halves>(DType::float16); });
  registry.add(
      {"bf16",
       "Sends bfloat16 and sums in float32: half the traffic, with fewer digits but less work.",
       {}},
      [](const Setting&) { return std::make_unique<Halves>(DType::bfloat16); });
}

}  // namespace tutti
