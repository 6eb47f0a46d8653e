#pragma once

#include "dist/communicator.h"
#include "dist/packing.h"
#include "io/checkpoint/checkpoint.h"

namespace tutti {

/// A run's variables as they are spread over the ranks. All ranks make each call together.
///
/// A checkpoint has up to three groups: "model", the model as evaluation and export see it;
/// "training", the rest of what the ranks have in common; and "ranks", a stack of every rank's own
/// copy of each tensor that they do not.
class Replicas {
 public:
  /// Where a rank stands, which decides whether its copies count in a mean.
  struct Seat {
    bool has_samples;
    int leader;  ///< The first rank of its group.
  };

  Replicas(const Variables& model, SavedStates training, Communicator& communicator,
           const Seat& seat);

  /// Calls `work` while the model holds the mean of the ranks' models. Afterwards every rank has
  /// its own again, so training goes on undisturbed.
  void with_consensus(const std::function<void()>& work) const;

  /// Calls `save` on rank 0 with the groups of a checkpoint, which last for that call.
  void gather(const std::function<void(std::map<std::string, NamedTensors>)>& save) const;

  /// Gives every rank rank 0's model.
  void share_model() const;
  /// Gives every rank its state from a checkpoint, which only rank 0 has. If the ranks sat
  /// otherwise then, their own copies are folded into a mean for all, and this returns true.
  bool restore(const Checkpoint* checkpoint) const;

 private:
  bool is_own(const SavedState& state) const;
  NamedTensors collect(const SavedStates& states) const;
  void assign(const SavedStates& states, const NamedTensors& tensors) const;
  Tensor seats() const;

  SavedStates model_;
  SavedStates common_;  ///< Of the training state.
  SavedStates own_;     ///< Of both.
  Variables own_model_;
  Communicator& communicator_;
  Seat seat_;
};

/// Sets each variable from a checkpoint's group. Throws an `InputError` if one is not there.
void load_group(const Checkpoint& checkpoint, const std::string& group, const Variables& variables);

}  // namespace tutti
