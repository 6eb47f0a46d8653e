#include "train/state/resume_point.h"

#include <fmt/core.h>
#include "dist/collectives.h"

namespace tutti {

ResumePoint broadcast_resume_point(Communicator& communicator, const Checkpointer* checkpointer) {
  std::vector<int64_t> own(4);
  std::string state;
  together(communicator, [&] {
    const Checkpoint* checkpoint = checkpointer != nullptr ? checkpointer->resumed() : nullptr;
    if (checkpoint == nullptr) return;
    own = {checkpoint->step, checkpointer->has_results() ? 1 : 0,
           checkpointer->has_other_export() ? 1 : 0, checkpointer->has_best() ? 1 : 0};
    state = serialize(checkpoint->state);
  });
  const Tensor received = broadcast(communicator, Tensor::from({std::ssize(own)}, own)).wait();
  const std::span<const int64_t> first = received.elements<const int64_t>();
  return {first[0], first[1] != 0, first[2] != 0, first[3] != 0,
          parse_run_state(broadcast(communicator, state))};
}

void report_resumption(const Checkpoint& checkpoint, int ranks, int64_t steps, bool has_averaged,
                       Reporter& reporter) {
  reporter.say(fmt::format("resuming from the checkpoint of step {}", checkpoint.step));
  if (checkpoint.world_size != ranks)
    reporter.say(fmt::format("the number of ranks goes from {} to {}, with the same global batch",
                             checkpoint.world_size, ranks));
  if (has_averaged)
    reporter.say(
        "the old ranks' own replicas, residuals and statistics are folded into their mean, which "
        "every rank starts from");
  if (const int64_t planned = checkpoint.state.totals.planned_steps; planned != steps)
    reporter.say(
        fmt::format("the run goes from {} steps to {}: from here on, the schedule is recomputed "
                    "for the new length",
                    planned, steps));
}

}  // namespace tutti
