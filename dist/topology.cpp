#include "dist/topology.h"

#include <map>
#include <set>

#include "dist/collectives.h"

namespace tutti {

Topology::Topology(Communicator& world, const std::vector<int>& labels) : world_(&world) {
  std::vector<int> members;
  std::vector<int> leaders;
  std::set<int> seen;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (labels.at(rank) == labels.at(world.rank())) members.push_back(rank);
    if (seen.insert(labels[rank]).second) leaders.push_back(rank);
  }
  replicas_ = static_cast<int>(leaders.size());
  leader_ = members.front();
  if (replicas_ == world.size()) {
    group_ = single_process();
    return;
  }
  group_ = world.subgroup(members);
  leaders_ = world.subgroup(is_leader() ? leaders : std::vector<int>());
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
