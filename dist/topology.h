#pragma once

// Process groups for hierarchical communication (`sync.group`): within each group, and then between
// the groups.

#include <memory>
#include <vector>

#include "dist/communicator.h"

namespace tutti {

/// A job's ranks in groups, each of which acts as one replica of the model. A group's first rank
/// leads it, and only the leaders talk across groups, so a slow network carries each message once.
class Topology {
 public:
  /// Ranks with the same label form a group. All ranks call this together, with the same labels.
  Topology(Communicator& world, const std::vector<int>& labels);

  Communicator& world() const { return *world_; }
  Communicator& group() const { return *group_; }
  bool is_leader() const { return group_->rank() == 0; }
  /// Only a leader has this.
  Communicator& leaders() const { return leaders_ ? *leaders_ : *world_; }
  int replicas() const { return replicas_; }
  /// The rank that leads this one's group.
  int leader() const { return leader_; }

 private:
  Communicator* world_;
  std::unique_ptr<Communicator> group_;
  std::unique_ptr<Communicator> leaders_;
  int replicas_ = 0;
  int leader_ = 0;
};

/// For each rank, the first rank on its host. All ranks call this together.
std::vector<int> host_labels(Communicator& communicator);

/// Labels for groups of so many consecutive ranks.
std::vector<int> consecutive_labels(int ranks, int group_size);

}  // namespace tutti
