#pragma once

#include "models/loss.h"
#include "train/parameter_groups.h"
#include "train/row_updater.h"
#include "train/sync_plan.h"

namespace tutti {

/// Whether a step is one of `sync.warmup_steps`.
enum class Phase : uint8_t { warm_up, main };

/// From one rank's gradients to new weights: the exchange, clipping and the optimiser, traced into
/// the step. It owns the optimiser's state and the codec's.
class Updater {
 public:
  /// This rank's part in a step. All but the gradients are scalars.
  struct Request {
    Tensors gradients;                       ///< Of the summed loss, times the loss scale.
    std::vector<RowGradient> row_gradients;  ///< The same for the tables.
    WeightedSum loss;
    Tensor loss_scale;
    Tensor learning_rate;  ///< Before warm-up is applied.
    int64_t warmup_updates;
    Tensor wish;  ///< A number to add up over the ranks along with the loss.
  };
  /// Scalars that are the same on all ranks of the phase's scope.
  struct Verdict {
    WeightedSum loss;
    Tensor wishes;
    Tensor warmup_factor;  ///< What the learning rate was multiplied by.
    Tensor gradient_norm;
    Tensor is_sound;
    Tensor first_non_finite;  ///< The place of a parameter whose gradient is to blame, or -1.
  };

  /// The parameters come in the order in which backward finishes their gradients, and then the
  /// tables, whose gradients are sparse. `prefix` starts the names of state that belongs to none of
  /// them. The groups, the plan and the topology must outlive this.
  Updater(Variables parameters, const std::string& prefix, const ParameterGroups& groups,
          std::optional<double> clip_norm, const SyncPlan& plan, const Topology& topology,
          Backend& backend);

  /// The ranks whose gradients are averaged at every step of a phase.
  Communicator& scope(Phase phase) const;
  /// Assigns the parameters and the state. If the verdict is not sound, they stay as they were.
  Verdict trace(const Request& request, Phase phase) const;
  SavedStates state() const;

 private:
  struct Size;
  /// What the three ways of updating share.
  struct Context {
    Tensor to_mean;  ///< The factor from summed gradients to the mean's.
    Optimizer::Progress progress;
    Phase phase;
    const Size& of_tables;  ///< Of their mean gradients.
  };

  bool compresses(Phase phase) const { return phase == Phase::main && !plan_.fragments; }
  bool applies_momentum_first() const;
  const ParameterGroups::Rule& rule(size_t parameter) const {
    return groups_.rule_for(parameters_[parameter]);
  }
  void create_slots(Sharing sharing, Backend& backend);
  void create_sharded_slots(Backend& backend);
  SavedStates dense_state() const;
  Tensor clipping(const Tensor& norm) const;
  Tensors exchange(const Tensors& gradients, Phase phase) const;
  Tensor with_slots(size_t parameter, const std::function<Tensor(Tensors&)>& work) const;
  Tensor update_shard(size_t bucket, const Tensor& gradient, const Context& context) const;
  Size step_on_sums(const Tensors& sums, const Tensor& factor, const Context& context) const;
  Size step_lossy(const Tensors& gradients, const Context& context) const;
  Size step_sharded(const Tensors& gradients, const Context& context) const;

  Variables parameters_;  ///< Without the tables.
  std::vector<RowUpdater> tables_;
  const ParameterGroups& groups_;
  std::optional<double> clip_norm_;
  const SyncPlan& plan_;
  const Topology& topology_;
  std::vector<Channel> buckets_;
  /// By name, for each parameter or, with sharding, for each bucket.
  std::vector<std::map<std::string, SavedState>> slots_;
  Variable update_count_;
};

}  // namespace tutti
