// Ternary quantisation. Each entry is sent as +t, -t or 0. A byte holds four of them as digits in
// base 4, one from each quarter of a block. Small whole numbers are exact in floats, so packing is
// plain arithmetic.

#include <optional>

#include "core/ops/ops.h"
#include "dist/codecs/built_in.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

constexpr int kDigits = 4;
constexpr int kBlock = 1024;

/// For blocks [block, digit, byte], which entries are sent and each block's t.
struct Ternary {
  Tensor is_sent;
  Tensor level;
};

/// As in ternary weight networks: nearly the least squared error, whatever a block's scale.
Ternary fitted_to(const Tensor& blocks) {
  const Tensor sizes = abs(blocks);
  const Tensor is_sent = cast(sizes > 0.7 * mean(sizes, {1, 2}, KeepAxes::yes), DType::float32);
  const Tensor count = sum(is_sent, {1, 2}, KeepAxes::yes);
  return {is_sent, sum(sizes * is_sent, {1, 2}, KeepAxes::yes) / maximum(count, 1)};
}

class TwoBit final : public Codec {
 public:
  explicit TwoBit(std::optional<double> threshold) : threshold_(threshold) {}

  bool is_lossy() const override { return true; }
  int64_t length_multiple(int /*ranks*/) const override { return threshold_ ? kDigits : kBlock; }

  Delivery exchange(Communicator& communicator, const Message& message) const override {
    const Tensor x = reshape(
        message.flat, threshold_ ? Shape{1, kDigits, -1} : Shape{-1, kDigits, kBlock / kDigits});
    const auto [is_sent, level] = threshold_
                                      ? Ternary{cast(abs(x) >= *threshold_, DType::float32),
                                                full({DType::float32, {1, 1, 1}}, *threshold_)}
                                      : fitted_to(x);
    const Tensor signs = where(x < 0, -is_sent, is_sent);
    const Tensor place_values = Tensor::from<float>({kDigits, 1}, {1, 4, 16, 64});
    const Tensor bytes = cast(sum((signs + 1) * place_values, {1}, KeepAxes::yes), DType::uint8);

    auto all_bytes = all_gather(communicator, unsqueeze(bytes, 0));
    const Tensor levels = threshold_ ? level : all_gather(communicator, unsqueeze(level, 0)).wait();
    const Tensor shifted = floor(cast(all_bytes.wait(), DType::float32) * (1 / place_values));
    const Tensor all_signs = shifted - (4 * floor(shifted * 0.25)) - 1;
    return {flatten(threshold_ ? sum(all_signs, {0}) * level : sum(all_signs * levels, {0})),
            flatten(x - (signs * level))};
  }

 private:
  std::optional<double> threshold_;
};

}  // namespace

void add_two_bit_codec(Registry<Codec>& registry) {
  registry.add({"2bit",
                "Sends each entry as +t, -t or 0: a sixteenth of the bytes.",
                {option::real("threshold",
                              "A fixed t, which an entry must also reach. By default t is fitted "
                              "to each 1,024 entries.")
                     .defaults_to(nullptr)
                     .above(0)}},
               [](const Setting& settings) {
                 const Setting& given = settings["threshold"];
                 return std::make_unique<TwoBit>(given.is_null() ? std::nullopt
                                                                 : std::optional(given.real()));
               });
}

}  // namespace tutti
