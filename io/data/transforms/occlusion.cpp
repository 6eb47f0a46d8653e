// Transforms that hide a sample in part, behind zeros or behind another.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

/// Calls `work` with the offset and the size, in bytes, of each row of a region in each plane.
void for_each_row(const Raster& image, const Region& region, const auto& work) {
  const int64_t pixel = image.channels * static_cast<int64_t>(size_of(image.dtype));
  for (int64_t plane = 0; plane < image.planes; ++plane) {
    for (int64_t y = region.top; y < region.top + region.height; ++y) {
      const int64_t first =
          (((plane * image.region.height) + y) * image.region.width) + region.left;
      work(first * pixel, region.width * pixel);
    }
  }
}

class RandomErasing final : public Transform {
 public:
  RandomErasing(const Setting& settings, const Field& input)
      : Transform(input),
        all_(region_of(settings, input)),
        probability_(settings["probability"].real()),
        scale_(settings["scale"].reals()),
        ratio_(settings["ratio"].reals()) {}

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const override {
    std::memcpy(out, in, output().type.bytes());
    if (!random) return;
    Drawing draw(*random);
    if (draw.uniform() >= probability_) return;
    for_each_row(raster_of(output()),
                 draw_region(draw, all_.height, all_.width, scale_, ratio_).value_or(Region()),
                 [&](int64_t offset, int64_t size) { std::memset(out + offset, 0, size); });
  }

 private:
  Region all_;
  double probability_;
  std::vector<double> scale_;
  std::vector<double> ratio_;
};

/// Draws the partner's weight from a symmetric beta distribution.
class BetaMixing : public Mixing {
 public:
  bool chooses(const RandomStream& random) const final {
    return Drawing(random).uniform() < probability_;
  }

 protected:
  BetaMixing(const Setting& settings, const Field& input)
      : Mixing(input),
        alpha_(settings["alpha"].real()),
        probability_(settings["probability"].real()) {}

  double draw_fraction(Drawing& draw) const {
    std::gamma_distribution<double> gamma(alpha_);
    const double own = gamma(draw);
    const double other = gamma(draw);
    return other > 0 ? other / (own + other) : 0;
  }

 private:
  double alpha_;
  double probability_;
};

class Mixup final : public BetaMixing {
 public:
  Mixup(const Setting& settings, const Field& input) : BetaMixing(settings, input) {
    if (input.type.dtype != DType::float32) {
      settings.reject(
          fmt::format("mixup needs float32, but '{}' is {}", input.name, to_string(input.type)));
    }
  }

  float mix(std::byte* own, const std::byte* partner, const RandomStream& random) const override {
    Drawing draw(random, 1);
    const auto share = static_cast<float>(draw_fraction(draw));
    auto* a = reinterpret_cast<float*>(own);
    const auto* b = reinterpret_cast<const float*>(partner);
    const int64_t count = output().type.count();
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) a[i] += share * (b[i] - a[i]);
    return share;
  }
};

class CutMix final : public BetaMixing {
 public:
  CutMix(const Setting& settings, const Field& input)
      : BetaMixing(settings, input), all_(region_of(settings, input)) {}

  float mix(std::byte* own, const std::byte* partner, const RandomStream& random) const override {
    Drawing draw(random, 1);
    const double side = std::sqrt(draw_fraction(draw));
    // The box lies around any pixel, and what the edges cut off no longer counts as the partner's.
    const auto random_range = [&](int64_t size) {
      const auto half = static_cast<int64_t>(side * static_cast<double>(size) / 2);
      const int64_t centre = draw.below(size);
      const int64_t first = std::max<int64_t>(centre - half, 0);
      return std::pair(first, std::min(centre + half, size) - first);
    };
    const auto [top, height] = random_range(all_.height);
    const auto [left, width] = random_range(all_.width);
    for_each_row(
        raster_of(output()), {top, left, height, width},
        [&](int64_t offset, int64_t size) { std::memcpy(own + offset, partner + offset, size); });
    return static_cast<float>(height * width) / static_cast<float>(all_.height * all_.width);
  }

 private:
  Region all_;
};

}  // namespace

void add_occluding_transforms(Transforms& registry) {
  registry.add(
      {"random_erasing",
       "Sets a random rectangle to 0. Evaluation never does.",
       {probability_option("The probability that anything is erased.", 0.5),
        range_option("scale", "The least and greatest fraction of the area.", 1, 0.02, 0.33),
        range_option("ratio", "The least and greatest width over height.", 1e4, 0.3, 3.3)}},
      construct<RandomErasing>);
  const Options mixing{
      option::real("alpha", "The other sample's weight is drawn from Beta(alpha, alpha).")
          .defaults_to(1)
          .above(0)
          .at_most(1000),
      probability_option("The probability that a sample is mixed.", 1)};
  registry.add({"mixup", "Blends in another sample, and its loss. It goes last.", mixing},
               construct<Mixup>);
  registry.add(
      {"cutmix", "Pastes in a rectangle of another image, and blends in its loss. It goes last.",
       mixing},
      construct<CutMix>);
}

}  // namespace tutti
