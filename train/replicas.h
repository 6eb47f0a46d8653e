#pragma once

#include "core/variable.h"
#include "dist/communicator.h"
#include "io/checkpoint/checkpoint.h"

namespace tutti {

/// A run's variables as they are spread over the ranks. All ranks make each call together.
///
/// A checkpoint has up to three groups: "model", the model as evaluation and export see it;
/// "training", the rest of the state; and "ranks", every rank's own copy of what is not replicated.
class Replicas {
 public:
  /// A rank that never gets a sample has nothing to add to a mean, and is not `active`.
  Replicas(Variables model, Variables training, Communicator& communicator, bool active);

  /// Calls `work` while each averaged variable holds its mean over the ranks. Afterwards every
  /// rank has its own values again, so training goes on undisturbed.
  void with_consensus(const std::function<void()>& work) const;

  /// Calls `save` on rank 0 with the groups of a checkpoint, which last for that call.
  void gather(const std::function<void(std::map<std::string, NamedTensors>)>& save) const;
  /// Gives every rank its state from a checkpoint, which only rank 0 has. If that was written by
  /// another number of ranks, each starts from the consensus. Without one, all take rank 0's model.
  void distribute(const Checkpoint* checkpoint) const;

 private:
  Variables model_;
  Variables training_;
  Variables own_;  ///< Those of both that are not replicated.
  Communicator& communicator_;
  bool active_;
};

/// Sets each variable from a checkpoint's group. Throws an `InputError` if one is not there.
void load_group(const Checkpoint& checkpoint, const std::string& group, const Variables& variables);

}  // namespace tutti
