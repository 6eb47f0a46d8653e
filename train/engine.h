#pragma once

// The part of a run that depends on who its ranks are: communicators, the compiled step, the
// evaluator, and how the state is spread. An elastic job rebuilds it for each membership, while
// what the trainer holds lasts.

#include <functional>

#include "io/run/reporter.h"
#include "train/job.h"
#include "train/planning/memory_fit.h"
#include "train/state/distributed_state.h"
#include "train/step/step_cache.h"

namespace tutti {

/// A rank's device and communicators. In an elastic job they join only the ranks of its group.
struct RankContext {
  Communicator& hosts;
  Communicator& devices;  ///< Joins the same ranks, and carries the back end's tensors.
  Backend& backend;
  int64_t memory_bytes;           ///< What the device has for this rank.
  ReplicaGroup* group = nullptr;  ///< Null unless the job is elastic.
  /// If it is set, the job starts anew. Rank 0 calls it once the job is known to be able to run.
  std::function<void()> clear_folder;
  bool is_trial = false;  ///< Whether a sweep compares the run with others.
};

/// All ranks make each call together, but for the accessors. Until the first `regroup`, the ranks
/// of an elastic job are those of this group alone.
class Engine {
 public:
  /// It does nothing yet. The job and the reporter must outlive this.
  Engine(const Job& job, const RankContext& rank, Reporter& reporter);

  /// Builds the step. No variable gets memory yet. If the run resumes, `load_resumed` is called on
  /// rank 0 to give the model its sources.
  void prepare(const std::function<void()>& load_resumed);
  /// Gives the model its first values.
  void place_model() const { state_->place_model(are_sources_alike_); }

  Communicator& hosts() const { return *hosts_; }
  Arena& arena() const { return *arena_; }
  const StepPlan& plan() const { return plan_; }
  const EvalConfig& eval_config() const { return eval_; }
  TrainStep& step() { return steps_ ? steps_->step() : *step_; }
  const DistributedState& state() const { return *state_; }
  /// The job must have an evaluation set.
  Evaluator& evaluator();
  /// A failed collective may let the device finish with wrong numbers, which must not be kept.
  void await_device() const;
  void poll_devices() const { devices_->poll(); }

  /// What the coordinator must know of this group.
  Standing standing() const;
  /// Goes on with a new membership, whose newcomers get all tensors. That counts once it is
  /// committed, as it is if this returns.
  void regroup(const Roll& roll);
  bool compile_ahead(const Roll& roll) { return steps_->compile_ahead(roll); }

 private:
  std::vector<int> join_ranks(const std::vector<int>& hosts);
  void build_step(const MemoryFit& fit, const RunExtras& extras);
  void spread_state(const Topology& topology);

  const Job& job_;
  RankContext rank_;
  Reporter& reporter_;
  StepPlan plan_ = job_.plan();
  EvalConfig eval_ = read_eval_config(job_.config);
  std::shared_ptr<Arena> arena_ = std::make_shared<Arena>(rank_.backend);
  Communicator* hosts_ = &rank_.hosts;
  Communicator* devices_ = &rank_.devices;

  std::optional<Topology> topology_;
  std::optional<Topology> host_topology_;  ///< Where the devices have a communicator of their own.
  bool are_sources_alike_ = false;
  int64_t most_samples_ = 0;  ///< In a micro-batch that would still fit.
  std::optional<TrainStep> step_;
  std::optional<StepCache> steps_;  ///< In its place, in an elastic job.
  std::optional<Evaluator> evaluator_;
  std::optional<DistributedState> state_;
};

}  // namespace tutti
