// The self-test finds faults. tests/jobs/test_devices.py shows that it passes without them.

#include "launch/commands/selftest_checks.h"

#include <gmock/gmock.h>

#include "core/graph/op.h"
#include "core/graph/trace.h"
#include "core/ops/composites/attention.h"
#include "dist/simulation.h"

namespace tutti {
namespace {

using testing::Contains;
using testing::HasSubstr;

/// A back end of the host, but for how it binds kernels.
class FaultyBackend final : public Backend {
 public:
  using Bind = std::function<Kernel(Backend& sound, const Call& call)>;

  FaultyBackend(Backend& sound, Bind bind) : sound_(sound), bind_(std::move(bind)) {}

  std::string name() const override { return "faulty"; }
  bool is_host() const override { return true; }
  Memory allocate(size_t bytes) override { return sound_.allocate(bytes); }
  Memory allocate_staging(size_t bytes) override { return sound_.allocate_staging(bytes); }
  Stream& stream() override { return sound_.stream(); }
  std::unique_ptr<Stream> make_stream() override { return sound_.make_stream(); }
  std::unique_ptr<Event> make_event() override { return sound_.make_event(); }
  bool supports(const Call& call) const override { return sound_.supports(call); }
  bool fuses(const Call& call) const override { return sound_.fuses(call); }
  void choose_layouts(Call& call) const override { sound_.choose_layouts(call); }

  Kernel bind(const Call& call) override { return bind_(sound_, call); }

 private:
  Backend& sound_;
  Bind bind_;
};

/// Gets one element of each float32 matrix product wrong.
Kernel spoil_products(Backend& sound, const Call& call) {
  Kernel kernel = sound.bind(call);
  if (!is<op::MatMul>(call.op) || call.outputs[0].type.dtype != DType::float32) return kernel;
  kernel.launch = [compute = kernel.launch](const Launch& launch) {
    compute(launch);
    *launch.output<float>(0) += 0.1F;
  };
  return kernel;
}

Kernel widen_windows(Backend& sound, Call call) {
  if (const auto* attention = op_cast<op::Attention>(call.op)) {
    op::Attention wider = *attention;
    if (wider.rules.window > 0) ++wider.rules.window;
    call.op = wider;
  }
  return sound.bind(call);
}

TEST(Selftest, FindsAWindowThatIsOneKeyTooWide) {
  FaultyBackend backend(cpu_backend(), widen_windows);
  const Faults faults = check_attention(backend);
  EXPECT_THAT(faults, Contains(HasSubstr("with a window, the result is off")));
  EXPECT_THAT(faults, testing::Each(HasSubstr("window")));
}

TEST(Selftest, FindsAWrongKernel) {
  FaultyBackend backend(reference_backend(), spoil_products);
  const std::unique_ptr<Communicator> alone = single_process();
  EXPECT_THAT(check_op_cases(backend, DType::float32), Contains(HasSubstr("matmul")));
  EXPECT_THAT(check_training(brief_training("mlp", 1), *alone, *alone, backend),
              Contains(HasSubstr("weight")));
}

TEST(Selftest, FindsCollectivesThatNeverReachTheOtherRank) {
  for (const Collective each :
       {Collective::broadcast, Collective::all_reduce, Collective::all_to_all,
        Collective::all_gather, Collective::reduce_scatter}) {
    EXPECT_FALSE(check_collective(each, *imaginary_job(2), cpu_backend()).empty()) << name_of(each);
  }
}

}  // namespace
}  // namespace tutti
