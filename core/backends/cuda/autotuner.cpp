#include "core/backends/cuda/autotuner.h"

#include <fmt/format.h>

#include <cmath>
#include <sstream>

#include "core/base/stopwatch.h"

namespace tutti::cuda {
namespace {

constexpr int kTimedLaunches = 5;
/// A later suggestion must win by more than the noise of the clock.
constexpr double kClearWin = 0.98;

std::string key_of(const Gemm::Matrix& x) {
  return fmt::format("{},{},{},{},{},{}", x.is_transposed, x.rows, x.columns, x.leading,
                     x.batch_stride, x.alignment);
}

/// Device memory for a call's operands. Zeros cannot overflow or trap, whatever multiplies them.
class ZeroOperands {
 public:
  ZeroOperands(Driver& driver, const Call& call, void* stream) {
    for (const auto& operands : {call.inputs, call.outputs}) {
      for (const auto& [type, layout] : operands) {
        Shape last = type.shape;
        for (int64_t& size : last) --size;
        const size_t bytes = (offset_of(last, layout.strides) + 1) * size_of(type.dtype);
        addresses_.push_back(blocks_.emplace_back(driver.allocate(bytes)).get());
        if (addresses_.back() == nullptr) return;
        const std::vector<std::byte> zeros(bytes);
        driver.copy(addresses_.back(), zeros.data(), bytes, stream);
        driver.synchronize_stream(stream);
      }
    }
  }

  bool fit() const { return addresses_.back() != nullptr; }
  Launch launch(std::byte* workspace) const {
    return {std::span(addresses_).first(addresses_.size() - 1), std::span(addresses_).last(1),
            workspace};
  }

 private:
  std::vector<Memory> blocks_;
  std::vector<std::byte*> addresses_;
};

}  // namespace

std::optional<LibraryKernel> Autotuner::bind(const Gemm& gemm, const Call& call) {
  return choose(
      fmt::format("gemm:{}:{}:{}:{}:{}:{}:{}", name_of(gemm.dtype), gemm.batch, key_of(gemm.a),
                  key_of(gemm.b), key_of(gemm.c), gemm.adds_bias, gemm.adds_matrix),
      call, [&](int plan) { return driver_.bind(gemm, plan); });
}

std::optional<LibraryKernel> Autotuner::bind(const Convolution& convolution, const Call& call) {
  const Convolution& c = convolution;
  std::string key = fmt::format("conv:{}:{}", static_cast<int>(c.result), name_of(c.dtype));
  for (const Shape& sizes : {c.x, c.weight, c.stride, c.dilation, c.pad_before, c.pad_after})
    key += fmt::format(":{}", fmt::join(sizes, ","));
  return choose(key, call, [&](int plan) { return driver_.bind(convolution, plan); });
}

std::optional<LibraryKernel> Autotuner::choose(const std::string& problem, const Call& call,
                                               const Plans& plans) {
  if (timing_stream != nullptr && !choices_.contains(problem)) {
    choices_[problem] =
        std::stoi(cache_.fetch(fmt::format("plan for {} on {}", problem, driver_.library_setup()),
                               [&] { return std::to_string(fastest(call, plans)); }));
  }
  const auto chosen = choices_.find(problem);
  // Another kind of GPU may lack the plan.
  std::optional<LibraryKernel> kernel =
      chosen != choices_.end() && chosen->second > 0 ? plans(chosen->second) : std::nullopt;
  return kernel ? kernel : plans(0);
}

int Autotuner::fastest(const Call& call, const Plans& plans) const {
  const ZeroOperands operands(driver_, call, timing_stream);
  int best = 0;
  double least = HUGE_VAL;
  for (int plan = 0; plan < kMostPlans && operands.fit(); ++plan) {
    const std::optional<LibraryKernel> kernel = plans(plan);
    const Memory workspace = kernel ? driver_.allocate(kernel->workspace_bytes + 1) : nullptr;
    if (!workspace) continue;
    const auto seconds_of = [&](int launches) {
      const Clock::time_point start = Clock::now();
      for (int i = 0; i < launches; ++i)
        kernel->launch(operands.launch(workspace.get()), timing_stream);
      driver_.synchronize_stream(timing_stream);
      return seconds_since(start);
    };
    seconds_of(1);  // The first launch loads the kernel.
    if (const double seconds = seconds_of(kTimedLaunches); seconds < kClearWin * least) {
      best = plan;
      least = seconds;
    }
  }
  return best;
}

std::string Autotuner::choices() const {
  std::string text;
  for (const auto& [problem, plan] : choices_) text += fmt::format("{} {}\n", problem, plan);
  return text;
}

void Autotuner::adopt(const std::string& choices) {
  std::istringstream lines(choices);
  for (std::string problem; lines >> problem;) lines >> choices_[problem];
}

}  // namespace tutti::cuda
