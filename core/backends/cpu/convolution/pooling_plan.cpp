#include "core/backends/cpu/convolution/pooling_plan.h"

namespace tutti::cpu {

PoolingPlan::PoolingPlan(const Call& call) : channels(call.inputs[0].type.shape[1]) {
  const auto* grad = std::get_if<op::PoolGrad>(&call.op);
  const op::Pool& pool = grad != nullptr ? grad->pool : std::get<op::Pool>(call.op);
  if (pool.pooling == Pooling::max) kind = grad != nullptr ? Kind::maximum_gradient : Kind::maximum;
  const int64_t window_size = element_count(pool.window.size);
  scale = 1 / static_cast<float>(window_size);

  const Shape& image = grad != nullptr ? grad->input_shape : call.inputs[0].type.shape;
  const std::vector<int32_t> taps = window_taps(pool.window, spatial_shape(image));
  std::vector<std::vector<int32_t>> lists(element_count(spatial_shape(call.outputs[0].type.shape)));
  for (int64_t i = 0; i < std::ssize(taps); ++i) {
    const auto place = static_cast<int32_t>(i / window_size);
    if (taps[i] < 0) continue;
    if (grad != nullptr) {
      lists[taps[i]].push_back(place);
    } else {
      lists[place].push_back(taps[i]);
    }
  }
  starts = {0};
  for (const std::vector<int32_t>& list : lists) {
    partners.insert(partners.end(), list.begin(), list.end());
    starts.push_back(partners.size());
  }
  const Shape& read = call.inputs[0].type.shape;
  const int64_t floats = element_count(read) / read[0];
  share = ceil_div(floats, written_positions());
  lead = (pool.window.size[0] + 1) * floats / read[2];
}

}  // namespace tutti::cpu
