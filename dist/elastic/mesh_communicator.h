#pragma once

// Collectives among one rank of each group of an elastic job, on the groups' `Mesh`.

#include <memory>

#include "dist/elastic/replica_group.h"

namespace tutti {

/// Its ranks are the layout's groups. It may be made and traced with at any time, but runs only
/// while that layout is the membership. No two that run may share a channel, which is above 0. The
/// group and the layout must outlive it.
std::unique_ptr<Communicator> mesh_communicator(ReplicaGroup& group, const GroupLayout& layout,
                                                uint64_t channel);

}  // namespace tutti
