#include "dist/topology.h"

#include <map>
#include <utility>

#include "dist/collectives.h"

namespace tutti {

Topology::Topology(Communicator& world, const std::vector<int>& labels, bool holds_shards)
    : world_(&world) {
  std::vector<int> members;
  std::vector<int> leaders;
  std::map<int, int> sizes;
  std::vector<int> places;  // Of each rank in its group.
  for (int rank = 0; rank < world.size(); ++rank) {
    if (labels.at(rank) == labels.at(world.rank())) members.push_back(rank);
    if (places.emplace_back(sizes[labels[rank]]++) == 0) leaders.push_back(rank);
  }
  replicas_ = static_cast<int>(leaders.size());
  own_group_ = replicas_ == world.size() ? single_process() : world.subgroup(members);
  group_ = own_group_.get();
  if (replicas_ == world.size()) return;
  leader_ = members.front();
  if (!holds_shards) {
    leaders_ = world.subgroup(is_leader() ? leaders : std::vector<int>());
    return;
  }
  std::vector<int> peers;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (places[rank] == group_->rank()) peers.push_back(rank);
  }
  peers_ = replicas_ > 1 ? world.subgroup(peers) : single_process();
  copies_ = std::make_unique<Topology>(*peers_, consecutive_labels(replicas_, 1));
}

Topology::Topology(Communicator& world, Communicator& group, std::unique_ptr<Communicator> across,
                   int replicas, bool holds_shards)
    : world_(&world), group_(&group), replicas_(replicas) {
  (holds_shards ? peers_ : leaders_) = std::move(across);
  if (peers_) copies_ = std::make_unique<Topology>(*peers_, consecutive_labels(replicas_, 1));
}

std::vector<int> host_labels(Communicator& communicator) {
  std::map<std::string, int> first_on;
  std::vector<int> labels;
  for (const std::string& host : all_gather(communicator, communicator.host_name())) {
    labels.push_back(first_on.try_emplace(host, static_cast<int>(labels.size())).first->second);
  }
  return labels;
}

std::vector<int> consecutive_labels(int ranks, int group_size) {
  std::vector<int> labels(ranks);
  for (int rank = 0; rank < ranks; ++rank) labels[rank] = rank / group_size;
  return labels;
}

}  // namespace tutti
