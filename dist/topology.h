#pragma once

// Process groups for hierarchical communication (`sync.group`): within each group, and then between
// the groups.

#include <memory>
#include <optional>
#include <vector>

#include "dist/communicator.h"

namespace tutti {

/// A job's ranks in groups, each of which acts as one replica of the model. A group's first rank
/// leads it, and only the leaders talk across groups, so a slow network carries each message once.
/// Or a group holds its replica in shards, and each rank talks to those with the same shard (HSDP).
class Topology {
 public:
  /// Ranks with the same label form a group. All ranks call this together, with the same labels.
  /// Groups that hold shards must be of one size.
  Topology(Communicator& world, const std::vector<int>& labels, bool holds_shards = false);
  /// For groups of consecutive ranks that were started apart. `across` joins the leaders or, under
  /// sharding, the ranks in this one's place, and is null on any other rank.
  Topology(Communicator& world, Communicator& group, std::unique_ptr<Communicator> across,
           int replicas, bool holds_shards);

  Communicator& world() const { return *world_; }
  Communicator& group() const { return *group_; }
  bool is_leader() const { return group_->rank() == 0; }
  /// Only a leader has this.
  Communicator& leaders() const { return leaders_ ? *leaders_ : *world_; }
  int replicas() const { return replicas_; }
  /// The rank that leads this one's group.
  int leader() const { return leader_.value_or(world_->rank() - group_->rank()); }

  /// Whether the ranks of the group, which are then several, split the parameters or the
  /// optimiser's state.
  bool holds_shards() const { return copies_ != nullptr; }
  /// The topology of the ranks that hold the same elements as this one. Under sharding each of them
  /// is a replica of its own.
  const Topology& copies() const { return copies_ ? *copies_ : *this; }

 private:
  Communicator* world_;
  std::unique_ptr<Communicator> own_group_;
  Communicator* group_ = nullptr;
  std::unique_ptr<Communicator> leaders_;
  std::unique_ptr<Communicator> peers_;
  std::unique_ptr<Topology> copies_;
  int replicas_ = 0;
  std::optional<int> leader_;
};

/// For each rank, the first rank on its host. All ranks call this together.
std::vector<int> host_labels(Communicator& communicator);

/// Labels for groups of so many consecutive ranks.
std::vector<int> consecutive_labels(int ranks, int group_size);

}  // namespace tutti
