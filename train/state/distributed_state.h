#pragma once

// Distributed checkpointing: gathers sharded and per-rank state to save it, and reshards it to
// resume on any number of ranks.

#include "dist/communicator.h"
#include "dist/packing.h"
#include "io/checkpoint/checkpoint.h"

namespace tutti {

/// What decides whether a rank's copies count in a mean over the ranks.
struct RankRole {
  bool has_samples;
  int leader;  ///< The first rank of its group.
};

/// A run's variables as they are spread over the ranks. All ranks make each call together.
///
/// A checkpoint has up to three groups: "model", the model as evaluation and export see it;
/// "training", the rest of what the ranks have in common; and "ranks", a stack of every rank's own
/// copy of each tensor that they do not.
class DistributedState {
 public:
  DistributedState(const Variables& model, SavedStates training, Communicator& communicator,
                   const RankRole& role);

  /// Calls `work` while the model holds the mean of the ranks' models. Afterwards every rank has
  /// its own again, so training goes on undisturbed.
  void with_mean_model(const std::function<void()>& work) const;

  /// Calls `save` on rank 0 with the groups of a checkpoint, which last for that call.
  void gather(const std::function<void(std::map<std::string, NamedTensors>)>& save) const;

  /// Gives every rank rank 0's model.
  void broadcast_model() const;
  /// Gives every rank its state from a checkpoint, which only rank 0 has. If the ranks had
  /// other roles then, their own copies are folded into a mean for all, and this returns true.
  bool restore(const Checkpoint* checkpoint) const;

 private:
  bool is_own(const SavedState& state) const;
  NamedTensors collect(const SavedStates& states) const;
  void assign(const SavedStates& states, const NamedTensors& tensors) const;
  Tensor roles() const;

  SavedStates model_;
  SavedStates common_;  ///< Of the training state.
  SavedStates own_;     ///< Of both.
  Variables own_model_;
  Communicator& communicator_;
  RankRole role_;
};

/// Sets each variable from a checkpoint's group. Throws an `InputError` if one is not there.
void load_group(const Checkpoint& checkpoint, const std::string& group, const Variables& variables);

}  // namespace tutti
