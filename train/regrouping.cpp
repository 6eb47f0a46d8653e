// How the trainer of an elastic job passes from one membership to the next. Every collective of
// such a job is committed atomically, so all survivors arrive here from the same phase, with the
// same state. Only newcomers need to be given any.

#include <nlohmann/json.hpp>
#include <utility>

#include "dist/collectives.h"
#include "dist/heartbeat.h"
#include "train/training_loop.h"

namespace tutti {

RunFolder Trainer::lent_folder() {
  const Welcome& welcome = elastic_.group->welcome();
  RunFolder lent(checkpoints_.folder);
  together(hosts(), [&] {
    elastic_.can_write = is_first() && lent.borrow(welcome.fence);
    if (welcome.founds && is_first() && !elastic_.can_write)
      throw IoError("the launcher has given up this group, or the run folder has been moved");
  });
  return lent;
}

/// Does all that a newcomer can do before the others have to wait for it.
void Trainer::stand_by() {
  const ActivityScope activity(Activity::compiling);
  engine_.prepare(nullptr);
  engine_.place_model();
  logger_.emplace(engine_.plan(), logs_.every, RunState(), logging_rank());
}

void Trainer::leave_membership() {
  try {
    step().settle(hosts());
    checkpointer_.wait();
  } catch (const RanksLost&) {  // NOLINT(bugprone-empty-catch): what is in flight has ended too.
  }
  elastic_.leftover = step().leftover();
}

void Trainer::regroup() {
  ReplicaGroup& group = *elastic_.group;
  const ActivityScope activity(Activity::compiling);
  if (std::exchange(elastic_.is_member, false)) leave_membership();
  // Its communicator may not outlast the change.
  checkpointer_.regroup(group.ranks());
  if (!elastic_.standing) elastic_.standing = engine_.standing();
  Standing& standing = *elastic_.standing;
  standing.has_state = elastic_.has_state;
  standing.can_write = elastic_.can_write;
  standing.needs_writer = elastic_.needs_writer;
  const Roll& roll = elastic_.roll =
      group.regroup(standing, [this] { return callbacks_.wants_stop(); });
  standing.facts.clear();

  engine_.regroup(roll);
  checkpointer_.regroup(hosts());
  const int source = roll.layout.first_rank(roll.source());
  std::string bytes;
  if (hosts().rank() == source) Json::to_cbor(handover(), bytes);
  const Json given = Json::from_cbor(broadcast(hosts(), bytes, source));
  checkpointer_.adopt(given.at("checkpointer"));
  if (roll.is_newcomer()) adopt(given);
  elastic_.has_state = true;
  // The ranks must agree on whether they have one.
  if (!roll.newcomers.empty()) evaluation_.reset();

  if (is_first() && roll.has_writer && !log_) {
    checkpointer_.take_over();
    log_.emplace(logs_, folder(), logger_->written_until(done_), config_text_);
  }
  logger_->regroup(logging_rank());
  logger_->throw_any_failure();
  elastic_.is_member = true;
  step().resume(elastic_.leftover);
  if (group.has_failed()) throw RanksLost();

  agreed_request_ = roll.stops ? StopRequest::stop : StopRequest::none;
  // The last checkpoint may have been given up with the membership.
  if (is_over() && phase_ == Phase::step) phase_ = Phase::checkpoint;
  elastic_.needs_writer = elastic_.has_compiled_ahead = false;
  Heartbeat::set_step(done_);
  if (roll.layout.own == roll.source())
    group.report_training(done_, elastic_.advanced_at ? seconds_since(*elastic_.advanced_at) : 0);
  if (elastic_.advanced_at) elastic_.advanced_at = Clock::now();
}

Json Trainer::handover() const {
  Json losses = Json::array();
  for (const auto& [sum, weight] : elastic_.leftover.losses) losses.push_back({sum, weight});
  return {{"done", done_},
          {"phase", phase_},
          {"losses", losses},
          {"unexchanged", elastic_.leftover.unexchanged},
          {"early_stopping", serialize({.early_stopping = early_stopping_.state()})},
          {"unsaved_seconds", seconds_since(saved_at_)},
          {"seconds", {seconds_.training, seconds_.checkpoints, seconds_.health}},
          {"logger", logger_->handover()},
          {"checkpointer", checkpointer_.handover()}};
}

void Trainer::adopt(const Json& handover) {
  done_ = handover.at("done");
  phase_ = handover.at("phase");
  elastic_.leftover = {.unexchanged = handover.at("unexchanged")};
  for (const Json& loss : handover.at("losses"))
    elastic_.leftover.losses.push_back({loss.at(0), loss.at(1)});
  early_stopping_ = EarlyStopping(job_.early_stopping,
                                  parse_run_state(handover.at("early_stopping")).early_stopping);
  const std::chrono::duration<double> unsaved(handover.at("unsaved_seconds").get<double>());
  saved_at_ = Clock::now() - std::chrono::duration_cast<Clock::duration>(unsaved);
  const Json& seconds = handover.at("seconds");
  seconds_ = {seconds.at(0), seconds.at(1), seconds.at(2)};
  logger_->adopt(handover.at("logger"));
}

/// `seconds` are those in which the group has not waited for others.
void Trainer::note_step(double seconds) {
  ReplicaGroup& group = *elastic_.group;
  const Roll& roll = elastic_.roll;
  const int first_rank = roll.layout.first_rank(roll.layout.own);
  BatchShard own = step().plan().shard(first_rank, hosts().size());
  own.micro_batches = 1;
  group.report_work(
      micro_batch_slice(job_.sampler.batch_size(done_), own, 0).size * group.ranks().size(),
      seconds);
  // After a step, so that the job has shown that it goes on.
  if (!std::exchange(elastic_.has_compiled_ahead, true)) {
    const ActivityScope activity(Activity::compiling);
    const Clock::time_point start = Clock::now();
    if (engine_.compile_ahead(roll) && roll.layout.own == roll.source())
      group.report_training(done_ + 1, seconds_since(start));
  }
  elastic_.advanced_at = Clock::now();
}

}  // namespace tutti
