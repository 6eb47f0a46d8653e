#pragma once

#include <cstdint>

#include "io/data/pipeline.h"

namespace tutti {

/// The mean and spread of some numbers, by Welford's method, which large means do not upset.
class RunningMoments {
 public:
  void add(double x) {
    const double offset = x - mean_;
    mean_ += offset / static_cast<double>(++count_);
    squares_ += offset * (x - mean_);
  }
  int64_t count() const { return count_; }
  double mean() const { return mean_; }
  /// Over all the numbers, as scikit-learn takes it, and 1 if they are all the same.
  double deviation() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

/// Whether a transform is a `standardize` that lacks its numbers.
bool awaits_fitting(const Setting& step);
/// Such a transform with the numbers of what a pipeline gives, or of evenly spaced samples if there
/// are very many. Bad samples are left out.
Setting fit_standardization(Setting step, const Pipeline& data);

}  // namespace tutti
