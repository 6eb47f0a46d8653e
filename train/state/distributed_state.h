#pragma once

// Distributed checkpointing: which ranges of which named tensors each rank saves, and how they are
// resharded to resume on any number of ranks. No rank ever holds more than its own.

#include <utility>
#include "autograd/module.h"
#include "dist/packing.h"
#include "dist/topology.h"
#include "train/state/rank_files.h"
#include "train/state/relay.h"

namespace tutti {

/// A run's variables as they are spread over the ranks. All ranks make each call together, but for
/// those that only list files.
///
/// A checkpoint has these groups: "model", the model as evaluation and export see it; "frozen", the
/// weights of it that never change; "training", the rest of what the ranks have in common; and
/// "ranks", the copies of each tensor that they do not.
class DistributedState {
 public:
  /// `frozen` are those of the model's variables that never change. The topology joins the ranks'
  /// hosts, and must outlive this.
  DistributedState(const Module& model, Variables frozen, SavedStates training,
                   const Topology& topology, bool has_samples);

  /// Calls `work` while the model holds the mean of the ranks' models. Afterwards every rank has
  /// its own again, so training goes on undisturbed.
  void with_mean_model(const std::function<void()>& work) const;

  // This rank's files, which read the variables as they are when they are written.
  FileContents model_files(const std::string& group) const;
  FileContents training_files() const;
  /// Rank 0 writes these from the weights' sources, so call it before the model is placed. There is
  /// none if they are few enough to stay with the model.
  FileContents frozen_files() const;

  /// Gives the model memory, and the values of rank 0's sources. With `are_sources_alike`, a rank
  /// takes its shards from its own.
  void place_model(bool are_sources_alike) const;
  /// The same from a group of a checkpoint, which rank 0 must have. Frozen weights stay as they
  /// are.
  void restore_model(const std::optional<Checkpoint>& checkpoint, const std::string& group) const;
  /// Gives every rank all its state. If the ranks had other roles then, their own copies are folded
  /// into a mean for all, and this returns true.
  bool restore(const std::optional<Checkpoint>& checkpoint) const;

 private:
  using Copies = std::vector<std::pair<Variable, Tensor>>;

  /// Adds each variable's own value to `kept` before it changes that.
  void average_model(Copies& kept) const;
  bool is_own(const Variable& variable) const;
  std::string name_of_own(const HeldRange& range) const;
  bool writes(const HeldRange& range) const;
  FileContents files_of(const std::string& group, const SavedStates& states) const;
  Communicator& world() const { return topology_.world(); }

  const Module& module_;
  Variables model_;
  Variables frozen_;  ///< Of those, the ones that have a file of their own, or stay in the model's
                      ///< source.
  SavedStates changing_;  ///< What is stored of the others.
  SavedStates training_;
  const Topology& topology_;
  Tensor roles_;
};

/// Makes a checkpoint's group "model" or "best" the source of each variable that the model's own
/// source does not keep. Throws an `InputError` if one is not there.
void load_model(const Checkpoint& checkpoint, const std::string& group, const Module& model);

}  // namespace tutti
