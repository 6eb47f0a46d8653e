// Times the CPU's convolutions beside oneDNN's, on one thread. The rules that choose an algorithm
// and its blocks come from this table. Rates count the operations of the direct algorithm.
//
// Arguments: none, or IMAGES CHANNELS SIDE FILTERS WINDOW STRIDE GROUPS for each layer.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <string>

#include "core/backends/cpu/kernels.h"
#include "core/backends/cpu/simd/threads.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

using Layer = std::array<int64_t, 7>;

/// Layers of the benchmark's networks, at one rank's batch.
std::vector<Layer> usual_layers() {
  return {{64, 1, 28, 32, 3, 1, 1},      {64, 32, 14, 64, 3, 1, 1},   {32, 3, 32, 64, 3, 1, 1},
          {32, 64, 32, 64, 3, 1, 1},     {32, 128, 16, 128, 3, 1, 1}, {32, 256, 8, 256, 3, 1, 1},
          {32, 512, 4, 512, 3, 1, 1},    {32, 64, 32, 128, 3, 2, 1},  {32, 256, 8, 512, 3, 2, 1},
          {16, 16, 48, 96, 1, 1, 1},     {16, 144, 24, 24, 1, 1, 1},  {16, 96, 6, 576, 1, 1, 1},
          {16, 960, 3, 160, 1, 1, 1},    {16, 256, 8, 1024, 1, 1, 1}, {16, 96, 48, 96, 3, 2, 96},
          {16, 144, 24, 144, 3, 1, 144}, {16, 576, 6, 576, 3, 1, 576}};
}

double best_seconds(const Call& call, const Kernel& kernel) {
  Tensors tensors;
  std::vector<std::byte*> data;
  for (const Operand& operand : {call.inputs[0], call.inputs[1], call.outputs[0]})
    data.push_back(tensors.emplace_back(ones(operand.type) * 0.5).data());
  const Memory workspace = cpu_backend().allocate(kernel.workspace_bytes);
  double best = HUGE_VAL;
  for (int i = 0; i < 5; ++i) {
    const auto start = std::chrono::steady_clock::now();
    kernel.launch({std::span(data).first(2), std::span(data).last(1), workspace.get()});
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

void measure(const Layer& layer) {
  const auto [images, channels, side, filters, size, stride, groups] = layer;
  const op::Conv conv{
      {{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {size / 2, size / 2}}, groups};
  const Operand x{{DType::float32, {images, channels, side, side}}};
  const Operand weight{{DType::float32, {filters, channels / groups, size, size}}};
  const Operand y{result_types(conv, {x.type, weight.type})[0]};
  const int64_t flops = 2 * y.type.count() * weight.type.count() / filters;
  fmt::print("{:<18} {:<18} {:>6}", to_string(x.type.shape), to_string(weight.type.shape), stride);
  std::string_view algorithm;
  for (const Call& call :
       {Call{conv, {x, weight}, {y}}, Call{op::ConvInputGrad{conv, x.type.shape}, {y, weight}, {x}},
        Call{op::ConvWeightGrad{conv}, {x, y}, {weight}}}) {
    const Kernel own = cpu::bind_convolution(call);
    algorithm = own.algorithm;
    for (const Kernel& kernel : {own, cpu::bind_onednn(call)})
      fmt::print(" {:6.0f}", static_cast<double>(flops) / best_seconds(call, kernel) / 1e9);
  }
  fmt::print("  {}\n", algorithm);
}

}  // namespace
}  // namespace tutti

int main(int count, char** words) {
  tutti::set_thread_count(1);
  std::vector<tutti::Layer> layers((count - 1) / 7);
  for (size_t i = 0; i < 7 * layers.size(); ++i) layers[i / 7][i % 7] = std::stoll(words[i + 1]);
  fmt::print("GFLOP/s, tutti then oneDNN\n{:<18} {:<18} {:>6} {:>13} {:>13} {:>13}\n", "input",
             "weight", "stride", "output", "input grad", "weight grad");
  for (const tutti::Layer& layer : layers.empty() ? tutti::usual_layers() : layers)
    tutti::measure(layer);
}
