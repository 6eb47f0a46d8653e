#include "io/data/formats/tables/feature_scale.h"

#include <algorithm>

#include "io/data/dataset/running_moments.h"
#include "io/data/dataset/setting_json.h"

namespace tutti {

FeatureScale::FeatureScale(const Setting& stored) {
  if (!stored.is_null()) scale_ = {stored["mean"].reals(), stored["std"].reals()};
}

FeatureScale::FeatureScale(const Field& features, int64_t samples, const Opening& opening,
                           const std::function<void(int64_t sample, double* out)>& read) {
  constexpr int64_t kMostSamples = 100'000;
  std::vector<double> row(features.type.count());
  std::vector<RunningMoments> moments(row.size());
  std::vector<bool> varies_freely(row.size());  // Rather than between 0 and 1 alone.
  const int64_t count = std::min(kMostSamples, samples);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t sample = i * samples / count;
    if (opening.is_held_out(sample, samples)) continue;
    try {
      read(sample, row.data());
    } catch (const BadSample&) {
      continue;  // Training will report it when it loads the sample.
    }
    for (size_t column = 0; column < row.size(); ++column) {
      moments[column].add(row[column]);
      if (row[column] != 0 && row[column] != 1) varies_freely[column] = true;
    }
  }
  for (const int64_t column : features.periodic) varies_freely[column] = false;
  for (size_t column = 0; column < row.size(); ++column) {
    scale_.means.push_back(varies_freely[column] ? moments[column].mean() : 0);
    scale_.deviations.push_back(varies_freely[column] ? moments[column].deviation() : 1);
  }
}

Setting FeatureScale::store() const {
  if (!is_fitted()) return {};
  return Setting::map({{"mean", list_of(scale_.means)}, {"std", list_of(scale_.deviations)}});
}

void FeatureScale::apply(std::span<const double> features, float* out) const {
  for (size_t i = 0; i < features.size(); ++i)
    out[i] = static_cast<float>((features[i] - scale_.means.at(i)) / scale_.deviations.at(i));
}

}  // namespace tutti
