#include "io/data/standardization.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>
#include <span>

#include "io/data/dataset/running_moments.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

constexpr int64_t kEnoughElements = int64_t{1} << 26;
constexpr int64_t kLeastSamples = 1000;
/// Along an axis of so few places, all are neighbours.
constexpr int64_t kShortAxis = 16;

/// The numbers at each place along one axis of the samples.
class AxisMoments {
 public:
  explicit AxisMoments(int64_t places) : moments_(places), is_binary_(places, 1) {}

  void add(int64_t place, double value) {
    if (std::isfinite(value)) moments_[place].add(value);
    if (value != 0 && value != 1) is_binary_[place] = 0;
  }

  Scale scale() const {
    Scale scale;
    for (size_t i = 0; i < moments_.size(); ++i) {
      scale.means.push_back(is_binary_[i] != 0 ? 0 : moments_[i].mean());
      scale.deviations.push_back(is_binary_[i] != 0 ? 1 : moments_[i].deviation());
    }
    return scale;
  }

  /// The most by which two neighbouring places together spread more than the narrower alone.
  double roughness() const {
    double most = 1;
    const int64_t reach = std::ssize(moments_) <= kShortAxis ? kShortAxis : 1;
    for (int64_t i = 1; i < std::ssize(moments_); ++i) {
      const RunningMoments& a = moments_[i];
      for (const RunningMoments& b : std::span(moments_).first(i).last(std::min(i, reach))) {
        const double narrower = std::min(a.variance(), b.variance());
        const double both =
            std::midpoint(a.variance(), b.variance()) + std::pow((a.mean() - b.mean()) / 2, 2);
        if (narrower > 0) most = std::max(most, std::sqrt(both / narrower));
      }
    }
    return most;
  }

 private:
  std::vector<RunningMoments> moments_;
  std::vector<uint8_t> is_binary_;
};

Scale repeated(const Scale& once, int64_t times) {
  Scale all;
  for (int64_t i = 0; i < times; ++i) {
    std::ranges::copy(once.means, std::back_inserter(all.means));
    std::ranges::copy(once.deviations, std::back_inserter(all.deviations));
  }
  return all;
}

template <typename Real>
Scale measure(const Pipeline& data) {
  const Field& field = data.fields().front();
  const TensorType& type = field.type;
  const int64_t channels = type.rank() == 0 ? 1 : type.shape.front();
  const int64_t area = type.count() / channels;
  const Shape& shape = type.shape;
  // Small images have a short last axis too, but are mostly square.
  const bool is_grid = shape.size() > 2 && channels > 1 && shape.back() <= kShortAxis &&
                       shape.back() != shape.end()[-2] && !data.source().is_pixels;
  const bool may_be_steps = data.version() > 1 && (shape.size() == 2 || is_grid);
  const int64_t features = may_be_steps ? type.shape.back() : 0;
  std::vector<Real> values(type.count());
  std::vector<std::byte*> out(data.fields().size());
  out.front() = reinterpret_cast<std::byte*>(values.data());
  Pipeline::Scratch scratch = data.make_scratch();

  AxisMoments first(channels);
  AxisMoments last(features);
  const int64_t samples =
      std::min(data.size(), std::max(kEnoughElements / type.count(), kLeastSamples));
  for (int64_t i = 0; i < samples; ++i) {
    try {
      data.load_alone(i * data.size() / samples, 0, out, scratch);
    } catch (const BadSample&) {
      continue;  // Training will report it when it loads the sample.
    }
    for (int64_t c = 0; c < channels; ++c) {
      for (const Real value : std::span(values).subspan(c * area, area)) first.add(c, value);
    }
    for (int64_t row = 0; may_be_steps && row < type.count(); row += features) {
      for (int64_t f = 0; f < features; ++f) last.add(f, values[row + f]);
    }
  }
  // A step of time is much like the next, and features in different units are not.
  constexpr double kUnlike = 5;
  if (may_be_steps && last.roughness() > kUnlike * first.roughness())
    return features == channels ? repeated(last.scale(), type.count() / features) : last.scale();
  Scale scale = first.scale();
  for (const int64_t column : field.periodic) {
    scale.means.at(column) = 0;
    scale.deviations.at(column) = 1;
  }
  return scale;
}

}  // namespace

bool awaits_fitting(const Setting& step) {
  const auto lacks = [&](const char* key) {
    return step.find(key) == nullptr || step[key].is_null();
  };
  return step["name"].is(kStandardize) && lacks("mean") && lacks("std");
}

Setting fit_standardization(Setting step, const Pipeline& data) {
  const bool is_single = data.fields().front().type.dtype == DType::float32;
  const Scale scale = is_single ? measure<float>(data) : measure<double>(data);
  step.set("mean", list_of(scale.means));
  step.set("std", list_of(scale.deviations));
  return step;
}

}  // namespace tutti
