#include "core/cpu/winograd_plan.h"

namespace tutti::cpu {
namespace {

struct Roles {
  const op::Conv& conv;
  const Shape& source;
  const Shape& target;
};

Roles roles_in(const Call& call) {
  const Shape& first = call.inputs[0].type.shape;
  if (const auto* grad = std::get_if<op::ConvWeightGrad>(&call.op))
    return {grad->conv, first, call.inputs[1].type.shape};
  const auto* grad = std::get_if<op::ConvInputGrad>(&call.op);
  return {grad != nullptr ? grad->conv : std::get<op::Conv>(call.op), first,
          call.outputs[0].type.shape};
}

}  // namespace

bool WinogradPlan::suits(const Call& call) {
  // With fewer channels the transforms cost more than the products save. With more, the transformed
  // weights leave the second-level cache.
  constexpr int64_t kLeastPairs = 16 * 32;
  constexpr int64_t kMostPairs = 128 * 128;
  const auto [conv, source, target] = roles_in(call);
  const Window& window = conv.window;
  const int64_t pairs = source[1] * target[1];
  return window.size == Shape{3, 3} && window.stride == Shape{1, 1} &&
         window.dilation == Shape{1, 1} && conv.groups == 1 && source[1] % kChannelMultiple == 0 &&
         target[1] % kChannelMultiple == 0 && pairs >= kLeastPairs && pairs <= kMostPairs;
}

WinogradPlan::WinogradPlan(const Call& call) : is_transposed(is<op::ConvInputGrad>(call.op)) {
  const Roles roles = roles_in(call);
  source = {roles.source[1], roles.source[2], roles.source[3]};
  target = {roles.target[1], roles.target[2], roles.target[3]};
  images = roles.source[0];
  tile_rows = ceil_div(target.height, 2);
  tile_columns = ceil_div(target.width, 2);
  for (const int axis : {0, 1}) {
    const int64_t before = roles.conv.window.pad_before[axis];
    padding[axis] = is_transposed ? 2 - before : before;
  }
}

int64_t WinogradPlan::weight_offset(int64_t source_channel, int64_t target_channel) const {
  return 9 * (is_transposed ? (source_channel * target.channels) + target_channel
                            : (target_channel * source.channels) + source_channel);
}

}  // namespace tutti::cpu
