// A grouped convolution is an ungrouped one on each *bundle* of groups, in place among the
// channels. Narrow groups share a bundle, so that it fills a vector, and its weight is then
// block-diagonal.

#include <algorithm>
#include <array>

#include <bit>
#include "core/backends/cpu/convolution/convolution.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/microkernels.h"

namespace tutti::cpu {
namespace {

class Grouped {
 public:
  explicit Grouped(const Convolution& conv)
      : conv_(conv),
        inputs_(conv.inputs / conv.groups),
        outputs_(conv.outputs / conv.groups),
        bundle_(std::clamp<int64_t>(microkernels().lanes / std::max(inputs_, outputs_), 1,
                                    conv.groups)),
        whole_(bind_bundle(bundle_)),
        last_(conv.groups % bundle_ == 0 ? whole_ : bind_bundle(conv.groups % bundle_)),
        diagonal_bytes_(bundle_ == 1
                            ? 0
                            : round_up(bundle_ * bundle_ * group_weights() * int64_t{sizeof(float)},
                                       kBlockAlignment)) {}

  size_t workspace_bytes() const {
    return diagonal_bytes_ + std::max(whole_.workspace_bytes, last_.workspace_bytes);
  }

  void operator()(const Launch& launch) const {
    using enum Convolution::Result;
    for (int64_t group = 0; group < conv_.groups; group += bundle_) {
      const int64_t groups = std::min(bundle_, conv_.groups - group);
      float* own = conv_.weight(launch) + (group * group_weights());
      float* weight = groups == 1 ? own : floats_of(launch);
      if (groups > 1 && conv_.result != weight_gradient) spread(own, groups, weight);

      float* x = conv_.x(launch) + (group * inputs_);
      float* y = conv_.y(launch) + (group * outputs_);
      const std::array floats = conv_.result == output           ? std::array{x, weight, y}
                                : conv_.result == input_gradient ? std::array{y, weight, x}
                                                                 : std::array{x, y, weight};
      const auto operands = std::bit_cast<std::array<std::byte*, 3>>(floats);
      (groups == bundle_ ? whole_ : last_)
          .launch({std::span(operands).first(2), std::span(operands).last(1),
                   launch.workspace + diagonal_bytes_});

      if (groups > 1 && conv_.result == weight_gradient) collect(weight, groups, own);
    }
  }

 private:
  int64_t row_weights() const { return inputs_ * conv_.taps; }
  int64_t group_weights() const { return outputs_ * row_weights(); }
  /// Where an output's own weights are in a block-diagonal weight.
  int64_t place_of(int64_t output, int64_t groups) const {
    return ((output * groups) + (output / outputs_)) * row_weights();
  }

  Kernel bind_bundle(int64_t groups) const {
    Convolution bundle = conv_;
    bundle.groups = 1;
    bundle.x_shape[1] = bundle.inputs = groups * inputs_;
    bundle.y_shape[1] = bundle.outputs = groups * outputs_;
    return bind_ungrouped(bundle);
  }

  void spread(const float* weight, int64_t groups, float* diagonal) const {
    std::fill_n(diagonal, groups * groups * group_weights(), 0.0F);
    for (int64_t output = 0; output < groups * outputs_; ++output)
      std::copy_n(weight + (output * row_weights()), row_weights(),
                  diagonal + place_of(output, groups));
  }

  void collect(const float* diagonal, int64_t groups, float* weight) const {
    for (int64_t output = 0; output < groups * outputs_; ++output)
      std::copy_n(diagonal + place_of(output, groups), row_weights(),
                  weight + (output * row_weights()));
  }

  Convolution conv_;
  int64_t inputs_;  ///< Of a group.
  int64_t outputs_;
  int64_t bundle_;  ///< In groups.
  Kernel whole_;
  Kernel last_;
  size_t diagonal_bytes_;
};

}  // namespace

Kernel bind_grouped(const Convolution& convolution) {
  Grouped grouped(convolution);
  const size_t workspace_bytes = grouped.workspace_bytes();
  return {std::move(grouped), workspace_bytes, "grouped"};
}

}  // namespace tutti::cpu
