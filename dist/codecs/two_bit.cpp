// Each entry is sent as +t, -t or 0. A byte holds four of them as digits in base 4, one from each
// quarter of the message. Small whole numbers are exact in floats, so packing is plain arithmetic.

#include "core/ops.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

constexpr int kDigits = 4;

class TwoBit final : public Codec {
 public:
  explicit TwoBit(double threshold) : threshold_(threshold) {}

  bool is_lossy() const override { return true; }
  int64_t length_multiple(int /*ranks*/) const override { return kDigits; }

  Delivery exchange(Communicator& communicator, const Message& message) const override {
    const Tensor x = reshape(message.flat, {kDigits, -1});
    const Tensor signs =
        cast(x >= threshold_, DType::float32) - cast(x <= -threshold_, DType::float32);
    const Tensor place_values = Tensor::from<float>({kDigits, 1}, {1, 4, 16, 64});
    const Tensor bytes = cast(sum((signs + 1) * place_values, {0}), DType::uint8);

    const Tensor received = all_gather(communicator, reshape(bytes, {1, 1, -1})).wait();
    const Tensor shifted = floor(cast(received, DType::float32) * (1 / place_values));
    const Tensor digits = shifted - (4 * floor(shifted * 0.25));
    return {flatten((sum(digits, {0}) - communicator.size()) * threshold_),
            flatten(x - (signs * threshold_))};
  }

 private:
  double threshold_;
};

}  // namespace

void add_two_bit_codec(Registry<Codec>& registry) {
  registry.add(
      {"2bit",
       "Sends each entry as +threshold, -threshold or 0: a sixteenth of the bytes.",
       {option::real("threshold", "The magnitude that an entry must reach, and that is sent.")
            .defaults_to(0.05)
            .above(0)}},
      [](const Setting& settings) {
        return std::make_unique<TwoBit>(settings["threshold"].real());
      });
}

}  // namespace tutti
