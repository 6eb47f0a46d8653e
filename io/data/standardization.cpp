#include "io/data/standardization.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "io/data/dataset/running_moments.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

constexpr int64_t kEnoughElements = int64_t{1} << 26;
constexpr int64_t kLeastSamples = 1000;

template <typename Real>
Scale measure(const Pipeline& data) {
  const TensorType& type = data.fields().front().type;
  const int64_t channels = type.rank() == 0 ? 1 : type.shape.front();
  const int64_t area = type.count() / channels;
  std::vector<Real> values(type.count());
  std::vector<std::byte*> out(data.fields().size());
  out.front() = reinterpret_cast<std::byte*>(values.data());
  Pipeline::Scratch scratch = data.make_scratch();

  std::vector<RunningMoments> moments(channels);
  std::vector<uint8_t> is_binary(channels, 1);
  const int64_t samples =
      std::min(data.size(), std::max(kEnoughElements / type.count(), kLeastSamples));
  for (int64_t i = 0; i < samples; ++i) {
    try {
      data.load_alone(i * data.size() / samples, 0, out, scratch);
    } catch (const BadSample&) {
      continue;  // Training will report it when it loads the sample.
    }
    const Real* value = values.data();
    for (int64_t c = 0; c < channels; ++c) {
      for (const Real* end = value + area; value != end; ++value) {
        if (std::isfinite(*value)) moments[c].add(*value);
        if (*value != 0 && *value != 1) is_binary[c] = 0;
      }
    }
  }
  Scale scale;
  for (int64_t c = 0; c < channels; ++c) {
    scale.means.push_back(is_binary[c] != 0 ? 0 : moments[c].mean());
    scale.deviations.push_back(is_binary[c] != 0 ? 1 : moments[c].deviation());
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
