// RandAugment (Cubuk et al., 2020) and TrivialAugment (Müller and Hutter, 2021), with torchvision's
// operations and ranges.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>

#include "io/data/image/channels.h"
#include "io/data/transforms/affine.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

enum class Operation : uint8_t {
  identity,
  shear_x,
  shear_y,
  translate_x,
  translate_y,
  rotate,
  brightness,
  color,
  contrast,
  sharpness,
  posterize,
  solarize,
  autocontrast,
  equalize,
};
constexpr std::array kOperationNames{
    "identity", "shear_x",  "shear_y",   "translate_x", "translate_y", "rotate",       "brightness",
    "color",    "contrast", "sharpness", "posterize",   "solarize",    "autocontrast", "equalize"};
constexpr int kMagnitudes = 31;

/// Bytes [H, W, C], changed in place.
class Picture {
 public:
  Picture(uint8_t* levels, const Raster& form)
      : levels_(levels, form.region.height * form.region.width * form.channels),
        size_(form.region),
        channels_(form.channels) {}

  void brighten(double factor) const {
    blend(factor, [](int64_t) { return 0; });
  }
  void saturate(double factor) const {
    const std::vector<uint8_t> base = greys();
    blend(factor, [&](int64_t i) { return base[i / channels_]; });
  }
  void contrast(double factor) const {
    const std::vector<uint8_t> base = greys();
    const double mean = std::round(std::accumulate(base.begin(), base.end(), 0.0) /
                                   static_cast<double>(base.size()));
    blend(factor, [&](int64_t) { return mean; });
  }

  /// Away from the image smoothed over 3x3 pixels, but for its border.
  void sharpen(double factor) const {
    const std::vector before(levels_.begin(), levels_.end());
    const int64_t row = size_.width * channels_;
    blend(factor, [&](int64_t i) -> double {
      if (i < row || i >= std::ssize(before) - row || i % row < channels_ ||
          i % row >= row - channels_)
        return before[i];
      int total = 4 * before[i];
      for (const int64_t middle : {i - row, i, i + row})
        total += before[middle - channels_] + before[middle] + before[middle + channels_];
      return std::round(total / 13.0);
    });
  }

  void posterize(int bits) const {
    for (uint8_t& level : levels_) level &= 0xFF << (8 - bits);
  }
  void solarize(double threshold) const {
    for (uint8_t& level : levels_) level = level >= threshold ? 255 - level : level;
  }

  void stretch() const {
    remap([](const Histogram& /*counts*/, int least, int most) {
      Histogram table{};
      for (int level = least; level <= most; ++level)
        table[level] = (level - least) * 255 / (most - least);
      return table;
    });
  }

  void equalize() const {
    remap([](const Histogram& counts, int /*least*/, int most) {
      const int64_t step = (std::reduce(counts.begin(), counts.end()) - counts[most]) / 255;
      Histogram table{};
      for (int64_t level = 0, below = step / 2; level < std::ssize(table); below += counts[level++])
        table[level] = step == 0 ? level : std::min<int64_t>(below / step, 255);
      return table;
    });
  }

 private:
  using Histogram = std::array<int64_t, 256>;

  std::vector<uint8_t> greys() const {
    Bitmap copy{size_, channels_, {levels_.begin(), levels_.end()}};
    return with_channels(std::move(copy), 1).pixels;
  }

  void blend(double factor, const auto& base) const {
    for (int64_t i = 0; i < std::ssize(levels_); ++i)
      levels_[i] =
          static_cast<uint8_t>(std::clamp(base(i) + (factor * (levels_[i] - base(i))), 0.0, 255.0));
  }

  /// Sends each channel that has several levels through the table for its histogram.
  void remap(const auto& table_for) const {
    for (int64_t channel = 0; channel < channels_; ++channel) {
      Histogram counts{};
      int least = 255;
      int most = 0;
      for (int64_t i = channel; i < std::ssize(levels_); i += channels_) {
        ++counts[levels_[i]];
        least = std::min<int>(least, levels_[i]);
        most = std::max<int>(most, levels_[i]);
      }
      if (least == most) continue;
      const Histogram table = table_for(counts, least, most);
      for (int64_t i = channel; i < std::ssize(levels_); i += channels_)
        levels_[i] = table[levels_[i]];
    }
  }

  std::span<uint8_t> levels_;
  Region size_;
  int64_t channels_;
};

class AugmentationPolicy final : public Warping {
 public:
  AugmentationPolicy(const Setting& settings, const Field& input)
      : Warping(input),
        size_(region_of(settings, input)),
        is_wide_(settings["name"].is("trivial_augment")),
        count_(is_wide_ ? 1 : settings["count"].integer()),
        magnitude_(is_wide_ ? 0 : settings["magnitude"].integer()),
        mask_fill_(settings["mask_fill"].integer()) {
    const int64_t channels = raster_of(input).channels;
    if (!input.is_pixels || input.type.dtype != DType::uint8 || (channels != 1 && channels != 3)) {
      settings.reject(fmt::format(
          "it needs grey or RGB pixels of 8 bits, before to_tensor and normalize, but '{}' is {}",
          input.name, to_string(input.type)));
    }
    for (size_t i = 0; i < kOperationNames.size(); ++i) {
      const auto is_it = [&](const Setting& name) { return name.is(kOperationNames[i]); };
      const Setting& listed = settings["operations"];
      if (listed.is_null() || std::ranges::any_of(listed.items(), is_it))
        operations_.push_back(static_cast<Operation>(i));
    }
  }

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const override {
    std::memcpy(out, in, output().type.bytes());
    if (!random) return;
    for_each_drawn(*random, [&](Operation operation, double strength) {
      if (const std::optional<AffineMap> map = map_of(operation, strength)) {
        const std::vector before(out, out + output().type.bytes());
        return warp(raster_of(output(), before.data()), *map, Interpolation::nearest, out);
      }
      recolour({reinterpret_cast<uint8_t*>(out), raster_of(output())}, operation, strength);
    });
  }

  void move_labels(int64_t* labels, const RandomStream& random) const override {
    for_each_drawn(random, [&](Operation operation, double strength) {
      if (const std::optional<AffineMap> map = map_of(operation, strength))
        warp_labels(labels, size_, *map, mask_fill_);
    });
  }

 private:
  /// A strength is from -1 to 1.
  void for_each_drawn(const RandomStream& random,
                      const std::function<void(Operation, double)>& visit) const {
    Drawing draw(random);
    for (int64_t i = 0; i < count_; ++i) {
      const Operation operation = operations_[draw.below(std::ssize(operations_))];
      const auto magnitude = static_cast<double>(is_wide_ ? draw.below(kMagnitudes) : magnitude_);
      visit(operation, (draw.below(2) == 0 ? magnitude : -magnitude) / (kMagnitudes - 1));
    }
  }

  std::optional<AffineMap> map_of(Operation operation, double strength) const {
    const double shear = std::atan(strength * (is_wide_ ? 0.99 : 0.3)) * 180 / std::numbers::pi;
    const auto shift = [&](int64_t side) {
      return std::trunc(strength * (is_wide_ ? 32 : static_cast<double>(side) * 150 / 331));
    };
    switch (operation) {
      case Operation::shear_x: return AffineMap{.shear_x = shear, .keeps_corner = true};
      case Operation::shear_y: return AffineMap{.shear_y = shear, .keeps_corner = true};
      case Operation::translate_x: return AffineMap{.shift_x = shift(size_.width)};
      case Operation::translate_y: return AffineMap{.shift_y = shift(size_.height)};
      case Operation::rotate: return AffineMap{.degrees = strength * (is_wide_ ? 135 : 30)};
      default: return std::nullopt;
    }
  }

  void recolour(const Picture& picture, Operation operation, double strength) const {
    const double factor = 1 + (strength * (is_wide_ ? 0.99 : 0.9));
    switch (operation) {
      case Operation::brightness: return picture.brighten(factor);
      case Operation::color: return picture.saturate(factor);
      case Operation::contrast: return picture.contrast(factor);
      case Operation::sharpness: return picture.sharpen(factor);
      case Operation::posterize:
        return picture.posterize(
            8 - static_cast<int>(std::lrint(std::abs(strength) * (is_wide_ ? 6 : 4))));
      case Operation::solarize: return picture.solarize(255 * (1 - std::abs(strength)));
      case Operation::autocontrast: return picture.stretch();
      case Operation::equalize: return picture.equalize();
      default: return;
    }
  }

  Region size_;
  bool is_wide_;
  int64_t count_;
  int64_t magnitude_;
  int64_t mask_fill_;
  std::vector<Operation> operations_;
};

}  // namespace

void add_augmentation_policies(Transforms& registry) {
  using namespace option;  // Every line here is a declaration.
  const Option operations = list("operations", "Those to choose from. By default, all.",
                                 choice({}, {}, {kOperationNames.begin(), kOperationNames.end()}))
                                .at_least(1)
                                .defaults_to(nullptr);
  registry.add(
      {"rand_augment",
       "RandAugment: a few random operations of one magnitude. Evaluation has none.",
       {integer("count", "Operations on each image.").defaults_to(2).at_least(0).at_most(100),
        integer("magnitude", "Their strength.").defaults_to(9).at_least(0).below(kMagnitudes),
        operations, mask_fill_option()}},
      construct<AugmentationPolicy>);
  registry.add({"trivial_augment",
                "TrivialAugment, with its wide ranges: one random operation of a random magnitude. "
                "Evaluation has none.",
                {operations, mask_fill_option()}},
               construct<AugmentationPolicy>);
}

}  // namespace tutti
