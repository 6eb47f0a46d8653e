#include "models/transformers/rope.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/ops/ops.h"

namespace tutti {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

double stretch_of(HfConfig& scaling) {
  const double factor = scaling.number("factor", 0);
  if (factor < 1) scaling.reject("factor", "it must be a number from 1");
  return factor;
}

}  // namespace

Rope::Rope(HfConfig& config, int64_t head_width, int64_t context) : context_(context) {
  if (head_width % 2 != 0) config.reject("head_dim", "RoPE needs heads of an even width");
  const Setting& older = config.get("rope_scaling");
  const Setting& newer = config.get("rope_parameters");
  const Setting& given = older.is_null() ? newer : older;
  HfConfig scaling(given.is_null() ? Setting::map() : given);
  for (HfConfig* keys : {&config, &scaling}) keys->require("partial_rotary_factor", "1");
  const double base = scaling.number("rope_theta", config.number("rope_theta", 10'000));
  if (base <= 1) config.reject("rope_theta", "it must be above 1");
  for (int64_t i = 0; i < head_width; i += 2)
    frequencies_.push_back(
        std::pow(base, -static_cast<double>(i) / static_cast<double>(head_width)));

  const std::string type = scaling.text("rope_type", scaling.text("type", "default"));
  if (type == "linear") {
    for (double& frequency : frequencies_) frequency /= stretch_of(scaling);
  } else if (type == "llama3") {
    scale_as_llama3(scaling);
  } else if (type == "yarn") {
    scale_as_yarn(scaling, base);
  } else if (type != "default") {
    given.reject(
        fmt::format("tutti lacks the RoPE scaling '{}'; it has linear, llama3 and yarn", type));
  }
  scaling.require_all_read();
}

// Pairs that turn often within the original context stay as they are. Those that turn little are
// slowed down, and those between are blended.
void Rope::scale_as_llama3(HfConfig& scaling) {
  const double factor = stretch_of(scaling);
  const auto original =
      static_cast<double>(scaling.size("original_max_position_embeddings", context_));
  const double few = scaling.number("low_freq_factor", 1);
  const double many = scaling.number("high_freq_factor", 4);
  if (many <= few) scaling.reject("high_freq_factor", "it must be above low_freq_factor");
  for (double& frequency : frequencies_) {
    const double turns = original * frequency / kFullTurn;
    frequency = std::lerp(frequency / factor, frequency,
                          std::clamp((turns - few) / (many - few), 0.0, 1.0));
  }
}

// The same idea, but blended by the pair's number, and with sharper attention.
void Rope::scale_as_yarn(HfConfig& scaling, double base) {
  const double factor = stretch_of(scaling);
  const auto original =
      static_cast<double>(scaling.size("original_max_position_embeddings", context_));
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto pair_that_turns = [&](double turns) {
    return pairs * std::log(original / (turns * kFullTurn)) / std::log(base);
  };
  double first = pair_that_turns(scaling.number("beta_fast", 32));
  double last = pair_that_turns(scaling.number("beta_slow", 1));
  if (scaling.flag("truncate", true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, (2 * pairs) - 1);
  for (double pair = 0; double& frequency : frequencies_) {
    const double slowed =
        std::clamp((pair++ - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
    frequency = std::lerp(frequency, frequency / factor, slowed);
  }
  gain_ = scaling.number("attention_factor", (0.1 * std::log(factor)) + 1);
  context_ = std::max(context_, static_cast<int64_t>(std::min(original * factor, 0x1p24)));
}

Rope::Angles Rope::at(const Tensor& positions) const {
  // Shaped [..., L, 1, 2, D / 2], for the two halves of each head.
  const Tensor angles =
      reshape(cast(positions, DType::float32), concat_shapes(positions.shape(), {1, 1, 1})) *
      Tensor::from({std::ssize(frequencies_)},
                   std::vector<float>(frequencies_.begin(), frequencies_.end()));
  const auto gain = static_cast<float>(gain_);
  return {cos(angles) * gain, sin(angles) * Tensor::from<float>({2, 1}, {-gain, gain})};
}

Tensor Rope::Angles::rotate(const Tensor& x) const {
  const Tensor halves = reshape(x, {x.size(0), x.size(1), x.size(2), 2, x.size(3) / 2});
  return reshape((halves * cosines) + (flip(halves, 3) * sines), x.shape());
}

}  // namespace tutti
