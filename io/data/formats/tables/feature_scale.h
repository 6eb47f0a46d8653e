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
  /// Fitted to a field of the samples that are not held out, as `standardize` would be.
  FeatureScale(const Dataset& table, size_t field, const Opening& opening);

  /// Null if it changes nothing.
  Setting store() const;
  void apply(std::span<float> features) const;

 private:
  Scale scale_;
};

}  // namespace tutti
