// float16 on the wire, float32 in the sum.
//
// Each chunk of numbers is scaled so that its largest lands at the top of float16's range, and the
// scale travels with it. So nothing overflows, and an element keeps 11 bits if it is within 2^29
// of its chunk's largest. Each rank decodes and sums one share of the chunks, and encodes the sums
// afresh for all: a number is rounded twice, however many ranks there are.

#include "dist/codecs/fp16.h"

#include "core/ops.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// The scales add 0.4% to the traffic.
constexpr int64_t kChunk = 512;
/// What a chunk's largest magnitude becomes.
constexpr double kPeak = 0x1p15;
/// The least normal float. A smaller scale could be flushed to zero, and has no finite reciprocal.
constexpr double kLeastScale = 0x1p-126;

struct Encoded {
  Tensor halves;  ///< float16 [shares, chunks, kChunk]
  Tensor scales;  ///< float32 [shares, chunks, 1]
};

/// A NaN or an infinity becomes its chunk's scale, so the whole chunk decodes as NaN.
Encoded encode(const Tensor& chunks) {
  const Tensor scales = maximum(max(abs(chunks), {-1}, KeepAxes::yes) * (1 / kPeak), kLeastScale);
  return {cast(chunks * (1 / scales), DType::float16), scales};
}

Tensor send_and_decode(Communicator& communicator, const Encoded& encoded,
                       Pending (*collective)(Communicator&, const Tensor&)) {
  Pending scales = collective(communicator, encoded.scales);
  Pending halves = collective(communicator, encoded.halves);
  const Encoded received = {halves.wait(), scales.wait()};
  return cast(received.halves, DType::float32) * received.scales;
}

class Fp16 : public Codec {
  int64_t required_multiple(int ranks) const override { return ranks * kChunk; }

  Tensor exchange(Communicator& communicator, const Tensor& flat) const override {
    const int64_t ranks = communicator.size();
    const Tensor shares = reshape(flat, {ranks, flat.count() / (ranks * kChunk), kChunk});
    const Tensor terms = send_and_decode(communicator, encode(shares), all_to_all);
    const Tensor sums = tutti::sum(terms, {0}, KeepAxes::yes);
    return flatten(send_and_decode(communicator, encode(sums), all_gather));
  }
};

}  // namespace

void add_fp16(Registry<Codec>& registry) {
  registry.add({"fp16", "Sends scaled float16 and sums in float32: half the traffic.", {}},
               [](const Setting&) { return std::make_unique<Fp16>(); });
}

}  // namespace tutti
