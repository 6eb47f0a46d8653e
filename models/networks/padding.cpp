#include "models/networks/padding.h"

#include <cmath>
#include <limits>
#include <map>

#include "core/ops/ops.h"

namespace tutti::padding_rules {
namespace {

/// Shows something of each position, [N, L], so that it broadcasts to the values.
Tensor aligned(const Tensor& each, const Padded& x) {
  Shape shape(x.values.rank(), 1);
  shape[0] = each.size(0);
  shape[x.axis] = each.size(1);
  return reshape(each, shape);
}

Tensor filled(const Padded& x, double fill) { return where(aligned(x.padding, x), fill, x.values); }
Tensor ones_at_tokens(const Padded& x, DType dtype) { return cast(logical_not(x.padding), dtype); }

/// Whether the values are [N, C, L].
bool is_spatial(const Padded& x) { return x.values.rank() == 3 && x.axis == 2; }

// A text without tokens comes to zeros in each of the next three.

Tensor mean_of_tokens(const Padded& x, KeepAxes keep) {
  const Tensor count = sum(aligned(ones_at_tokens(x, x.values.dtype()), x), {x.axis}, keep);
  return sum(filled(x, 0), {x.axis}, keep) / maximum(count, 1);
}

Tensor maxima_of_tokens(Module& layer, const Padded& x) {
  const Tensor y = layer(filled(x, -HUGE_VAL));
  // For a window without tokens, ONNX Runtime gives the lowest finite number.
  return where(y <= std::numeric_limits<float>::lowest(), 0, y);
}

/// The last is -1.
Tensor token_from_end(const Padded& x, int64_t index) {
  const Tensor tokens = ones_at_tokens(x, DType::int64);
  const Tensor from_end = cumulative_sum(tokens, 1) - sum(tokens, {1}, KeepAxes::yes) - 1;
  return sum(where(aligned(equal(from_end, index), x), filled(x, 0), 0), {x.axis});
}

}  // namespace

/// For a layer that treats each position alone. Any other changes the positions, or is found out by
/// its results.
Padded in_place(Module& layer, const Setting& /*settings*/, const Padded& x) {
  const Tensor y = layer(x.values);
  const bool stays = y.rank() == x.values.rank() && y.size(x.axis) == x.values.size(x.axis);
  return {y, stays ? x.padding : Tensor(), x.axis};
}

Padded channels_first(Module& layer, const Setting& /*settings*/, const Padded& x) {
  return {layer(x.values), x.padding, x.axis == x.values.rank() - 1 ? 1 : x.axis + 1};
}

Padded channels_last(Module& layer, const Setting& /*settings*/, const Padded& x) {
  return {layer(x.values), x.padding, x.axis == 1 ? x.values.rank() - 1 : x.axis - 1};
}

Padded told_of_padding(Module& layer, const Setting& settings, const Padded& x) {
  if (x.axis != 1) return in_place(layer, settings, x);
  return {layer.call({x.values, x.padding})[0], x.padding};
}

Padded without_axis(Module& layer, const Setting& settings, const Padded& x) {
  const int64_t axis = settings["axis"].integer();
  if (axis != x.axis) return {layer(x.values), x.padding, axis < x.axis ? x.axis - 1 : x.axis};
  if (settings["name"].is("mean")) return {mean_of_tokens(x, KeepAxes::no)};
  if (settings["name"].is("max")) return {maxima_of_tokens(layer, x)};
  const int64_t index = settings["index"].integer();
  return {index < 0 ? token_from_end(x, index) : layer(filled(x, 0))};
}

Padded global_pool(Module& layer, const Setting& settings, const Padded& x) {
  if (!is_spatial(x)) return in_place(layer, settings, x);
  return {settings["name"].is("global_max_pool") ? maxima_of_tokens(layer, x)
                                                 : mean_of_tokens(x, KeepAxes::yes)};
}

/// A window's place counts if the text alone would have it: if the window ends within the text
/// and the layer's own `padding`.
Padded windowed(Module& layer, const Setting& settings, const Padded& x) {
  if (!is_spatial(x)) return in_place(layer, settings, x);
  const auto number = [&](const char* key, int64_t fallback) {
    const Setting* given = settings.find(key);
    return given == nullptr || given->is_null() ? fallback : given->integers().front();
  };
  const int64_t size = number("size", 1);
  const Tensor extended = pad(x.padding, 1, 2 * number("padding", 0), 0, 0);
  return {settings["name"].is("max_pool") ? maxima_of_tokens(layer, x) : layer(filled(x, 0)),
          slice(extended, 1, (size - 1) * number("dilation", 1), extended.size(1),
                number("stride", size)),
          x.axis};
}

Padded extended(Module& layer, const Setting& settings, const Padded& x) {
  const Setting& fill = settings["fill"];
  if (!is_spatial(x) || fill.is("edge") || fill.is("reflect") || fill.is("wrap"))
    return in_place(layer, settings, x);
  const Tensor y = layer(filled(x, fill.real()));
  return {y, pad(x.padding, 1, y.size(2) - x.values.size(2), 0, 0), x.axis};
}

Padded upsampled(Module& layer, const Setting& settings, const Padded& x) {
  if (!is_spatial(x) || !settings["interpolation"].is("nearest"))
    return in_place(layer, settings, x);
  const Shape shape{x.padding.size(0), x.padding.size(1), settings["factor"].integers().front()};
  return {layer(x.values), flatten(broadcast_to(unsqueeze(x.padding, 2), shape), 1), x.axis};
}

Padded batch_normalized(Module& layer, const Setting& settings, const Padded& x) {
  if (!is_spatial(x)) return in_place(layer, settings, x);
  return {layer.call({x.values, aligned(logical_not(x.padding), x)})[0], x.padding, x.axis};
}

Padded group_normalized(Module& layer, const Setting& settings, const Padded& x) {
  if (!is_spatial(x)) return in_place(layer, settings, x);
  const Shape& shape = x.values.shape();
  const Setting* given = settings.find("groups");
  const int64_t groups = given != nullptr ? given->integer() : shape[1];
  const auto average = [&](const Tensor& values) {
    const Padded grouped{reshape(values, {shape[0], groups, shape[1] / groups, shape[2]}),
                         x.padding, 3};
    const Tensor means = mean(mean_of_tokens(grouped, KeepAxes::yes), {2}, KeepAxes::yes);
    return reshape(broadcast_to(means, grouped.values.shape()), shape);
  };
  const Tensor centred = filled(x, 0) - average(x.values);
  const Tensor y = centred * rsqrt(average(square(centred)) + settings["epsilon"].real());
  const Variables affine = layer.parameters();
  return {affine.empty() ? y : (y * per_channel(affine[0], y)) + per_channel(affine[1], y),
          x.padding, x.axis};
}

Padded embedded(Module& layer, const Setting& settings, const Padded& x) {
  const Setting& own = settings["padding"];
  if (x.values.rank() != 2) return in_place(layer, settings, x);
  if (own.is_null()) return {layer(x.values), x.padding};
  const Tensor named = equal(cast(x.values, DType::int64), own.integer());
  return {layer(x.values), x.padding.defined() ? logical_or(named, x.padding) : named};
}

}  // namespace tutti::padding_rules
