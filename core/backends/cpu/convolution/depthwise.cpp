// With the channels last, a depthwise convolution and both its gradients have one form: each row of
// the result is a sum of elementwise products of a row of one operand and a row of the other. Only
// the table of those pairs differs.

#include <algorithm>
#include <array>

#include "core/backends/cpu/convolution/convolution.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/threads.h"

#ifndef TUTTI_DEPTHWISE_TABLE
#define TUTTI_DEPTHWISE_TABLE
namespace tutti::cpu {

/// The sums of one image, in an order that keeps their rows in the cache. Offsets are in floats.
struct PairTable {
  struct Pair {
    int64_t left;
    int64_t right;
  };
  struct Sum {
    int64_t result;
    size_t end;  ///< Of its pairs, which follow those of the sum before.
  };

  int64_t channels;
  bool adds;  ///< Whether to add to what the results hold.
  std::vector<Sum> sums;
  std::vector<Pair> pairs;

  // Pixels are visited roughly in order, so each sum prefetches its part of those `lead` ahead, in
  // both the left image and the other one.
  std::array<int64_t, 2> lines_per_sum;
  int64_t lead;
};

}  // namespace tutti::cpu
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/convolution/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

struct Rows {
  std::span<const PairTable::Pair> pairs;
  const float* left;
  const float* right;
  float* result;
  bool adds;
};

/// Does as many runs of `kVectors` as fit from `channel` on, and returns where they end.
template <int kVectors, typename Tag>
HWY_INLINE int64_t sum_channels(Tag tag, const Rows& rows, int64_t channel, int64_t channels) {
  constexpr int64_t kLanes = hn::MaxLanes(Tag());
  for (; channel + (kVectors * kLanes) <= channels; channel += kVectors * kLanes) {
    std::array<hn::Vec<Tag>, kVectors> sums;
    float* result = rows.result + channel;
    for (int i = 0; i < kVectors; ++i)
      sums[i] = rows.adds ? hn::LoadU(tag, result + (i * kLanes)) : hn::Zero(tag);
    for (const auto [left, right] : rows.pairs) {
      for (int i = 0; i < kVectors; ++i) {
        sums[i] = hn::MulAdd(hn::LoadU(tag, rows.left + left + channel + (i * kLanes)),
                             hn::LoadU(tag, rows.right + right + channel + (i * kLanes)), sums[i]);
      }
    }
    for (int i = 0; i < kVectors; ++i) hn::StoreU(sums[i], tag, result + (i * kLanes));
  }
  return channel;
}

}  // namespace

void sum_products(const PairTable& table, const float* left, const float* right, float* result) {
  const hn::ScalableTag<float> tag;
  size_t begin = 0;
  std::array fetched{left + table.lead, (table.adds ? right : result) + table.lead};
  for (const auto [offset, end] : table.sums) {
    for (size_t i = 0; i < fetched.size(); ++i) {
      for (int64_t line = 0; line < table.lines_per_sum[i]; ++line, fetched[i] += kLineFloats)
        __builtin_prefetch(fetched[i], 0, 2);
    }
    const Rows rows{
        {table.pairs.data() + begin, end - begin}, left, right, result + offset, table.adds};
    int64_t done = sum_channels<8>(tag, rows, 0, table.channels);
    done = sum_channels<4>(tag, rows, done, table.channels);
    done = sum_channels<2>(tag, rows, done, table.channels);
    done = sum_channels<1>(tag, rows, done, table.channels);
    sum_channels<1>(hn::CappedTag<float, 1>(), rows, done, table.channels);
    begin = end;
  }
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {
namespace {

HWY_EXPORT(sum_products);

using Result = Convolution::Result;

/// Weights are [taps, channels] here.
PairTable table_for(const Convolution& conv) {
  // A weight's gradient takes a few places at a time, whose rows then serve all the taps.
  constexpr int64_t kCachedFloats = 1536;
  const int64_t block_places = std::max<int64_t>(kCachedFloats / conv.inputs, 8);
  const bool is_of_weights = conv.result == Result::weight_gradient;
  std::vector<std::vector<PairTable::Pair>> lists(
      is_of_weights                   ? ceil_div(conv.y_pixels, block_places) * conv.taps
      : conv.result == Result::output ? conv.y_pixels
                                      : conv.x_pixels);
  const std::vector<int32_t> pixels = window_taps(conv.window, spatial_shape(conv.x_shape));
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const int64_t place = i / conv.taps;
    const int64_t tap = i % conv.taps;
    if (pixels[i] < 0) continue;
    switch (conv.result) {
      case Result::output: lists[place].push_back({pixels[i], tap}); break;
      case Result::input_gradient: lists[pixels[i]].push_back({place, tap}); break;
      default: lists[(place / block_places * conv.taps) + tap].push_back({pixels[i], place});
    }
  }
  PairTable table{conv.inputs, is_of_weights};
  for (int64_t i = 0; i < std::ssize(lists); ++i) {
    for (const auto [left, right] : lists[i])
      table.pairs.push_back({left * conv.inputs, right * conv.inputs});
    table.sums.push_back({(is_of_weights ? i % conv.taps : i) * conv.inputs, table.pairs.size()});
  }
  const auto share = [&](int64_t count) {
    return ceil_div(count * conv.inputs, kLineFloats * std::ssize(lists));
  };
  table.lines_per_sum = {share(conv.x_pixels), share(conv.y_pixels)};
  if (conv.result == Result::input_gradient) std::ranges::reverse(table.lines_per_sum);
  table.lead = (2 * conv.x_pixels / conv.x_shape[2] * conv.inputs) + kCachedFloats;
  return table;
}

void convolve(const Convolution& conv, const PairTable& table, int parts, const Launch& launch) {
  const auto sum = HWY_DYNAMIC_DISPATCH(sum_products);
  const int64_t channels = conv.inputs;
  const int64_t size = conv.taps * channels;
  float* weights = floats_of(launch);
  if (table.adds) {
    std::fill_n(weights, parts * size, 0.0F);
  } else {
    transpose(conv.weight(launch), conv.taps, weights, channels, channels, conv.taps);
  }
  parallel_for(parts, conv.images, [&](int64_t begin, int64_t end, int part) {
    for (int64_t image = begin; image < end; ++image) {
      float* x = conv.x(launch) + (image * conv.x_pixels * channels);
      float* y = conv.y(launch) + (image * conv.y_pixels * channels);
      switch (conv.result) {
        case Result::output: sum(table, x, weights, y); break;
        case Result::input_gradient: sum(table, y, weights, x); break;
        default: sum(table, x, y, weights + (part * size));
      }
    }
  });
  if (!table.adds) return;
  add_up(weights, weights + size, parts - 1, size, size);
  transpose(weights, channels, conv.weight(launch), conv.taps, conv.taps, channels);
}

}  // namespace

Kernel bind_depthwise(const Convolution& convolution) {
  const int parts = threads_for(element_count(convolution.y_shape));
  return {[convolution, parts, table = table_for(convolution)](const Launch& launch) {
            convolve(convolution, table, parts, launch);
          },
          parts * convolution.taps * convolution.inputs * sizeof(float), "depthwise"};
}

}  // namespace tutti::cpu
#endif
