#pragma once

// All ranks of an elastic job under one layout of its groups, so that the trainer can treat them as
// it does those of a plain job.

#include <memory>

#include "dist/elastic/replica_group.h"
#include "dist/topology.h"

namespace tutti {

/// Making it sends nothing, so programs can be compiled for a membership before it comes about.
class ElasticWorld {
 public:
  /// `devices` joins the group's ranks, for the back end's tensors. It and the group must outlive
  /// this.
  ElasticWorld(ReplicaGroup& group, GroupLayout layout, Communicator& devices, Backend& backend);
  ElasticWorld(const ElasticWorld&) = delete;
  ElasticWorld& operator=(const ElasticWorld&) = delete;

  /// Puts this group in the place of another of its size and weight. Programs stay valid.
  void move_to(int place) { layout_.own = place; }
  const Topology& host_topology() const { return host_topology_; }
  const Topology& device_topology() const { return device_topology_; }

 private:
  Topology topology_of(Communicator& world, Communicator& own_group) const;

  ReplicaGroup& group_;
  GroupLayout layout_;
  std::unique_ptr<Communicator> hosts_;
  std::unique_ptr<Communicator> devices_;
  Topology host_topology_;
  Topology device_topology_;
};

}  // namespace tutti
