#pragma once

// Standardises a table's features where its images are the first input, and so get the transforms.

#include <span>

#include "io/data/dataset/dataset.h"

namespace tutti {

class FeatureScale {
 public:
  /// It leaves the features as they are.
  FeatureScale() = default;
  /// From what `store` gave, or null.
  explicit FeatureScale(const Setting& stored);
  /// Fitted to the samples that are not held out, as `standardize` would be.
  FeatureScale(const Field& features, int64_t samples, const Opening& opening,
               const std::function<void(int64_t sample, double* out)>& read);

  bool is_fitted() const { return !scale_.means.empty(); }
  /// Null if it changes nothing.
  Setting store() const;
  void apply(std::span<const double> features, float* out) const;

 private:
  Scale scale_;
};

}  // namespace tutti
