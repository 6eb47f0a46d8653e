#pragma once

// Streaming mean and standard deviation, for standardising features and targets.

#include <cmath>
#include <cstdint>

namespace tutti {

/// The mean and standard deviation of some numbers, by Welford's method, which is stable for large
/// means.
class RunningMoments {
 public:
  void add(double x) {
    const double offset = x - mean_;
    mean_ += offset / static_cast<double>(++count_);
    squares_ += offset * (x - mean_);
  }
  int64_t count() const { return count_; }
  double mean() const { return mean_; }
  double variance() const { return squares_ > 0 ? squares_ / static_cast<double>(count_) : 0; }
  /// Over all the numbers, as scikit-learn takes it, and 1 if they are all the same.
  double deviation() const {
    const double spread = std::sqrt(variance());
    // Dividing by the gap between 0.3 and 0.1 + 0.2 would make a feature of rounding errors.
    constexpr double kRounding = 10 * std::numeric_limits<double>::epsilon();
    return spread > kRounding * std::abs(mean_) ? spread : 1;
  }

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace tutti
