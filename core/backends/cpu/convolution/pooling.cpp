// With the channels last, pooling is a vector loop over channels for each pair of an input and an
// output position. A table lists the pairs, so one kernel serves every window and dimension.

#include <algorithm>
#include <cmath>

#include "core/backends/cpu/convolution/pooling_plan.h"
#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/threads.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/convolution/pooling.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tutti::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

/// One vector of channels of one written position. Pointers are to those channels of position 0.
struct Pixel {
  std::span<const int32_t> partners;
  int64_t channels;
  int32_t position;
  const float* from;
  float* to;
  int32_t* winners;
};

template <typename Tag>
HWY_INLINE void average(Tag tag, const Pixel& pixel, float scale) {
  auto total = hn::Zero(tag);
  for (const int32_t partner : pixel.partners) {
    total = hn::Add(total, hn::LoadU(tag, pixel.from + (partner * pixel.channels)));
  }
  hn::StoreU(hn::Mul(total, hn::Set(tag, scale)), tag,
             pixel.to + (pixel.position * pixel.channels));
}

template <typename Tag>
HWY_INLINE void maximum(Tag tag, const Pixel& pixel) {
  const hn::RebindToSigned<Tag> integers;
  auto best = hn::Set(tag, -HUGE_VALF);
  auto winner = hn::Set(integers, pixel.partners.empty() ? -1 : pixel.partners[0]);
  for (const int32_t partner : pixel.partners) {
    const auto value = hn::LoadU(tag, pixel.from + (partner * pixel.channels));
    const auto wins = hn::Or(hn::Gt(value, best), hn::Not(hn::Eq(value, value)));
    best = hn::IfThenElse(wins, value, best);
    winner = hn::IfThenElse(hn::RebindMask(integers, wins), hn::Set(integers, partner), winner);
  }
  hn::StoreU(best, tag, pixel.to + (pixel.position * pixel.channels));
  hn::StoreU(winner, integers, pixel.winners + (pixel.position * pixel.channels));
}

template <typename Tag>
HWY_INLINE void maximum_gradient(Tag tag, const Pixel& pixel) {
  const hn::RebindToSigned<Tag> integers;
  auto total = hn::Zero(tag);
  for (const int32_t partner : pixel.partners) {
    const auto winner = hn::LoadU(integers, pixel.winners + (partner * pixel.channels));
    const auto won = hn::RebindMask(tag, hn::Eq(winner, hn::Set(integers, pixel.position)));
    total = hn::Add(
        total, hn::IfThenElseZero(won, hn::LoadU(tag, pixel.from + (partner * pixel.channels))));
  }
  hn::StoreU(total, tag, pixel.to + (pixel.position * pixel.channels));
}

template <PoolingPlan::Kind kKind, typename Tag>
HWY_INLINE int64_t pool_channels(Tag tag, Pixel pixel, int64_t channel, float scale) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  for (; channel + lanes <= pixel.channels; channel += lanes) {
    Pixel lane = pixel;
    lane.from += channel;
    lane.to += channel;
    if constexpr (kKind == PoolingPlan::Kind::average) {
      average(tag, lane, scale);
    } else {
      lane.winners += channel;
      kKind == PoolingPlan::Kind::maximum ? maximum(tag, lane) : maximum_gradient(tag, lane);
    }
  }
  return channel;
}

template <PoolingPlan::Kind kKind>
void pool_as(const PoolingPlan& plan, const float* from, float* to, int32_t* winners) {
  for (int32_t position = 0; position < plan.written_positions(); ++position) {
    const int64_t ahead = plan.lead + (position * plan.share);
    for (int64_t i = ahead; i < ahead + plan.share; i += kLineFloats) {
      __builtin_prefetch(from + i, 0, 2);
      if constexpr (kKind == PoolingPlan::Kind::maximum_gradient)
        __builtin_prefetch(winners + i, 0, 2);
    }
    const Pixel pixel{plan.partners_of(position), plan.channels, position, from, to, winners};
    const int64_t done = pool_channels<kKind>(hn::ScalableTag<float>(), pixel, 0, plan.scale);
    // The last vector may overlap the one before it.
    const int64_t last =
        plan.channels - static_cast<int64_t>(hn::MaxLanes(hn::ScalableTag<float>()));
    if (done == 0) pool_channels<kKind>(hn::CappedTag<float, 1>(), pixel, 0, plan.scale);
    if (done > 0 && done < plan.channels)
      pool_channels<kKind>(hn::ScalableTag<float>(), pixel, last, plan.scale);
  }
}

}  // namespace

void pool_image(const PoolingPlan& plan, const float* from, float* to, int32_t* winners) {
  using enum PoolingPlan::Kind;
  switch (plan.kind) {
    case average: pool_as<average>(plan, from, to, winners); break;
    case maximum: pool_as<maximum>(plan, from, to, winners); break;
    case maximum_gradient: pool_as<maximum_gradient>(plan, from, to, winners); break;
  }
}

}  // namespace tutti::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tutti::cpu {

HWY_EXPORT(pool_image);

Kernel bind_pooling(const Call& call) {
  const int64_t images = call.inputs[0].type.shape[0];
  const int64_t read = call.inputs[0].type.count() / images;
  const int64_t written = call.outputs[0].type.count() / images;
  const int parts = threads_for(images * std::max(read, written));
  return {[=, plan = PoolingPlan(call)](const Launch& launch) {
    const auto pool = HWY_DYNAMIC_DISPATCH(pool_image);
    parallel_for(parts, images, [&](int64_t begin, int64_t end, int /*part*/) {
      for (int64_t image = begin; image < end; ++image) {
        int32_t* winners = nullptr;
        if (plan.kind == PoolingPlan::Kind::maximum)
          winners = launch.output<int32_t>(1) + (image * written);
        if (plan.kind == PoolingPlan::Kind::maximum_gradient) {
          winners = reinterpret_cast<int32_t*>(launch.inputs[1]) + (image * read);
        }
        pool(plan, launch.input<float>(0) + (image * read),
             launch.output<float>(0) + (image * written), winners);
      }
    });
  }};
}

}  // namespace tutti::cpu
#endif
