// 3x3 convolutions by Winograd's F(2x2, 3x3), which needs 16 products for a tile instead of 36:
//
//   y = A^T [(G w G^T) . (B^T x B)] A        dw = G^T [sum over tiles of (B^T x B) . (A dy A^T)] G
//
// Over channels, each of the 16 elementwise products is a matrix product. Tiles are taken a block
// at a time, so that their transforms never leave the second-level cache. The matrices' entries are
// 0, 1 and 1/2, so the result is about as exact as the direct one.

#include <algorithm>

#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"
#include "core/cpu/winograd_plan.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {

// The blocking is for 16 registers of 8 floats, and is measured only there.
#if HWY_TARGET == HWY_AVX2
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<float>;
using Floats = hn::Vec<Tag>;
using Plan = WinogradPlan;
constexpr int64_t kLanes = 8;

template <typename T, size_t N>
using Row = std::array<T, N>;

// The matrices, each as its product with a vector.
HWY_INLINE Row<Floats, 4> b_transposed(Row<Floats, 4> x) {
  return {x[0] - x[2], x[1] + x[2], x[2] - x[1], x[1] - x[3]};
}
HWY_INLINE Row<Floats, 2> a_transposed(Row<Floats, 4> m) {
  return {m[0] + m[1] + m[2], m[1] - m[2] - m[3]};
}
HWY_INLINE Row<Floats, 4> a(Row<Floats, 2> y) {
  return {y[0], y[0] + y[1], y[0] - y[1], hn::Neg(y[1])};
}
HWY_INLINE Row<float, 4> g(Row<float, 3> w) {
  return {w[0], (w[0] + w[2] + w[1]) / 2, (w[0] + w[2] - w[1]) / 2, w[2]};
}
HWY_INLINE Row<float, 3> g_transposed(Row<float, 4> u) {
  return {u[0] + ((u[1] + u[2]) / 2), (u[1] - u[2]) / 2, ((u[1] + u[2]) / 2) + u[3]};
}

/// M X M^T, for a square X whose elements `load` gives and a result whose elements `store` takes.
template <typename T, size_t kIn, size_t kOut, typename Load, typename Store>
HWY_INLINE void transform(Row<T, kOut> (*matrix)(Row<T, kIn>), const Load& load,
                          const Store& store) {
  Row<Row<T, kIn>, kOut> half;
  for (size_t j = 0; j < kIn; ++j) {
    Row<T, kIn> column;
    for (size_t i = 0; i < kIn; ++i) column[i] = load((i * kIn) + j);
    const Row<T, kOut> product = matrix(column);
    for (size_t i = 0; i < kOut; ++i) half[i][j] = product[i];
  }
  for (size_t i = 0; i < kOut; ++i) {
    const Row<T, kOut> product = matrix(half[i]);
    for (size_t j = 0; j < kOut; ++j) store((i * kOut) + j, product[j]);
  }
}

/// Transforms one tile of an image into its row of each point's matrix.
template <size_t kSide>
HWY_INLINE void spread(Row<Floats, 4> (*matrix)(Row<Floats, kSide>), const Plan::Image& image,
                       const Row<int64_t, kSide * kSide>& pixels, const float* from, float* to) {
  const int64_t stride = image.point_stride();
  for (int64_t channel = 0; channel < image.channels; channel += kLanes) {
    transform(
        matrix,
        [&](size_t i) HWY_ATTR {
          return pixels[i] < 0 ? hn::Zero(Tag()) : hn::LoadU(Tag(), from + pixels[i] + channel);
        },
        [&](size_t point, Floats value)
            HWY_ATTR { hn::Store(value, Tag(), to + (point * stride) + channel); });
  }
}

/// C [rows, columns] = A B, or with `adds` C + A B. B and C are row-major.
struct Product {
  const float* a;
  int64_t a_row_stride;
  int64_t a_depth_stride;
  const float* b;
  float* c;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  bool adds;
};

/// So many rows of two vectors of C, which stay in registers.
template <int kRows>
HWY_INLINE void multiply_panel(const Product& p, int64_t row, int64_t column) {
  float* c = p.c + (row * p.columns) + column;
  Row<Floats, 2 * kRows> sums;
  const auto place = [&](int i) { return c + (i / 2 * p.columns) + (i % 2 * kLanes); };
  for (int i = 0; i < 2 * kRows; ++i)
    sums[i] = p.adds ? hn::Load(Tag(), place(i)) : hn::Zero(Tag());
  const float* left = p.a + (row * p.a_row_stride);
  const float* right = p.b + column;
  for (int64_t k = 0; k < p.depth; ++k, left += p.a_depth_stride, right += p.columns) {
    const Floats low = hn::Load(Tag(), right);
    const Floats high = hn::Load(Tag(), right + kLanes);
    for (int i = 0; i < kRows; ++i) {
      const Floats factor = hn::Set(Tag(), left[i * p.a_row_stride]);
      sums[2 * i] = hn::MulAdd(factor, low, sums[2 * i]);
      sums[(2 * i) + 1] = hn::MulAdd(factor, high, sums[(2 * i) + 1]);
    }
  }
  for (int i = 0; i < 2 * kRows; ++i) hn::Store(sums[i], Tag(), place(i));
}

/// The rows are an even number from 4 up.
HWY_NOINLINE void multiply(Product p) {
  for (int64_t column = 0; column < p.columns; column += 2 * kLanes) {
    int64_t row = 0;
    for (; p.rows - row >= 6 && p.rows - row != 8; row += 6) multiply_panel<6>(p, row, column);
    for (; row < p.rows; row += 4) multiply_panel<4>(p, row, column);
  }
}

/// One thread's part of the workspace: for each point, matrices of the weights [source channels,
/// target channels], and of a block of each image [tiles, channels].
struct Scratch {
  static int64_t floats(const Plan& plan) {
    return plan.weight_floats() +
           (Plan::kPoints * (plan.source.point_stride() + plan.target.point_stride()));
  }

  Scratch(const Plan& plan, const Launch& launch, int part)
      : weights(reinterpret_cast<float*>(launch.workspace) + (part * floats(plan))),
        source(weights + plan.weight_floats()),
        target(source + (Plan::kPoints * plan.source.point_stride())) {}

  float* weights;
  float* source;
  float* target;
};

void spread_source(const Plan& plan, int64_t block, const float* image, const Scratch& scratch) {
  for (int64_t tile = 0; tile < Plan::kBlockTiles; ++tile) {
    spread(b_transposed, plan.source, plan.source_pixels((block * Plan::kBlockTiles) + tile), image,
           scratch.source + (tile * plan.source.channels));
  }
}

/// Memory would idle during the products, so each asks for a part of what the next block will
/// touch. Blocks advance through an image evenly, and reach about two rows past their share.
HWY_INLINE void prefetch(const Plan& plan, const Plan::Image& image, const float* data,
                         int64_t block, int64_t point) {
  constexpr int64_t kLine = 16;
  const int64_t row = image.width * image.channels;
  const int64_t total = plan.images * image.height * row;
  const int64_t share = ceil_div(total * Plan::kBlockTiles, plan.tiles() * Plan::kPoints);
  const int64_t first = ((((block + 1) * Plan::kPoints) + point) * share) + (2 * row);
  for (int64_t i = first; i < std::min(first + share, total); i += kLine)
    __builtin_prefetch(data + i, 0, 2);
}

void convolve_block(const Plan& plan, int64_t block, const Launch& launch, const float* weights,
                    const Scratch& scratch) {
  const int64_t inputs = plan.source.channels;
  const int64_t outputs = plan.target.channels;
  const int64_t stride = plan.target.point_stride();
  spread_source(plan, block, launch.input<float>(0), scratch);
  for (int64_t point = 0; point < Plan::kPoints; ++point) {
    prefetch(plan, plan.source, launch.input<float>(0), block, point);
    prefetch(plan, plan.target, launch.output<float>(0), block, point);
    multiply({scratch.source + (point * plan.source.point_stride()), inputs, 1,
              weights + (point * inputs * outputs), scratch.target + (point * stride),
              Plan::kBlockTiles, outputs, inputs, false});
  }
  auto* image = launch.output<float>(0);
  for (int64_t tile = 0; tile < Plan::kBlockTiles; ++tile) {
    const Row<int64_t, 4> pixels = plan.target_pixels((block * Plan::kBlockTiles) + tile);
    for (int64_t channel = 0; channel < outputs; channel += kLanes) {
      const float* from = scratch.target + (tile * outputs) + channel;
      transform(
          a_transposed,
          [&](size_t point) HWY_ATTR { return hn::Load(Tag(), from + (point * stride)); },
          [&](size_t i, Floats value) HWY_ATTR {
            if (pixels[i] >= 0) hn::StoreU(value, Tag(), image + pixels[i] + channel);
          });
    }
  }
}

void convolve(const Plan& plan, int parts, const Launch& launch) {
  float* weights = Scratch(plan, launch, 0).weights;
  const int64_t pairs = plan.source.channels * plan.target.channels;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const float* window = launch.input<float>(1) + plan.weight_offset(pair / plan.target.channels,
                                                                      pair % plan.target.channels);
    transform(
        g, [&](size_t i) { return window[plan.is_transposed ? 8 - i : i]; },
        [&](size_t point, float value) { weights[(point * pairs) + pair] = value; });
  }
  parallel_for(parts, plan.blocks(), [&](int64_t begin, int64_t end, int part) {
    for (int64_t block = begin; block < end; ++block)
      convolve_block(plan, block, launch, weights, Scratch(plan, launch, part));
  });
}

void add_block_to_weights(const Plan& plan, int64_t block, bool is_first, const Launch& launch,
                          const Scratch& scratch) {
  const int64_t inputs = plan.source.channels;
  const int64_t outputs = plan.target.channels;
  spread_source(plan, block, launch.input<float>(0), scratch);
  for (int64_t tile = 0; tile < Plan::kBlockTiles; ++tile) {
    spread(a, plan.target, plan.target_pixels((block * Plan::kBlockTiles) + tile),
           launch.input<float>(1), scratch.target + (tile * outputs));
  }
  for (int64_t point = 0; point < Plan::kPoints; ++point) {
    prefetch(plan, plan.source, launch.input<float>(0), block, point);
    prefetch(plan, plan.target, launch.input<float>(1), block, point);
    multiply({scratch.source + (point * plan.source.point_stride()), 1, inputs,
              scratch.target + (point * plan.target.point_stride()),
              scratch.weights + (point * inputs * outputs), inputs, outputs, Plan::kBlockTiles,
              !is_first});
  }
}

void differentiate_weights(const Plan& plan, int parts, const Launch& launch) {
  parallel_for(parts, plan.blocks(), [&](int64_t begin, int64_t end, int part) {
    for (int64_t block = begin; block < end; ++block)
      add_block_to_weights(plan, block, block == begin, launch, Scratch(plan, launch, part));
  });
  float* sums = Scratch(plan, launch, 0).weights;
  for (int part = 1; part < parts; ++part) {
    std::transform(sums, sums + plan.weight_floats(), Scratch(plan, launch, part).weights, sums,
                   std::plus{});
  }
  const int64_t pairs = plan.source.channels * plan.target.channels;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    float* window = launch.output<float>(0) +
                    plan.weight_offset(pair / plan.target.channels, pair % plan.target.channels);
    transform(
        g_transposed, [&](size_t point) { return sums[(point * pairs) + pair]; },
        [&](size_t i, float value) { window[i] = value; });
  }
}

}  // namespace

Kernel bind_for_target(const Call& call) {
  const Plan plan(call);
  const auto parts = static_cast<int>(std::min<int64_t>(thread_count(), plan.blocks()));
  const auto run = is<op::ConvWeightGrad>(call.op) ? differentiate_weights : convolve;
  return {[=](const Launch& launch) { run(plan, parts, launch); },
          parts * Scratch::floats(plan) * sizeof(float)};
}
#else
Kernel bind_for_target(const Call& /*call*/) { return {}; }
#endif

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(bind_for_target);

Kernel bind_winograd(const Call& call) {
  return WinogradPlan::suits(call) ? HWY_DYNAMIC_DISPATCH(bind_for_target)(call) : Kernel();
}

}  // namespace tutti::cpu
#endif
