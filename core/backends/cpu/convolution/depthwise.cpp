// With the channels last, a depthwise convolution and both its gradients have one form: each row of
// the result is a sum of elementwise products of a row of one operand and a row of the other. Only
// the table of those pairs differs.
//
// Groups that divide a vector have that form too. The weights then have a *plane* for each member
// of a group, which meets the image with that member's channel repeated over its group.

#include <algorithm>
#include <array>

#include "core/backends/cpu/convolution/convolution.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/gemm.h"
#include "core/backends/cpu/simd/microkernels.h"
#include "core/backends/cpu/simd/threads.h"

#ifndef TUTTI_DEPTHWISE_TABLE
#define TUTTI_DEPTHWISE_TABLE
namespace tutti::cpu {

constexpr int kMostMembers = 8;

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
  int64_t members;  ///< Of a group.
  int64_t plane_floats;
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

#include "core/backends/cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

struct Rows {
  std::span<const PairTable::Pair> pairs;
  const float* left;
  const float* right;
  float* result;
  bool adds;
};

/// The last of the vectors has `count` channels.
template <int kVectors, bool kIsPartial>
HWY_INLINE void sum_vectors(const Rows& rows, int64_t channel, int64_t count) {
  const auto load = [&](const float* row, int i) HWY_ATTR {
    const float* from = row + channel + (i * kLanes);
    return i + 1 < kVectors ? hn::LoadU(Tag(), from) : load_some<kIsPartial>(from, count);
  };
  std::array<Floats, kVectors> sums;
  for (int i = 0; i < kVectors; ++i) sums[i] = rows.adds ? load(rows.result, i) : splat(0);
  for (const auto [left, right] : rows.pairs) {
    for (int i = 0; i < kVectors; ++i)
      sums[i] = hn::MulAdd(load(rows.left + left, i), load(rows.right + right, i), sums[i]);
  }
  float* result = rows.result + channel;
  for (int i = 0; i + 1 < kVectors; ++i) hn::StoreU(sums[i], Tag(), result + (i * kLanes));
  store_some<kIsPartial>(sums.back(), result + ((kVectors - 1) * kLanes), count);
}

/// The channels from one on, which take at most `kVectors`.
template <int kVectors>
HWY_INLINE void sum_rest(const Rows& rows, int64_t channel, int64_t channels) {
  const int64_t count = channels - channel - ((kVectors - 1) * kLanes);
  if (count == kLanes) return sum_vectors<kVectors, false>(rows, channel, count);
  if (count > 0) return sum_vectors<kVectors, true>(rows, channel, count);
  if constexpr (kVectors > 1) sum_rest<kVectors - 1>(rows, channel, channels);
}

template <int kMembers, bool kIsOfWeights, bool kIsPartial>
HWY_INLINE void sum_groups(const Rows& rows, int64_t plane_floats, int64_t channel, int64_t count) {
  const auto load = [&](const float* row)
                        HWY_ATTR { return load_some<kIsPartial>(row + channel, count); };
  const auto firsts = hn::And(hn::Iota(IntTag(), 0), hn::Set(IntTag(), -kMembers));
  std::array<Floats, kMembers> sums;
  for (int i = 0; i < kMembers; ++i)
    sums[i] = kIsOfWeights ? load(rows.result + (i * plane_floats)) : splat(0);
  for (const auto [left, right] : rows.pairs) {
    const Floats pixel = load(rows.left + left);
#pragma GCC unroll 8
    for (int i = 0; i < kMembers; ++i) {
      const auto members = hn::IndicesFromVec(Tag(), firsts + hn::Set(IntTag(), i));
      sums[i] =
          hn::MulAdd(hn::TableLookupLanes(pixel, members),
                     load(rows.right + right + (kIsOfWeights ? 0 : i * plane_floats)), sums[i]);
    }
  }
  for (int i = 1; i < kMembers && !kIsOfWeights; ++i) sums[0] += sums[i];
  for (int i = 0; i < (kIsOfWeights ? kMembers : 1); ++i)
    store_some<kIsPartial>(sums[i], rows.result + (i * plane_floats) + channel, count);
}

template <bool kIsOfWeights, int kMembers = kMostMembers>
void sum_row_of_groups(const PairTable& table, const Rows& rows) {
  if constexpr (kMembers > 2) {
    if (table.members < kMembers) return sum_row_of_groups<kIsOfWeights, kMembers / 2>(table, rows);
  }
  int64_t done = 0;
  for (; done + kLanes <= table.channels; done += kLanes)
    sum_groups<kMembers, kIsOfWeights, false>(rows, table.plane_floats, done, kLanes);
  if (done < table.channels)
    sum_groups<kMembers, kIsOfWeights, true>(rows, table.plane_floats, done, table.channels - done);
}

HWY_INLINE void sum_row(const PairTable& table, const Rows& rows) {
  if (table.members > 1)
    return table.adds ? sum_row_of_groups<true>(table, rows)
                      : sum_row_of_groups<false>(table, rows);
  constexpr int kVectors = 8;
  int64_t done = 0;
  for (; done + (kVectors * kLanes) < table.channels; done += kVectors * kLanes)
    sum_vectors<kVectors, false>(rows, done, kLanes);
  sum_rest<kVectors>(rows, done, table.channels);
}

}  // namespace

void sum_products(const PairTable& table, const float* left, const float* right, float* result) {
  size_t begin = 0;
  std::array fetched{left + table.lead, (table.adds ? right : result) + table.lead};
  for (const auto [offset, end] : table.sums) {
    for (size_t i = 0; i < fetched.size(); ++i) {
      for (int64_t line = 0; line < table.lines_per_sum[i]; ++line, fetched[i] += kLineFloats)
        __builtin_prefetch(fetched[i], 0, 2);
    }
    sum_row(table,
            {{table.pairs.data() + begin, end - begin}, left, right, result + offset, table.adds});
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

/// Weights are [members, taps, channels] here.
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
  PairTable table{conv.inputs, conv.inputs / conv.groups, conv.taps * conv.inputs, is_of_weights};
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

/// The input's gradient takes each group's matrix transposed.
void transpose_groups(const PairTable& table, float* weights) {
  for (int64_t group = 0; group < table.plane_floats; group += table.members) {
    for (int64_t i = 0; i < table.members; ++i) {
      for (int64_t j = 0; j < i; ++j)
        std::swap(weights[(i * table.plane_floats) + group + j],
                  weights[(j * table.plane_floats) + group + i]);
    }
  }
}

void convolve(const Convolution& conv, const PairTable& table, int parts, const Launch& launch) {
  const auto sum = HWY_DYNAMIC_DISPATCH(sum_products);
  const int64_t channels = conv.inputs;
  const int64_t rows = table.members * conv.taps;
  const int64_t size = rows * channels;
  float* weights = floats_of(launch);
  if (table.adds) {
    std::fill_n(weights, parts * size, 0.0F);
  } else {
    transpose(conv.weight(launch), rows, weights, channels, channels, rows);
    if (conv.result == Result::input_gradient) transpose_groups(table, weights);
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
  transpose(weights, channels, conv.weight(launch), rows, rows, channels);
}

}  // namespace

bool suits_depthwise(const Convolution& convolution) {
  const int64_t members = convolution.inputs / convolution.groups;
  return convolution.inputs == convolution.outputs && members <= kMostMembers &&
         microkernels().lanes % members == 0;
}

Kernel bind_depthwise(const Convolution& convolution) {
  const int parts = threads_for(element_count(convolution.y_shape));
  return {[convolution, parts, table = table_for(convolution)](const Launch& launch) {
            convolve(convolution, table, parts, launch);
          },
          parts * convolution.taps * convolution.inputs *
              (convolution.inputs / convolution.groups) * sizeof(float),
          "depthwise"};
}

}  // namespace tutti::cpu
#endif
