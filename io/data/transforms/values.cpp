// Transforms that change each number by itself, or the order of the axes.

#include <fmt/core.h>

#include <algorithm>

#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

using Random = std::optional<RandomStream>;

constexpr int64_t kLevels = 256;

/// Of a matrix of float32.
void transpose(const std::byte* in, int64_t rows, int64_t columns, std::byte* out) {
  const auto* from = reinterpret_cast<const float*>(in);
  auto* to = reinterpret_cast<float*>(out);
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) *to++ = from[(row * columns) + column];
  }
}

class ToTensor final : public Transform {
 public:
  ToTensor(const Setting& settings, const Field& input)
      : Transform(output_for(settings, input)),
        levels_(input.type.dtype == DType::uint8 ? output().type.shape[0] * kLevels : 0) {
    for (size_t i = 0; i < levels_.size(); ++i) levels_[i] = static_cast<float>(i % kLevels) / 255;
  }

  /// What each level becomes, channel by channel.
  float* levels() { return levels_.data(); }
  Tensor table() const { return Tensor::from({std::ssize(levels_) / kLevels, kLevels}, levels_); }
  /// Whether it takes uint8. Pixels of float32 are only transposed.
  bool takes_levels() const { return !levels_.empty(); }

  void apply(const std::byte* in, std::byte* out, const Random& /*random*/) const override {
    const int64_t channels = output().type.shape[0];
    const int64_t area = output().type.shape[1] * output().type.shape[2];
    if (!takes_levels()) return transpose(in, area, channels, out);
    const auto* pixels = reinterpret_cast<const uint8_t*>(in);
    auto* plane = reinterpret_cast<float*>(out);
    for (int64_t c = 0; c < channels; ++c, plane += area) {
      const float* levels = &levels_[c * kLevels];
#pragma GCC unroll 8
      for (int64_t i = 0; i < area; ++i) plane[i] = levels[pixels[(i * channels) + c]];
    }
  }

 private:
  static Field output_for(const Setting& settings, const Field& input) {
    if (!input.is_pixels) {
      settings.reject(
          fmt::format("to_tensor needs uint8[H, W], or [H, W, C] with at most 4 channels in uint8 "
                      "or in float32 from 0 to 1, but '{}' is {}",
                      input.name, to_string(input.type)));
    }
    const Shape& shape = input.type.shape;
    return {.name = input.name, .type = {DType::float32, {shape[2], shape[0], shape[1]}}};
  }

  std::vector<float> levels_;
};

class ChannelsLast final : public Transform {
 public:
  ChannelsLast(const Setting& settings, const Field& input)
      : Transform(output_for(settings, input)) {}

  void apply(const std::byte* in, std::byte* out, const Random& /*random*/) const override {
    const Shape& shape = output().type.shape;
    transpose(in, shape[2], shape[0] * shape[1], out);
  }

 private:
  static Field output_for(const Setting& settings, const Field& input) {
    const auto& [dtype, shape] = input.type;
    if (input.is_pixels || dtype != DType::float32 || shape.size() != 3) {
      settings.reject(
          fmt::format("channels_last needs float32[C, H, W], as to_tensor gives, but '{}' is {}",
                      input.name, to_string(input.type)));
    }
    return {.name = input.name, .type = {dtype, {shape[1], shape[2], shape[0]}}, .is_pixels = true};
  }
};

class Normalize final : public Transform {
 public:
  Normalize(const Setting& settings, const Field& input) : Transform(input) {
    const DType dtype = input.type.dtype;
    if (dtype != DType::float32 && dtype != DType::float64) {
      settings.reject(fmt::format(
          "{} needs float32 or float64, but '{}' is {}; {}", settings["name"].text(), input.name,
          to_string(input.type),
          dtype == DType::uint8 ? "put to_tensor before it" : "save the array as float32"));
    }
    if (input.is_pixels)
      settings.reject(
          "it needs the channels first; put it after to_tensor, and before channels_last");
    const Shape& shape = input.type.shape;
    const auto count_of = [&](const char* key) {
      const Setting* given = settings.find(key);
      return given != nullptr && !given->is_null() ? std::ssize(given->reals()) : 1;
    };
    // Numbers that do not fit the first axis may be for the last, or for each element.
    const int64_t given = std::max(count_of("mean"), count_of("std"));
    const int64_t channels = shape.empty() ? 1 : shape.front();
    const bool is_each = given > 1 && given != channels && !shape.empty() &&
                         (given == shape.back() || given == input.type.count());
    means_ = per_channel(settings.find("mean"), is_each ? given : channels, 0);
    deviations_ = per_channel(settings.find("std"), is_each ? given : channels, 1);
    area_ = is_each ? 1 : input.type.count() / channels;
    rows_ = is_each ? input.type.count() / given : 1;
  }

  void apply(const std::byte* in, std::byte* out, const Random& /*random*/) const override {
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t first = row * std::ssize(means_);
      if (output().type.dtype == DType::float32) {
        normalize(reinterpret_cast<const float*>(in) + first, area_,
                  reinterpret_cast<float*>(out) + first);
      } else {
        normalize(reinterpret_cast<const double*>(in) + first, area_,
                  reinterpret_cast<double*>(out) + first);
      }
    }
  }

  /// Whether each channel has one mean and deviation.
  bool is_by_channel() const {
    return rows_ == 1 && std::ssize(means_) == output().type.shape.at(0);
  }

  template <typename Real>
  void normalize(const Real* in, int64_t area, Real* out) const {
    for (size_t c = 0; c < means_.size(); ++c, in += area, out += area) {
      const auto mean = static_cast<Real>(means_[c]);
      // A mean may have more digits than float32 holds, and the variation may be in those digits.
      const auto rest = static_cast<Real>(means_[c] - mean);
      const auto deviation = static_cast<Real>(deviations_[c]);
#pragma omp simd
      for (int64_t i = 0; i < area; ++i) out[i] = (in[i] - mean - rest) / deviation;
    }
  }

 private:
  static std::vector<double> per_channel(const Setting* setting, int64_t channels, double neutral) {
    const bool is_given = setting != nullptr && !setting->is_null();
    std::vector<double> values = is_given ? setting->reals() : std::vector{neutral};
    if (values.size() != 1 && std::ssize(values) != channels) {
      setting->reject(fmt::format("{} values do not fit {} channels; give one, or one for each",
                                  values.size(), channels));
    }
    values.resize(channels, values.front());
    return values;
  }

  std::vector<double> means_;
  std::vector<double> deviations_;
  int64_t area_;
  int64_t rows_;  ///< How often the numbers repeat within a sample.
};

class Downcast final : public Transform {
 public:
  explicit Downcast(const Field& input)
      : Transform({.name = input.name, .type = {DType::float32, input.type.shape}}) {}

  void apply(const std::byte* in, std::byte* out, const Random& /*random*/) const override {
    std::copy_n(reinterpret_cast<const double*>(in), output().type.count(),
                reinterpret_cast<float*>(out));
  }
};

Option one_or_list(std::string name, std::string help, const Option& element) {
  return option::either(std::move(name), std::move(help),
                        {element, option::list({}, {}, element).at_least(1)});
}

}  // namespace

bool normalizes(const Setting& step) {
  return step["name"].is("normalize") || step["name"].is(kStandardize);
}

bool begins_by_normalizing(const Setting& steps) {
  return !steps.items().empty() && normalizes(steps.items().front());
}

std::shared_ptr<const Transform> downcast(const Field& input) {
  return std::make_shared<Downcast>(input);
}

std::shared_ptr<const Transform> fused(const Transform& first, const Transform& second) {
  const auto* converter = dynamic_cast<const ToTensor*>(&first);
  const auto* normalizer = dynamic_cast<const Normalize*>(&second);
  if (converter == nullptr || !converter->takes_levels() || normalizer == nullptr ||
      !normalizer->is_by_channel())
    return nullptr;
  auto both = std::make_shared<ToTensor>(*converter);
  normalizer->normalize(both->levels(), kLevels, both->levels());
  return both;
}

Tensor levels_of(const Transform& transform) {
  const auto* converter = dynamic_cast<const ToTensor*>(&transform);
  return converter != nullptr && converter->takes_levels() ? converter->table() : Tensor();
}

void add_value_transforms(Transforms& registry) {
  using option::real;
  registry.add({kToTensor, "Turns uint8[H, W, C] into float32[C, H, W] in 0..1."},
               construct<ToTensor>);
  registry.add(
      {"channels_last",
       "Turns [C, H, W] into [H, W, C], for a model from Keras. It goes after `normalize`."},
      construct<ChannelsLast>);
  registry.add({"normalize",
                "Computes (x - mean) / std along a sample's first axis, the channels, or its last "
                "or each element if the numbers fit only that.",
                {one_or_list("mean", "For all channels, or for each.", real()),
                 one_or_list("std", "For all channels, or for each.", real().above(0))}},
               construct<Normalize>);
  const char* fitted = "By default, that of the training set.";
  registry.add({kStandardize,
                "Normalizes each column or channel, but for those that hold only 0 and 1.",
                {one_or_list("mean", fitted, real()).defaults_to(nullptr),
                 one_or_list("std", fitted, real().above(0)).defaults_to(nullptr)}},
               construct<Normalize>);
}

}  // namespace tutti
