#include "io/data/resample.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

namespace tutti {
namespace {

/// For each place along one axis of the result, the weights of a run of the source's places.
class Taps {
 public:
  void plan(int64_t from, int64_t to) {
    const double scale = static_cast<double>(from) / static_cast<double>(to);
    const double reach = std::max(scale, 1.0);
    count_ = std::min(from, static_cast<int64_t>(std::ceil(2 * reach)) + 1);
    firsts_.resize(to);
    weights_.resize(to * count_);
    for (int64_t i = 0; i < to; ++i) {
      const double centre = ((static_cast<double>(i) + 0.5) * scale) - 0.5;
      firsts_[i] =
          std::clamp<int64_t>(static_cast<int64_t>(std::ceil(centre - reach)), 0, from - count_);
      const std::span<float> own = std::span(weights_).subspan(i * count_, count_);
      for (int64_t k = 0; k < count_; ++k)
        own[k] = static_cast<float>(
            std::max(0.0, 1 - (std::abs(static_cast<double>(firsts_[i] + k) - centre) / reach)));
      const float total = std::accumulate(own.begin(), own.end(), 0.0F);
      for (float& weight : own) weight /= total;
    }
  }

  int64_t first(int64_t i) const { return firsts_[i]; }
  std::span<const float> weights(int64_t i) const {
    return std::span(weights_).subspan(i * count_, count_);
  }

 private:
  int64_t count_ = 0;
  std::vector<int64_t> firsts_;
  std::vector<float> weights_;
};

}  // namespace

// Rows are blended first, which vectorises along them, and each blended row is then narrowed.
void resample(const uint8_t* image, int64_t stride, int64_t channels, const Region& region,
              uint8_t* out, int64_t height, int64_t width) {
  thread_local Taps down;
  thread_local Taps across;
  thread_local std::vector<float> blend;
  down.plan(region.height, height);
  across.plan(region.width, width);
  const int64_t length = region.width * channels;
  for (int64_t y = 0; y < height; ++y) {
    blend.assign(length, 0);
    float* row = blend.data();
    const uint8_t* source =
        image + ((((region.top + down.first(y)) * stride) + region.left) * channels);
    for (const float weight : down.weights(y)) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) row[i] += weight * static_cast<float>(source[i]);
      source += stride * channels;
    }
    for (int64_t x = 0; x < width; ++x) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        float sum = 0.5F;
        int64_t place = (across.first(x) * channels) + channel;
        for (const float weight : across.weights(x)) {
          sum += weight * row[place];
          place += channels;
        }
        *out++ = static_cast<uint8_t>(std::min(sum, 255.0F));
      }
    }
  }
}

}  // namespace tutti
