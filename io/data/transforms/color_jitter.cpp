// Brightness, contrast, saturation and hue, as torchvision's `ColorJitter` changes them in floats.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

float clip(float x) { return std::min(std::max(x, 0.0F), 1.0F); }

/// One plane or three, with values in 0..1.
class Colours {
 public:
  Colours(std::span<float> values, int64_t channels)
      : values_(values),
        area_(std::ssize(values) / channels),
        is_grey_(channels == 1),
        red_(values.data()),
        green_(is_grey_ ? red_ : red_ + area_),
        blue_(is_grey_ ? red_ : green_ + area_) {}

  void brighten(float factor) const { move_from(0, factor); }

  void contrast(float factor) const {
    float total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t i = 0; i < area_; ++i) total += grey(i);
    move_from(total / static_cast<float>(area_), factor);
  }

  void saturate(float factor) const {
    if (is_grey_) return;
#pragma omp simd
    for (int64_t i = 0; i < area_; ++i) {
      const float base = grey(i) * (1 - factor);
      red_[i] = clip(base + (factor * red_[i]));
      green_[i] = clip(base + (factor * green_[i]));
      blue_[i] = clip(base + (factor * blue_[i]));
    }
  }

  /// Each pixel keeps its brightest and darkest level, and goes round the hexagon between them.
  void turn_hue(float turns) const {
    if (is_grey_) return;
#pragma omp simd
    for (int64_t i = 0; i < area_; ++i) {
      const float r = red_[i];
      const float g = green_[i];
      const float b = blue_[i];
      const float top = std::max(r, std::max(g, b));
      const float chroma = top - std::min(r, std::min(g, b));
      const float rise = top == r ? g - b : (top == g ? b - r : r - g);
      const float side = top == r ? 6.0F : (top == g ? 8.0F : 10.0F);
      const float hue = side + (rise / std::max(chroma, 1e-12F)) + (6 * turns);
      const auto level = [&](float start) {
        const float k = start + hue - (6 * static_cast<float>(static_cast<int>((start + hue) / 6)));
        return top - (chroma * clip(std::min(k, 4 - k)));
      };
      red_[i] = level(5);
      green_[i] = level(3);
      blue_[i] = level(1);
    }
  }

 private:
  float grey(int64_t i) const {
    return (0.299F * red_[i]) + (0.587F * green_[i]) + (0.114F * blue_[i]);
  }
  void move_from(float level, float factor) const {
    const float base = level * (1 - factor);
#pragma omp simd
    for (size_t i = 0; i < values_.size(); ++i) red_[i] = clip(base + (factor * red_[i]));
  }

  std::span<float> values_;
  int64_t area_;
  bool is_grey_;
  float* red_;
  float* green_;
  float* blue_;
};

class ColorJitter final : public Transform {
 public:
  ColorJitter(const Setting& settings, const Field& input)
      : Transform(input),
        changes_{{factor(&Colours::brighten, settings["brightness"]),
                  factor(&Colours::contrast, settings["contrast"]),
                  factor(&Colours::saturate, settings["saturation"]),
                  range(&Colours::turn_hue, settings["hue"], 0, -0.5)}},
        probability_(settings["probability"].real()) {
    region_of(settings, input);
    const Raster raster = raster_of(input);
    channels_ = raster.planes * raster.channels;
    if ((channels_ != 1 && channels_ != 3) ||
        (!input.is_pixels && raster.dtype != DType::float32)) {
      settings.reject(fmt::format("color_jitter needs a grey or RGB image, but '{}' is {}",
                                  input.name, to_string(input.type)));
    }
  }

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const override {
    std::memcpy(out, in, output().type.bytes());
    if (!random) return;
    Drawing draw(*random);
    if (draw.uniform() >= probability_) return;
    const int64_t count = output().type.count();
    if (!output().is_pixels) return jitter({reinterpret_cast<float*>(out), size_t(count)}, draw);
    if (output().type.dtype == DType::float32)
      return jitter_pixels(reinterpret_cast<float*>(out), draw);
    jitter_pixels(reinterpret_cast<uint8_t*>(out), draw);
  }

 private:
  template <typename Level>
  void jitter_pixels(Level* pixels, Drawing& draw) const {
    constexpr float kWhite = std::is_integral_v<Level> ? 255 : 1;
    const int64_t count = output().type.count();
    thread_local std::vector<float> kept;
    kept.resize(count);
    float* const planes = kept.data();
    const int64_t channels = channels_;
    const int64_t area = count / channels;
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = 0; i < area; ++i)
        planes[(c * area) + i] = static_cast<float>(pixels[(i * channels) + c]) * (1 / kWhite);
    }
    jitter(kept, draw);
    if constexpr (std::is_integral_v<Level>) {
      for (float& level : kept) level = (level * kWhite) + 0.5F;
    }
    for (int64_t c = 0; c < channels; ++c) {
      for (int64_t i = 0; i < area; ++i)
        pixels[(i * channels) + c] = static_cast<Level>(planes[(c * area) + i]);
    }
  }

  using Operation = void (Colours::*)(float) const;
  struct Change {
    Operation operation;
    double low;
    double high;
    double neutral;
  };

  static Change range(Operation operation, const Setting& given, double neutral, double least) {
    const std::vector<double> numbers = given.reals();
    if (numbers.size() == 2) return {operation, numbers[0], numbers[1], neutral};
    return {operation, std::max(neutral - numbers[0], least), neutral + numbers[0], neutral};
  }
  static Change factor(Operation operation, const Setting& given) {
    return range(operation, given, 1, 0);
  }

  void jitter(std::span<float> values, Drawing& draw) const {
    std::array changes = changes_;
    for (int64_t i = std::ssize(changes) - 1; i > 0; --i)
      std::swap(changes[i], changes[draw.below(i + 1)]);
    const Colours colours(values, channels_);
    for (const auto& [operation, low, high, neutral] : changes) {
      const double amount = draw.uniform(low, high);
      if (amount != neutral) (colours.*operation)(static_cast<float>(amount));
    }
  }

  std::array<Change, 4> changes_;
  double probability_;
  int64_t channels_;
};

}  // namespace

void add_color_jitter(Transforms& registry) {
  using namespace option;  // Every line here is a declaration.
  const auto amount = [](std::string name, std::string help, double least, double most) {
    const Option bounds = list({}, {}, real().at_least(least).at_most(most)).at_least(2).at_most(2);
    return either(std::move(name), std::move(help), {real().at_least(0).at_most(most), bounds})
        .defaults_to(0);
  };
  const char* factor = "How far its factor may be from 1, or the least and greatest factor.";
  registry.add({"color_jitter",
                "Changes the colours by random amounts, in random order. Evaluation never does.",
                {amount("brightness", factor, 0, 100), amount("contrast", factor, 0, 100),
                 amount("saturation", factor, 0, 100),
                 amount("hue", "The largest shift either way, or its range.", -0.5, 0.5),
                 probability_option("The probability of any change.", 1)}},
               construct<ColorJitter>);
}

}  // namespace tutti
