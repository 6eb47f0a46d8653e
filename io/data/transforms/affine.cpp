#include "io/data/transforms/affine.h"

#include <fmt/core.h>

#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

/// Visits each pixel of the result with the place that it shows. Pixel i runs from i to i + 1.
void for_each_source(const Region& size, const AffineMap& map, const auto& visit) {
  constexpr double kRadians = std::numbers::pi / 180;
  const double turn = map.degrees * kRadians;
  const double slant = std::tan(map.shear_x * kRadians);
  const double lean = map.shear_y * kRadians;
  const double a = std::cos(turn - lean) / std::cos(lean);
  const double c = std::sin(turn - lean) / std::cos(lean);
  const double b = (-a * slant) - std::sin(turn);
  const double d = (-c * slant) + std::cos(turn);
  const double centre_x = map.keeps_corner ? 0 : static_cast<double>(size.width) / 2;
  const double centre_y = map.keeps_corner ? 0 : static_cast<double>(size.height) / 2;
  for (int64_t row = 0; row < size.height; ++row) {
    const double y = (static_cast<double>(row) + 0.5 - centre_y - map.shift_y) / map.scale;
    for (int64_t column = 0; column < size.width; ++column) {
      const double x = (static_cast<double>(column) + 0.5 - centre_x - map.shift_x) / map.scale;
      visit((row * size.width) + column, (d * x) - (b * y) + centre_x,
            (a * y) - (c * x) + centre_y);
    }
  }
}

/// -1 outside the image.
int64_t pixel_at(const Region& size, double x, double y) {
  if (x < 0 || y < 0 || x >= static_cast<double>(size.width) ||
      y >= static_cast<double>(size.height))
    return -1;
  return (static_cast<int64_t>(y) * size.width) + static_cast<int64_t>(x);
}

template <typename Level>
void warp_as(const Raster& image, const AffineMap& map, Interpolation interpolation, Level* out) {
  const auto* in = reinterpret_cast<const Level*>(image.data);
  const int64_t plane_size = image.region.height * image.region.width * image.channels;
  const double reach = interpolation == Interpolation::bilinear ? 0.5 : 0;
  for_each_source(image.region, map, [&](int64_t pixel, double x, double y) {
    const auto right = static_cast<float>(reach == 0 ? 0 : x - reach - std::floor(x - reach));
    const auto lower = static_cast<float>(reach == 0 ? 0 : y - reach - std::floor(y - reach));
    const std::array<std::pair<int64_t, float>, 4> taps{
        {{pixel_at(image.region, x - reach, y - reach), (1 - right) * (1 - lower)},
         {pixel_at(image.region, x + reach, y - reach), right * (1 - lower)},
         {pixel_at(image.region, x - reach, y + reach), (1 - right) * lower},
         {pixel_at(image.region, x + reach, y + reach), right * lower}}};
    for (int64_t plane = 0; plane < image.planes; ++plane) {
      for (int64_t first = plane * plane_size; first < (plane * plane_size) + image.channels;
           ++first) {
        float level = std::is_integral_v<Level> ? 0.5F : 0;
        for (const auto& [source, weight] : taps)
          level +=
              source < 0 ? 0 : weight * static_cast<float>(in[first + (source * image.channels)]);
        out[first + (pixel * image.channels)] = static_cast<Level>(level);
      }
    }
  });
}

class RandomAffine final : public Warping {
 public:
  RandomAffine(const Setting& settings, const Field& input)
      : Warping(input),
        size_(region_of(settings, input)),
        degrees_(range_in(settings, "degrees", 0)),
        shear_(range_in(settings, "shear", 0)),
        scale_(range_in(settings, "scale", 1)),
        translate_(settings.find("translate") != nullptr ? settings["translate"].reals()
                                                         : std::vector{0.0}),
        probability_(settings["probability"].real()),
        interpolation_(settings["interpolation"].is("nearest") ? Interpolation::nearest
                                                               : Interpolation::bilinear),
        mask_fill_(settings["mask_fill"].integer()) {
    // torchvision's rotations are counter-clockwise, and its affine maps clockwise.
    if (settings["name"].is("random_rotation")) degrees_ = {-degrees_[0], -degrees_[1]};
    if (input.type.dtype != DType::uint8 && input.type.dtype != DType::float32)
      settings.reject(fmt::format("this warps uint8 or float32, but '{}' is {}", input.name,
                                  to_string(input.type)));
  }

  void apply(const std::byte* in, std::byte* out,
             const std::optional<RandomStream>& random) const override {
    if (const std::optional<AffineMap> map = random ? drawn(*random) : std::nullopt)
      return warp(raster_of(output(), in), *map, interpolation_, out);
    std::memcpy(out, in, output().type.bytes());
  }

  void move_labels(int64_t* labels, const RandomStream& random) const override {
    if (const std::optional<AffineMap> map = drawn(random))
      warp_labels(labels, size_, *map, mask_fill_);
  }

 private:
  using Range = std::array<double, 2>;

  static Range range_in(const Setting& settings, const char* key, double neutral) {
    if (settings.find(key) == nullptr) return {neutral, neutral};
    const std::vector<double> given = settings[key].reals();
    return given.size() == 2 ? Range{given[0], given[1]} : Range{-given[0], given[0]};
  }

  std::optional<AffineMap> drawn(const RandomStream& random) const {
    Drawing draw(random);
    if (draw.uniform() >= probability_) return std::nullopt;
    const auto shift = [&](double share, int64_t side) {
      return std::round(draw.uniform(-share, share) * static_cast<double>(side));
    };
    return AffineMap{.degrees = draw.uniform(degrees_[0], degrees_[1]),
                     .shift_x = shift(translate_.front(), size_.width),
                     .shift_y = shift(translate_.back(), size_.height),
                     .scale = draw.uniform(scale_[0], scale_[1]),
                     .shear_x = draw.uniform(shear_[0], shear_[1])};
  }

  Region size_;
  Range degrees_;
  Range shear_;
  Range scale_;
  std::vector<double> translate_;
  double probability_;
  Interpolation interpolation_;
  int64_t mask_fill_;
};

}  // namespace

void warp(const Raster& image, const AffineMap& map, Interpolation interpolation, std::byte* out) {
  if (image.dtype == DType::uint8)
    return warp_as(image, map, interpolation, reinterpret_cast<uint8_t*>(out));
  warp_as(image, map, interpolation, reinterpret_cast<float*>(out));
}

void warp_labels(int64_t* labels, const Region& size, const AffineMap& map, int64_t fill) {
  const std::vector before(labels, labels + (size.height * size.width));
  for_each_source(size, map, [&](int64_t pixel, double x, double y) {
    const int64_t source = pixel_at(size, x, y);
    labels[pixel] = source < 0 ? fill : before[source];
  });
}

void add_affine_transforms(Transforms& registry) {
  using namespace option;  // Every line here is a declaration.
  const auto angle = [](std::string name, std::string help, double most) {
    return either(std::move(name), std::move(help),
                  {real().at_least(0).at_most(most),
                   list({}, {}, real().at_least(-most).at_most(most)).at_least(2).at_most(2)});
  };
  const Option share = real().at_least(0).at_most(1);
  const auto with_common = [](Options own) {
    own.insert(own.end(),
               {probability_option("The probability of any change.", 1),
                choice("interpolation", "How pixels are blended.", {"bilinear", "nearest"})
                    .defaults_to("bilinear"),
                mask_fill_option()});
    return own;
  };
  registry.add(
      {"random_rotation", "Turns about the centre. Evaluation never does.",
       with_common({angle("degrees",
                          "The largest angle either way, or its range, counter-clockwise.", 360)})},
      construct<RandomAffine>);
  registry.add(
      {"random_affine", "Turns, shifts, scales and shears about the centre. Evaluation never does.",
       with_common({angle("degrees", "The largest angle either way, or its range, clockwise.", 360)
                        .defaults_to(0),
                    either("translate",
                           "The largest shift as a fraction of the side, or of [width, height].",
                           {share, list({}, {}, share).at_least(2).at_most(2)})
                        .defaults_to(0),
                    range_option("scale", "The least and greatest factor.", 100, 1, 1),
                    angle("shear", "The largest angle along x either way, or its range.", 89)
                        .defaults_to(0)})},
      construct<RandomAffine>);
}

}  // namespace tutti
