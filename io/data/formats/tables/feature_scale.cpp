#include "io/data/formats/tables/feature_scale.h"

#include <algorithm>

#include "io/data/dataset/running_moments.h"
#include "io/data/dataset/setting_json.h"

namespace tutti {

FeatureScale::FeatureScale(const Setting& stored) {
  if (!stored.is_null()) scale_ = {stored["mean"].reals(), stored["std"].reals()};
}

FeatureScale::FeatureScale(const Dataset& table, size_t field, const Opening& opening) {
  constexpr int64_t kMostSamples = 100'000;
  const Field& features = table.fields()[field];
  std::vector<float> row(features.type.count());
  std::vector<RunningMoments> moments(row.size());
  std::vector<bool> varies_freely(row.size());  // Rather than between 0 and 1 alone.
  const int64_t count = std::min(kMostSamples, table.size());
  for (int64_t i = 0; i < count; ++i) {
    const int64_t sample = i * table.size() / count;
    if (opening.is_held_out(sample, table.size()) ||
        !read_if_valid(table, sample, field, reinterpret_cast<std::byte*>(row.data())))
      continue;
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
  if (scale_.means.empty()) return {};
  return Setting::map({{"mean", list_of(scale_.means)}, {"std", list_of(scale_.deviations)}});
}

void FeatureScale::apply(std::span<float> features) const {
  for (size_t i = 0; i < std::min(features.size(), scale_.means.size()); ++i)
    features[i] = static_cast<float>((features[i] - scale_.means[i]) / scale_.deviations.at(i));
}

}  // namespace tutti
