// Top-k sparsification with 2-bit values, as in SparseLoCo (arXiv 2508.15706). Error feedback that
// decays takes the place of DiLoCo's outer momentum. The paper takes as many entries from each
// chunk. Here they are the largest of the whole message: in chunks, a small GPT's loss ended 15%
// higher.
//
// A value is a sign and the choice of two magnitudes, which are fitted to each block of entries.
// Positions rise, so they take the Elias-Fano code: the low six bits share a byte with the value,
// and entry i sets bit i + position / 64 of a bitmap. At a ratio of 1/64 that is 10 bits an entry
// in place of `topk`'s 64.

#include <algorithm>
#include <cmath>

#include "core/ops/ops.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

constexpr int64_t kLowValues = 64;
constexpr int64_t kLevelBlock = 256;
constexpr int64_t kByteBits = 8;

/// What one rank sends.
struct SparsePayload {
  Tensor bytes;   ///< uint8 [blocks, entries]: 4 * low bits + 2 * is negative + is large.
  Tensor levels;  ///< [blocks, 2]: the small and the large magnitude.
  Tensor bitmap;  ///< uint8 [bytes, 1].
};

Tensor bit_values() { return Tensor::from<float>({kByteBits}, {1, 2, 4, 8, 16, 32, 64, 128}); }

/// The lowest bit of whole numbers in floats.
Tensor lowest_bit(const Tensor& x) { return x - (2 * floor(x * 0.5)); }

Tensor mean_where(const Tensor& x, const Tensor& counts) {
  return sum(x * counts, {1}, KeepAxes::yes) / maximum(sum(counts, {1}, KeepAxes::yes), 1);
}

SparsePayload encode_largest(const Tensor& x, const Shape& blocks) {
  const int64_t count = element_count(blocks);
  const Tensor positions = largest_magnitudes(x, count);
  const Tensor values = reshape(gather(x, 0, positions), blocks);
  const Tensor sizes = abs(values);
  const Tensor is_large = cast(sizes > mean(sizes, {1}, KeepAxes::yes), DType::float32);

  const Tensor low = fmod(positions, kLowValues);
  const Tensor marked = cast((positions - low) / kLowValues, DType::int64) + iota(count);
  const int64_t bits = round_up(count + (x.count() / kLowValues), kByteBits);
  const Tensor bitmap =
      scatter(zeros({DType::float32, {bits}}), 0, marked, ones({DType::float32, {count}}));
  const Tensor codes = (4 * reshape(cast(low, DType::float32), blocks)) +
                       (2 * cast(values < 0, DType::float32)) + is_large;
  return {
      cast(codes, DType::uint8),
      concat({mean_where(sizes, 1 - is_large), mean_where(sizes, is_large)}, 1),
      cast(sum(reshape(bitmap, {-1, kByteBits}) * bit_values(), {1}, KeepAxes::yes), DType::uint8)};
}

/// The vector plus the payload's entries times a sign.
Tensor add_decoded(const Tensor& total, const SparsePayload& payload, double sign) {
  const int64_t count = payload.bytes.count();
  const Tensor codes = cast(payload.bytes, DType::float32);
  const Tensor sizes =
      where(lowest_bit(codes) > 0, slice(payload.levels, 1, 1, 2), slice(payload.levels, 1, 0, 1));
  const Tensor values = sizes * (sign - (2 * sign * lowest_bit(floor(codes * 0.5))));

  const Tensor bitmap = lowest_bit(floor(cast(payload.bitmap, DType::float32) / bit_values()));
  const Tensor high = cast(largest_magnitudes(flatten(bitmap), count), DType::int64) - iota(count);
  const Tensor low = cast(flatten(floor(codes * 0.25)), DType::int64);
  return scatter_add(total, 0, (high * kLowValues) + low, flatten(values));
}

class SparseLoco final : public Codec {
 public:
  SparseLoco(double ratio, double decay) : ratio_(ratio), decay_(decay) {}

  bool is_lossy() const override { return true; }
  bool is_sparse() const override { return ratio_ <= kSparseRatio; }

  Delivery exchange(Communicator& communicator, const Message& message) const override {
    const Tensor& x = message.flat;
    const int64_t wanted =
        std::max<int64_t>(std::llround(ratio_ * static_cast<double>(message.packing.count())), 1);
    const int64_t blocks = ceil_div(wanted, kLevelBlock);
    const SparsePayload own = encode_largest(x, {blocks, wanted / blocks});

    Pending pending_bytes =
        all_gather(communicator, unsqueeze(concat({flatten(own.bytes), flatten(own.bitmap)}), 0));
    Pending pending_levels = all_gather(communicator, unsqueeze(own.levels, 0));
    const Tensor unsent = add_decoded(x, own, -1) * decay_;
    const Tensor all_bytes = pending_bytes.wait();
    const Tensor all_levels = pending_levels.wait();

    // One rank's positions never collide, so a rank at a time keeps the order of sums on any
    // device.
    Tensor total = zeros(x.type());
    const int64_t count = own.bytes.count();
    for (int rank = 0; rank < communicator.size(); ++rank) {
      const Tensor bytes = select(all_bytes, 0, rank);
      const SparsePayload theirs{reshape(slice(bytes, 0, 0, count), own.bytes.shape()),
                                 select(all_levels, 0, rank),
                                 unsqueeze(slice(bytes, 0, count, bytes.count()), 1)};
      total = add_decoded(total, theirs, 1);
    }
    return {total, unsent};
  }

 private:
  double ratio_;
  double decay_;
};

}  // namespace

void add_sparse_loco_codec(Registry<Codec>& registry) {
  registry.add(
      {"sparseloco",
       "Sends the entries of largest magnitude in two bits each, at about 10 bits with the "
       "position.",
       {option::real("ratio", "The fraction of each message's entries that is sent.")
            .defaults_to(0.0105)
            .above(0)
            .at_most(1),
        option::real("decay",
                     "What the residual of error feedback is multiplied by at each message.")
            .defaults_to(0.98)
            .at_least(0)
            .at_most(1)}},
      [](const Setting& settings) {
        return std::make_unique<SparseLoco>(settings["ratio"].real(), settings["decay"].real());
      });
}

}  // namespace tutti
