#pragma once

// The weights of bicubic interpolation.

#include <utility>

namespace tutti {

/// While one lives, the thread's cubic filters have no negative weights, so their results stay
/// within the range of their sources.
class WithoutOvershoot {
 public:
  WithoutOvershoot() : outer_(std::exchange(is_active, true)) {}
  ~WithoutOvershoot() { is_active = outer_; }
  WithoutOvershoot(const WithoutOvershoot&) = delete;
  WithoutOvershoot& operator=(const WithoutOvershoot&) = delete;

  static double sharpness(double wanted) { return is_active ? 0 : wanted; }

 private:
  static inline thread_local bool is_active = false;
  bool outer_;
};

/// The kernel of cubic convolution, for a number or a tensor of distances up to 1, and from 1 to 2.
template <typename T>
T near_cubic(const T& distance, double a) {
  return (((distance * (a + 2)) - (a + 3)) * distance * distance) + 1;
}
template <typename T>
T far_cubic(const T& distance, double a) {
  return ((((distance - 5) * distance + 8) * distance) - 4) * a;
}

}  // namespace tutti
