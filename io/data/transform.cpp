#include "io/data/transform.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "io/data/resample.h"

namespace tutti {
namespace {

using Random = std::optional<RandomStream>;

/// An image as planes of rows of pixels. Decoded pixels are one plane with the channels in each
/// pixel. Any other field has its height and width last.
struct Geometry {
  Geometry(const Setting& settings, const Field& field) {
    const Shape& shape = field.type.shape;
    if (shape.size() < 2) {
      settings.reject(
          fmt::format("this needs an image, but '{}' is {}", field.name, to_string(field.type)));
    }
    height_axis = field.is_pixels ? 0 : shape.size() - 2;
    height = shape[height_axis];
    width = shape[height_axis + 1];
    const int64_t channels = field.type.count() / (height * width);
    planes = field.is_pixels ? 1 : channels;
    pixel_bytes = static_cast<int64_t>(size_of(field.type.dtype)) * channels / planes;
  }

  size_t height_axis;
  int64_t planes;
  int64_t height;
  int64_t width;
  int64_t pixel_bytes;
};

class ToTensor final : public Transform {
 public:
  ToTensor(const Setting& settings, const Field& input) : Transform(output_for(settings, input)) {}

  void apply(const std::byte* in, std::byte* out, const Random& /*random*/) const override {
    const Shape& shape = output().type.shape;
    const int64_t channels = shape[0];
    const int64_t area = shape[1] * shape[2];
    const auto* pixels = reinterpret_cast<const uint8_t*>(in);
    auto* planes = reinterpret_cast<float*>(out);
    if (channels == 1) return scale(pixels, 1, area, planes);  // A known stride vectorises.
    for (int64_t c = 0; c < channels; ++c) scale(pixels + c, channels, area, planes + (c * area));
  }

 private:
  static Field output_for(const Setting& settings, const Field& input) {
    if (!input.is_pixels) {
      settings.reject(fmt::format(
          "to_tensor needs uint8[H, W], or uint8[H, W, C] with at most 4 channels, but '{}' is {}",
          input.name, to_string(input.type)));
    }
    const Shape& shape = input.type.shape;
    return {.name = input.name, .type = {DType::float32, {shape[2], shape[0], shape[1]}}};
  }

  static void scale(const uint8_t* in, int64_t stride, int64_t count, float* out) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(in[i * stride]) / 255;
  }
};

class Normalize final : public Transform {
 public:
  Normalize(const Setting& settings, const Field& input) : Transform(input) {
    const DType dtype = input.type.dtype;
    if (dtype != DType::float32 && dtype != DType::float64) {
      settings.reject(fmt::format(
          "normalize needs float32 or float64, but '{}' is {}; {}", input.name,
          to_string(input.type),
          dtype == DType::uint8 ? "put to_tensor before it" : "save the array as float32"));
    }
    const int64_t channels = input.type.rank() == 0 ? 1 : input.type.shape.front();
    means_ = per_channel(settings["mean"], channels);
    deviations_ = per_channel(settings["std"], channels);
    area_ = input.type.count() / channels;
  }

  void apply(const std::byte* in, std::byte* out, const Random& /*random*/) const override {
    if (output().type.dtype == DType::float32) {
      normalize(reinterpret_cast<const float*>(in), reinterpret_cast<float*>(out));
    } else {
      normalize(reinterpret_cast<const double*>(in), reinterpret_cast<double*>(out));
    }
  }

 private:
  static std::vector<double> per_channel(const Setting& setting, int64_t channels) {
    std::vector<double> values = setting.reals();
    if (values.size() != 1 && std::ssize(values) != channels) {
      setting.reject(fmt::format("{} values do not fit {} channels; give one, or one for each",
                                 values.size(), channels));
    }
    values.resize(channels, values.front());
    return values;
  }

  template <typename Real>
  void normalize(const Real* in, Real* out) const {
    for (size_t c = 0; c < means_.size(); ++c, in += area_, out += area_) {
      const auto mean = static_cast<Real>(means_[c]);
      const auto deviation = static_cast<Real>(deviations_[c]);
#pragma omp simd
      for (int64_t i = 0; i < area_; ++i) out[i] = (in[i] - mean) / deviation;
    }
  }

  std::vector<double> means_;
  std::vector<double> deviations_;
  int64_t area_;
};

/// The field with the height and width of the key `size`.
Field with_size(const Setting& settings, Field field) {
  const size_t axis = Geometry(settings, field).height_axis;
  const Shape size = settings["size"].integers();
  field.type.shape[axis] = size.front();
  field.type.shape[axis + 1] = size.back();
  return field;
}

/// Chooses its region as torchvision's `RandomResizedCrop` does.
class RandomResizedCrop final : public Transform {
 public:
  RandomResizedCrop(const Setting& settings, const Field& input)
      : Transform(with_size(settings, input)),
        from_(settings, input),
        to_(settings, output()),
        scale_(settings["scale"].reals()),
        ratio_(settings["ratio"].reals()),
        eval_share_(settings["eval_share"].real()) {
    if (!input.is_pixels) settings.reject("it works on uint8 pixels, so put it before to_tensor");
  }

  bool moves_pixels() const override { return true; }

  void apply(const std::byte* in, std::byte* out, const Random& random) const override {
    resample(reinterpret_cast<const uint8_t*>(in), from_.width, from_.pixel_bytes,
             random ? drawn(*random)
                    : centre(static_cast<double>(to_.width) / static_cast<double>(to_.height),
                             eval_share_),
             reinterpret_cast<uint8_t*>(out), to_.height, to_.width);
  }

 private:
  Region drawn(const RandomStream& random) const {
    constexpr int kTries = 10;
    for (int i = 0; i < kTries; ++i) {
      const PhiloxBlock draws = random.block(i);
      const double area = static_cast<double>(from_.height * from_.width) *
                          std::lerp(scale_[0], scale_[1], draws[0] * 0x1p-32);
      const double ratio = ratio_[0] * std::pow(ratio_[1] / ratio_[0], draws[1] * 0x1p-32);
      const int64_t height = std::llround(std::sqrt(area / ratio));
      const int64_t width = std::llround(std::sqrt(area * ratio));
      if (height > 0 && width > 0 && height <= from_.height && width <= from_.width)
        return {draws[2] % (from_.height - height + 1), draws[3] % (from_.width - width + 1),
                height, width};
    }
    const double own = static_cast<double>(from_.width) / static_cast<double>(from_.height);
    return centre(std::min(std::max(own, ratio_[0]), ratio_[1]), 1);
  }

  /// The largest region whose width over its height is `ratio`, with its sides times `share`.
  Region centre(double ratio, double share) const {
    const double side = share * std::min(static_cast<double>(from_.height),
                                         static_cast<double>(from_.width) / ratio);
    const int64_t height = std::max<int64_t>(std::llround(side), 1);
    const int64_t width = std::max<int64_t>(std::llround(side * ratio), 1);
    return {(from_.height - height) / 2, (from_.width - width) / 2, height, width};
  }

  Geometry from_;
  Geometry to_;
  std::vector<double> scale_;
  std::vector<double> ratio_;
  double eval_share_;
};

class RandomCrop final : public Transform {
 public:
  bool moves_pixels() const override { return true; }

  RandomCrop(const Setting& settings, const Field& input)
      : Transform(with_size(settings, input)),
        from_(settings, input),
        to_(settings, output()),
        padding_(settings["padding"].integer()) {
    if (to_.height > from_.height + (2 * padding_) || to_.width > from_.width + (2 * padding_)) {
      settings["size"].reject(
          fmt::format("a {}x{} crop does not fit a {}x{} image with a padding of {}", to_.height,
                      to_.width, from_.height, from_.width, padding_));
    }
  }

  void apply(const std::byte* in, std::byte* out, const Random& random) const override {
    const PhiloxBlock draws = random ? random->block(0) : PhiloxBlock{};
    const auto start = [&](int64_t size, int64_t crop, uint32_t draw) {
      const int64_t slack = size + (2 * padding_) - crop;
      return (random ? draw % (slack + 1) : slack / 2) - padding_;
    };
    const int64_t top = start(from_.height, to_.height, draws[0]);
    const int64_t left = start(from_.width, to_.width, draws[1]);

    const int64_t pixel = from_.pixel_bytes;
    std::memset(out, 0, to_.planes * to_.height * to_.width * pixel);
    const int64_t first_x = std::max<int64_t>(left, 0);
    const int64_t columns = std::min(left + to_.width, from_.width) - first_x;
    if (columns <= 0) return;
    const int64_t last_y = std::min(top + to_.height, from_.height);
    for (int64_t plane = 0; plane < from_.planes; ++plane) {
      for (int64_t y = std::max<int64_t>(top, 0); y < last_y; ++y) {
        const int64_t source = (((plane * from_.height) + y) * from_.width) + first_x;
        const int64_t target = (((plane * to_.height) + y - top) * to_.width) + first_x - left;
        std::memcpy(out + (target * pixel), in + (source * pixel), columns * pixel);
      }
    }
  }

 private:
  Geometry from_;
  Geometry to_;
  int64_t padding_;
};

class HorizontalFlip final : public Transform {
 public:
  bool moves_pixels() const override { return true; }

  HorizontalFlip(const Setting& settings, const Field& input)
      : Transform(input), image_(settings, input), probability_(settings["probability"].real()) {}

  void apply(const std::byte* in, std::byte* out, const Random& random) const override {
    if (!random || random->word(0) * 0x1p-32 >= probability_) {
      std::memcpy(out, in, image_.planes * image_.height * image_.width * image_.pixel_bytes);
      return;
    }
    // With a constant size, each copy is one instruction instead of a call.
    switch (image_.pixel_bytes) {
      case 1: return mirror(in, out, std::integral_constant<int64_t, 1>());
      case 3: return mirror(in, out, std::integral_constant<int64_t, 3>());
      case 4: return mirror(in, out, std::integral_constant<int64_t, 4>());
      default: return mirror(in, out, image_.pixel_bytes);
    }
  }

 private:
  void mirror(const std::byte* in, std::byte* out, auto pixel) const {
    const int64_t width = image_.width;
    const int64_t rows = image_.planes * image_.height;
    for (int64_t row = 0; row < rows; ++row, in += width * pixel, out += width * pixel) {
      for (int64_t x = 0; x < width; ++x) {
        std::memcpy(out + (x * pixel), in + ((width - 1 - x) * pixel), pixel);
      }
    }
  }

  Geometry image_;
  double probability_;
};

template <typename Kind>
std::unique_ptr<Transform> make(const Setting& settings, const Field& input) {
  return std::make_unique<Kind>(settings, input);
}

Option one_or_list(std::string name, std::string help, const Option& element) {
  return option::either(std::move(name), std::move(help),
                        {element, option::list({}, {}, element).at_least(1)});
}

Registry<Transform, const Field&> built_in_transforms() {
  using namespace option;
  constexpr int kMaxSide = 1 << 14;
  const Option side = integer().at_least(1).at_most(kMaxSide);

  const Option size = either("size", "The side, or [height, width].",
                             {side, list({}, {}, side).at_least(1).at_most(2)});
  const auto range = [](std::string name, std::string help, double most, double from, double to) {
    return list(std::move(name), std::move(help), real().above(0).at_most(most))
        .at_least(2)
        .at_most(2)
        .defaults_to(Setting::list({from, to}));
  };

  Registry<Transform, const Field&> registry("transform");
  registry.add({"to_tensor", "Turns uint8[H, W, C] into float32[C, H, W] in 0..1."},
               make<ToTensor>);
  registry.add({"normalize",
                "Computes (x - mean) / std along a sample's first axis, the channels.",
                {one_or_list("mean", "For all channels, or for each.", real()),
                 one_or_list("std", "For all channels, or for each.", real().above(0))}},
               make<Normalize>);
  registry.add({"random_crop",
                "Pads with zeros and crops at a random place. Evaluation crops the centre.",
                {size, integer("padding", "Pixels added at each edge.")
                           .defaults_to(0)
                           .at_least(0)
                           .at_most(kMaxSide)}},
               make<RandomCrop>);
  registry.add(
      {"random_resized_crop",
       "Scales a random region to `size`. Evaluation takes the centre.",
       {size, range("scale", "The least and greatest share of the area.", 1, 0.08, 1),
        range("ratio", "The least and greatest width over height.", kMaxSide, 0.75, 4.0 / 3),
        real("eval_share", "The share of the shorter side that evaluation keeps.")
            .defaults_to(0.875)
            .above(0)
            .at_most(1)}},
      make<RandomResizedCrop>);
  registry.add({"horizontal_flip",
                "Mirrors left and right at random. Evaluation never does.",
                {real("probability", "Of a flip.").defaults_to(0.5).at_least(0).at_most(1)}},
               make<HorizontalFlip>);
  return registry;
}

}  // namespace

Registry<Transform, const Field&>& transforms() {
  static Registry<Transform, const Field&> registry = built_in_transforms();
  return registry;
}

}  // namespace tutti
