// Crops, flips and changes of size, which choose their regions as torchvision's do.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

using Random = std::optional<RandomStream>;
using Size = std::pair<int64_t, int64_t>;

constexpr int64_t kMaxSide = 1 << 14;

Size size_in(const Setting& settings) {
  const Shape size = settings["size"].integers();
  return {size.front(), size.back()};
}

Size size_of(const Setting& settings, const Field& input) {
  const Region region = region_of(settings, input);
  return {region.height, region.width};
}

void require_blendable(const Setting& settings, const Field& input) {
  if (input.type.dtype == DType::uint8 || input.type.dtype == DType::float32) return;
  settings.reject(fmt::format("this scales uint8 or float32, but '{}' is {}", input.name,
                              to_string(input.type)));
}

Filter filter_in(const Setting& settings) {
  return settings["interpolation"].is("bicubic") ? Filter::bicubic : Filter::bilinear;
}

class Resize final : public Reframing {
 public:
  Resize(const Setting& settings, const Field& input)
      : Reframing(settings, input, scaled(settings["size"].integers(), size_of(settings, input))),
        size_(settings["size"].integers()),
        filter_(filter_in(settings)) {
    require_blendable(settings, input);
  }

  void reframe(Framing& framing, const Random& /*random*/) const override {
    const auto [height, width] = scaled(size_, {framing.height(), framing.width()});
    framing.resize(height, width, filter_);
  }

 private:
  static Size scaled(const Shape& wanted, Size from) {
    if (wanted.size() == 2) return {wanted[0], wanted[1]};
    const int64_t shorter = std::min(from.first, from.second);
    if (shorter == 0) return from;
    return {from.first * wanted[0] / shorter, from.second * wanted[0] / shorter};
  }

  Shape size_;
  Filter filter_;
};

class CenterCrop final : public Reframing {
 public:
  CenterCrop(const Setting& settings, const Field& input)
      : Reframing(settings, input, size_in(settings)),
        size_(size_in(settings)),
        rounds_down_(settings["rounding"].is("down")),
        mask_fill_(settings["mask_fill"].integer()) {}

  void reframe(Framing& framing, const Random& /*random*/) const override {
    const auto start = [&](int64_t slack) {
      return slack < 0 || rounds_down_ ? slack / 2 : std::llrint(static_cast<double>(slack) / 2);
    };
    const auto [height, width] = size_;
    framing.crop({start(framing.height() - height), start(framing.width() - width), height, width},
                 mask_fill_);
  }

 private:
  Size size_;
  bool rounds_down_;
  int64_t mask_fill_;
};

class RandomCrop final : public Reframing {
 public:
  RandomCrop(const Setting& settings, const Field& input)
      : Reframing(settings, input, size_in(settings)),
        size_(size_in(settings)),
        padding_(settings["padding"].integer()),
        mask_fill_(settings["mask_fill"].integer()) {
    const auto [height, width] = size_of(settings, input);
    if (height > 0 && !fits(height, width)) settings["size"].reject(misfit(height, width));
  }

  void reframe(Framing& framing, const Random& random) const override {
    if (!fits(framing.height(), framing.width()))
      throw BadSample(misfit(framing.height(), framing.width()) + "; put resize before the crop");
    const PhiloxBlock draws = random ? random->block(0) : PhiloxBlock{};
    const auto start = [&](int64_t size, int64_t crop, uint32_t draw) {
      const int64_t slack = size + (2 * padding_) - crop;
      return (random ? draw % (slack + 1) : slack / 2) - padding_;
    };
    const auto [height, width] = size_;
    framing.crop({start(framing.height(), height, draws[0]),
                  start(framing.width(), width, draws[1]), height, width},
                 mask_fill_);
  }

 private:
  bool fits(int64_t height, int64_t width) const {
    return size_.first <= height + (2 * padding_) && size_.second <= width + (2 * padding_);
  }
  std::string misfit(int64_t height, int64_t width) const {
    return fmt::format("a {}x{} crop does not fit a {}x{} image with a padding of {}", size_.first,
                       size_.second, height, width, padding_);
  }

  Size size_;
  int64_t padding_;
  int64_t mask_fill_;
};

class RandomResizedCrop final : public Reframing {
 public:
  RandomResizedCrop(const Setting& settings, const Field& input)
      : Reframing(settings, input, size_in(settings)),
        size_(size_in(settings)),
        scale_(settings["scale"].reals()),
        ratio_(settings["ratio"].reals()),
        eval_fraction_(settings["eval_share"].real()),
        filter_(filter_in(settings)) {
    require_blendable(settings, input);
  }

  void reframe(Framing& framing, const Random& random) const override {
    const auto [height, width] = size_;
    framing.crop(random ? drawn(framing, Drawing(*random))
                        : centre(framing, aspect(height, width), eval_fraction_));
    framing.resize(height, width, filter_);
  }

 private:
  static double aspect(int64_t height, int64_t width) {
    return static_cast<double>(width) / static_cast<double>(height);
  }

  Region drawn(const Framing& from, Drawing draw) const {
    const double own = aspect(from.height(), from.width());
    return draw_region(draw, from.height(), from.width(), scale_, ratio_)
        .value_or(centre(from, std::min(std::max(own, ratio_[0]), ratio_[1]), 1));
  }

  /// The largest region whose width over its height is `ratio`, with its sides times `fraction`.
  static Region centre(const Framing& from, double ratio, double fraction) {
    const double side = fraction * std::min(static_cast<double>(from.height()),
                                            static_cast<double>(from.width()) / ratio);
    const int64_t height = std::max<int64_t>(std::llround(side), 1);
    const int64_t width = std::max<int64_t>(std::llround(side * ratio), 1);
    return {(from.height() - height) / 2, (from.width() - width) / 2, height, width};
  }

  Size size_;
  std::vector<double> scale_;
  std::vector<double> ratio_;
  double eval_fraction_;
  Filter filter_;
};

template <void (Framing::*kFlip)()>
class Flip final : public Reframing {
 public:
  Flip(const Setting& settings, const Field& input)
      : Reframing(settings, input, size_of(settings, input)),
        probability_(settings["probability"].real()) {}

  void reframe(Framing& framing, const Random& random) const override {
    if (random && Drawing(*random).uniform() < probability_) (framing.*kFlip)();
  }

 private:
  double probability_;
};

}  // namespace

void add_geometric_transforms(Transforms& registry) {
  using namespace option;  // Every line here is a declaration.
  const auto size = [](std::string help) {
    const Option side = integer().at_least(1).at_most(kMaxSide);
    return either("size", std::move(help), {side, list({}, {}, side).at_least(1).at_most(2)});
  };
  const Option square = size("The side, or [height, width].");
  const Option mask_fill = mask_fill_option();
  const Option interpolation =
      choice("interpolation", "Pillow's filter of that name.", {"bilinear", "bicubic"})
          .defaults_to("bilinear");

  registry.add(
      {"resize",
       "Scales, with antialiasing.",
       {size("The shorter side, keeping the proportions, or [height, width]."), interpolation}},
      construct<Resize>);
  registry.add({"center_crop",
                "Crops the centre, and pads a smaller image with zeros.",
                {square,
                 choice("rounding",
                        "Of a margin of half a pixel: to `even` as in torchvision, or `down` as in "
                        "transformers.",
                        {"even", "down"})
                     .defaults_to("even"),
                 mask_fill}},
               construct<CenterCrop>);
  registry.add({"random_crop",
                "Pads with zeros and crops at a random place. Evaluation crops the centre.",
                {square,
                 integer("padding", "Pixels added at each edge.")
                     .defaults_to(0)
                     .at_least(0)
                     .at_most(kMaxSide),
                 mask_fill}},
               construct<RandomCrop>);
  registry.add(
      {"random_resized_crop",
       "Scales a random region to `size`. Evaluation takes the centre.",
       {square, range_option("scale", "The least and greatest fraction of the area.", 1, 0.08, 1),
        range_option("ratio", "The least and greatest width over height.", kMaxSide, 0.75, 4.0 / 3),
        real("eval_share", "The fraction of the shorter side that evaluation keeps.")
            .defaults_to(0.875)
            .above(0)
            .at_most(1),
        interpolation}},
      construct<RandomResizedCrop>);
  registry.add({"horizontal_flip",
                "Mirrors left and right at random. Evaluation never does.",
                {probability_option("The probability of a flip.", 0.5)}},
               construct<Flip<&Framing::flip_horizontally>>);
  registry.add({"vertical_flip",
                "Mirrors top and bottom at random. Evaluation never does.",
                {probability_option("The probability of a flip.", 0.5)}},
               construct<Flip<&Framing::flip_vertically>>);
}

}  // namespace tutti
