// Resize works on one axis after another, each by a table of weights that is made while tracing.

#include <algorithm>
#include <cmath>

#include "core/base/cubic.h"
#include "io/onnx/import/operators/resampling.h"

namespace tutti::onnx_import {
namespace {

struct AxisPlan {
  int axis;
  int64_t from;
  int64_t to;
  double scale;
  double roi_start = 0;
  double roi_end = 1;
};

class Resizer {
 public:
  explicit Resizer(NodeView& node) : node_(node) {
    if (node.opset() < 11) return;
    mapping_ =
        node.choice("coordinate_transformation_mode",
                    {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                     "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    rounding_ =
        node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
    sharpness_ = WithoutOvershoot::sharpness(node.real("cubic_coeff_a", sharpness_));
    extrapolation_ = node.real("extrapolation_value", 0);
    excludes_outside_ = node.flag("exclude_outside");
    antialiases_ = node.flag("antialias");
  }

  bool crops() const { return mapping_ == "tf_crop_and_resize"; }

  Tensor resize(const Tensor& x, const std::vector<AxisPlan>& plans) const {
    const bool is_upcast = mode_ != "nearest" && !is_floating(x.dtype());
    Tensor y = is_upcast ? cast(x, DType::float32) : x;
    for (const AxisPlan& plan : plans) {
      if (plan.to == plan.from && plan.scale == 1 && !crops() && mapping_ != "tf_half_pixel_for_nn")
        continue;
      node_.require(plan.from > 0 && plan.to > 0, "an axis is empty");
      const std::vector<double> sources = sources_of(plan);
      y = mode_ == "nearest" ? pick(y, plan, sources) : interpolate(y, plan, sources);
    }
    for (const AxisPlan& plan : plans) {
      if (!crops()) break;
      std::vector<double> is_inside = sources_of(plan);
      for (double& at : is_inside) at = at >= 0 && at <= static_cast<double>(plan.from - 1) ? 1 : 0;
      y = where(along(is_inside, DType::boolean, plan.axis, y.rank()), y,
                Tensor::scalar(extrapolation_, y.dtype()));
    }
    return is_upcast ? cast(round(y), x.dtype()) : y;
  }

 private:
  template <typename Real>
  double source_of(const AxisPlan& plan, Real i) const {
    const auto from = static_cast<Real>(plan.from);
    const auto to = static_cast<Real>(plan.to);
    const auto scale = static_cast<Real>(plan.scale);
    constexpr Real kHalf = 0.5;
    if (mapping_ == "asymmetric") return i / scale;
    if (mapping_ == "tf_half_pixel_for_nn") return (i + kHalf) / scale;
    // ONNX's reference code aligns with the length before it is rounded, which no runtime does.
    if (mapping_ == "align_corners") return plan.to == 1 ? 0 : i * (from - 1) / (to - 1);
    if (crops()) {
      const double share = plan.to == 1 ? 0.5 : i / (to - 1.0);
      return (plan.roi_start + (share * (plan.roi_end - plan.roi_start))) * (from - 1);
    }
    if (mapping_ == "pytorch_half_pixel" && plan.to == 1) return 0;
    const Real offset =
        mapping_ == "half_pixel_symmetric" ? from / 2 * (1 - (to / (scale * from))) : 0;
    return offset + ((i + kHalf) / scale) - kHalf;
  }

  /// Where in the input each place of the result lies.
  std::vector<double> sources_of(const AxisPlan& plan) const {
    node_.interpreter().spend(node_.modest(plan.to) / 256);
    std::vector<double> sources(plan.to);
    for (int64_t i = 0; i < plan.to; ++i) {
      // Runtimes round in float32, and where a source falls between two pixels that picks one.
      sources[i] = mode_ == "nearest" ? source_of(plan, static_cast<float>(i))
                                      : source_of(plan, static_cast<double>(i));
      node_.require(std::abs(sources[i]) < INT32_MAX, "the region is out of range");
    }
    return sources;
  }

  Tensor pick(const Tensor& x, const AxisPlan& plan, const std::vector<double>& sources) const {
    const int64_t factor = plan.to / plan.from;
    bool repeats = plan.to % plan.from == 0;
    // Opset 10 and Upsample round down when they enlarge, and up when they shrink.
    const bool rounds_up = rounding_ == "ceil" || (node_.opset() < 11 && plan.scale < 1);
    Shape index;
    for (const double at : sources) {
      double whole = rounds_up ? std::ceil(at) : std::floor(at);
      if (rounding_ == "round_prefer_floor") whole = std::ceil(at - 0.5);
      if (rounding_ == "round_prefer_ceil") whole = std::floor(at + 0.5);
      const int64_t place = std::clamp<int64_t>(static_cast<int64_t>(whole), 0, plan.from - 1);
      repeats = repeats && place == std::ssize(index) / factor;
      index.push_back(place);
    }
    if (!repeats) return take(x, plan.axis, Tensor::from({plan.to}, index));
    const auto with = [&](const Shape& middle) {
      return joined(joined(sizes_of(x, 0, plan.axis), middle), sizes_of(x, plan.axis + 1));
    };
    return reshape(broadcast_to(unsqueeze(x, plan.axis + 1), with({plan.from, factor})),
                   with({plan.to}));
  }

  double weight_at(double distance) const {
    if (mode_ == "linear") return std::max(0.0, 1 - distance);
    if (distance >= 2) return 0;
    return distance <= 1 ? near_cubic(distance, sharpness_) : far_cubic(distance, sharpness_);
  }

  Tensor interpolate(const Tensor& x, const AxisPlan& plan,
                     const std::vector<double>& sources) const {
    const double squeeze = antialiases_ ? std::min(plan.scale, 1.0) : 1;
    const auto radius =
        static_cast<int64_t>(std::ceil((mode_ == "linear" ? 1 : 2) / std::max(squeeze, 1e-9)));
    const int64_t taps = 2 * radius;
    Shape index(node_.modest(plan.to * taps));
    std::vector<double> weights(index.size());
    for (int64_t i = 0; i < plan.to; ++i) {
      double total = 0;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t at = static_cast<int64_t>(std::floor(sources[i])) - radius + 1 + tap;
        const int64_t place = index[(i * taps) + tap] = std::clamp<int64_t>(at, 0, plan.from - 1);
        if (excludes_outside_ && place != at) continue;
        total += weights[(i * taps) + tap] =
            weight_at(std::abs(static_cast<double>(at) - sources[i]) * squeeze);
      }
      for (int64_t tap = 0; tap < taps && total != 0; ++tap) weights[(i * taps) + tap] /= total;
    }
    const Tensor lines = move_axis(x, plan.axis, -1);
    // A matmul with the whole matrix is faster than gathering, until the axis is very long.
    constexpr int64_t kLongAxis = 1024;
    if (std::max(plan.from, plan.to) > kLongAxis) {
      const Tensor gains = reshape(along(weights, x.dtype(), 0, 1), {plan.to, taps});
      return move_axis(sum(take(lines, -1, Tensor::from({plan.to, taps}, index)) * gains, {-1}), -1,
                       plan.axis);
    }
    node_.interpreter().spend(plan.from * plan.to / 1024);
    std::vector<double> matrix(plan.from * plan.to);
    for (int64_t i = 0; i < std::ssize(index); ++i)
      matrix[(index[i] * plan.to) + (i / taps)] += weights[i];
    return move_axis(matmul(lines, reshape(along(matrix, x.dtype(), 0, 1), {plan.from, plan.to})),
                     -1, plan.axis);
  }

  NodeView& node_;
  std::string mode_ = node_.choice("mode", {"nearest", "linear", "cubic"});
  std::string mapping_ = "asymmetric";
  std::string rounding_ = "floor";
  double sharpness_ = -0.75;
  double extrapolation_ = 0;
  bool excludes_outside_ = false;
  bool antialiases_ = false;
};

int64_t whole_size(const NodeView& node, double size) {
  node.require(size >= 0 && size <= INT32_MAX, "a scale or a size is out of range");
  return static_cast<int64_t>(size);
}

std::vector<AxisPlan> plan_by_scales(const NodeView& node, const Tensor& x, const Axes& axes,
                                     const std::vector<double>& scales) {
  node.require(scales.size() == axes.size(), "each axis needs a scale or a size");
  std::vector<AxisPlan> plans;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t from = x.size(axes[i]);
    // In float32, as runtimes do: 0.6 times 5 must not fall short of 3.
    plans.push_back({axes[i], from,
                     whole_size(node, static_cast<float>(scales[i] * static_cast<double>(from))),
                     scales[i]});
  }
  return plans;
}

std::vector<AxisPlan> plan_by_sizes(NodeView& node, const Tensor& x, const Axes& axes,
                                    const std::string& policy) {
  const Shape sizes = node.integers(3);
  node.require(sizes.size() == axes.size() && !axes.empty(), "each axis needs a scale or a size");
  std::vector<AxisPlan> plans;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t from = x.size(axes[i]);
    plans.push_back(
        {axes[i], from, sizes[i], static_cast<double>(sizes[i]) / static_cast<double>(from)});
  }
  if (policy == "stretch") return plans;
  const auto [least, most] = std::ranges::minmax(plans, {}, &AxisPlan::scale);
  for (AxisPlan& plan : plans) {
    plan.scale = policy == "not_larger" ? least.scale : most.scale;
    plan.to = whole_size(node, (plan.scale * static_cast<double>(plan.from)) + 0.5);
  }
  return plans;
}

}  // namespace

Tensor resize(NodeView& node) {
  const Tensor x = node[0];
  const Resizer resizer(node);
  if (node.opset() < 11) {
    const auto scales =
        node.opset() < 9 ? node.attribute<std::vector<double>>("scales") : node.reals(1);
    return resizer.resize(x, plan_by_scales(node, x, all_axes(x.rank()), scales));
  }
  const Axes axes =
      node.has("axes") ? node.axes(node.integers("axes"), x.rank()) : all_axes(x.rank());
  const std::string policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  // Opset 11 cannot leave an input out, and passes an empty tensor instead.
  const auto is_given = [&](size_t input) { return node.has(input) && node[input].count() > 0; };
  const bool has_region = is_given(1);
  node.require(is_given(2) != is_given(3), "it needs either scales or sizes");
  std::vector<AxisPlan> plans = is_given(2) ? plan_by_scales(node, x, axes, node.reals(2))
                                            : plan_by_sizes(node, x, axes, policy);
  if (resizer.crops()) {
    node.require(has_region && node[1].count() == 2 * std::ssize(axes),
                 "each axis needs a start and an end in roi");
    const std::vector<double> region = node.reals(1);
    for (size_t i = 0; i < plans.size(); ++i) {
      plans[i].roi_start = region[i];
      plans[i].roi_end = region[i + plans.size()];
    }
  }
  return resizer.resize(x, plans);
}

}  // namespace tutti::onnx_import
