#include "io/data/transforms/transform.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

size_t height_axis(const Field& field) { return field.is_pixels ? 0 : field.type.shape.size() - 2; }

Field with_size(const Setting& settings, Field field, std::pair<int64_t, int64_t> size) {
  region_of(settings, field);
  field.type.shape[height_axis(field)] = size.first;
  field.type.shape[height_axis(field) + 1] = size.second;
  return field;
}

}  // namespace

Raster raster_of(const Field& field, const std::byte* data) {
  const Shape& shape = field.type.shape;
  const size_t axis = height_axis(field);
  Raster raster{data, {0, 0, shape[axis], shape[axis + 1]}, field.type.dtype};
  for (size_t i = 0; i < axis; ++i) raster.planes *= shape[i];
  if (field.is_pixels) raster.channels = shape[2];
  return raster;
}

Region region_of(const Setting& settings, const Field& field) {
  if (field.type.rank() < 2) {
    settings.reject(
        fmt::format("this needs an image, but '{}' is {}", field.name, to_string(field.type)));
  }
  return raster_of(field).region;
}

Option mask_fill_option() {
  return option::integer("mask_fill", "The label of a mask's padding.").defaults_to(0);
}

Option probability_option(std::string help, double fallback) {
  return option::real("probability", std::move(help)).defaults_to(fallback).at_least(0).at_most(1);
}

Option range_option(std::string name, std::string help, double most, double from, double to) {
  return option::list(std::move(name), std::move(help), option::real().above(0).at_most(most))
      .at_least(2)
      .at_most(2)
      .defaults_to(Setting::list({from, to}));
}

std::optional<Region> draw_region(Drawing& draw, int64_t height, int64_t width,
                                  const std::vector<double>& scale,
                                  const std::vector<double>& ratio) {
  constexpr int kTries = 10;
  for (int i = 0; i < kTries; ++i) {
    const double area = static_cast<double>(height * width) * draw.uniform(scale[0], scale[1]);
    const double aspect = ratio[0] * std::pow(ratio[1] / ratio[0], draw.uniform());
    const int64_t rows = std::llround(std::sqrt(area / aspect));
    const int64_t columns = std::llround(std::sqrt(area * aspect));
    if (rows > 0 && columns > 0 && rows <= height && columns <= width)
      return Region{draw.below(height - rows + 1), draw.below(width - columns + 1), rows, columns};
  }
  return std::nullopt;
}

Reframing::Reframing(const Setting& settings, const Field& input, std::pair<int64_t, int64_t> size)
    : Transform(with_size(settings, input, size)), input_(input) {
  if (raster_of(input).channels > 4)
    settings.reject("it takes pixels of at most 4 channels; put to_tensor before it");
}

void Reframing::apply(const std::byte* in, std::byte* out,
                      const std::optional<RandomStream>& random) const {
  const Raster raster = raster_of(input_, in);
  Framing framing(raster.region.height, raster.region.width);
  reframe(framing, random);
  render(raster, framing, out);
}

void Mixing::apply(const std::byte* in, std::byte* out,
                   const std::optional<RandomStream>& /*random*/) const {
  std::memcpy(out, in, output().type.bytes());
}

bool prefers_pixels(const Setting& step) {
  const auto names = {"resize",          "center_crop",   "random_crop",    "random_resized_crop",
                      "horizontal_flip", "vertical_flip", "color_jitter",   "random_rotation",
                      "random_affine",   "rand_augment",  "trivial_augment"};
  return std::ranges::any_of(names, [&](const char* name) { return step["name"].is(name); });
}

Transforms& transforms() {
  static Transforms registry = [] {
    Transforms known("transform");
    add_value_transforms(known);
    add_geometric_transforms(known);
    add_color_jitter(known);
    add_affine_transforms(known);
    add_augmentation_policies(known);
    add_occluding_transforms(known);
    return known;
  }();
  return registry;
}

}  // namespace tutti
