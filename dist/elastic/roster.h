#pragma once

// What the coordinator knows of the groups, and what follows from that: who forms the next
// membership, and who is to blame when one stands still. It does no I/O.

#include <optional>
#include <string>
#include <vector>

#include "dist/elastic/coordinator.h"
#include "dist/elastic/elastic.pb.h"
#include "dist/elastic/roll.h"
#include "dist/health/message_server.h"
#include "dist/heartbeat.h"

namespace tutti {

/// Times are seconds on any one clock.
struct KnownGroup {
  GroupName name;
  bool has_seat = false;
  std::string address;
  proto::GroupRequest::Join join;
  std::vector<MessageServer::Line> lines;  ///< The first rank's, then those of other listeners.

  bool has_state = false;  ///< Or is reading it from a checkpoint, or may be receiving it.
  bool is_writer = false;  ///< Whether it has been rank 0 with the run folder, and so stays that.
  bool is_announced = false;
  int weight = GroupShare::kFullWeight;
  proto::GroupRequest::Ready standing;  ///< Its latest.
  bool is_ready = false;                ///< Whether it waits for a membership.
  std::optional<Facts> unchecked_facts;

  // Of the present membership.
  std::optional<proto::Endpoints> endpoints;
  std::optional<int64_t> prepared;

  proto::GroupRequest::Beat beat;
  proto::GroupRequest::Beat last_weighed;  ///< From which on its speed is measured.
  double heard_at = 0;
  double moved_at = 0;

  Heartbeat heartbeat() const;
};
using GroupList = std::vector<KnownGroup*>;

/// What is to follow once no membership is left.
struct Succession {
  GroupList leavers;
  GroupList members;          ///< None while it has to wait.
  bool stops = false;         ///< Whether they only meet to save.
  bool needs_writer = false;  ///< Whether it waits for a group that has the run folder.
  int64_t missing_ranks = 0;  ///< Or for more ranks.
};
/// A job saves before it stops, as it does when all the groups with its state want to leave.
Succession succession_of(const GroupList& groups, bool is_stopping, int64_t min_ranks);

/// The groups in the order of a membership: the writer, those that could write, and the rest.
GroupList in_rank_order(GroupList groups);
/// What is common to all the members' copies.
proto::Roll roll_of(const GroupList& members);

/// The membership that a new group should compile for: all the groups that have connected, and
/// those that are sure to, in seats that the first step waits for.
proto::Roll expected_roll(const KnownGroup& own, const GroupList& groups,
                          const std::vector<Seat>& seats);

/// The members that have kept the others waiting for so long. If all wait for each other, the
/// network between them is at fault, and the last is given up.
GroupList stuck_members(const GroupList& members, double seconds, double now);

/// Gives the members weights that match their speeds, once those have been measured anew and if
/// that gains enough. Returns whether it has.
bool rebalance(const GroupList& members);
/// "group 0 takes 75%, group 1 takes 25%"
std::string describe_shares(const GroupList& members);

JobReport report_on(const GroupList& members, double now);

}  // namespace tutti
