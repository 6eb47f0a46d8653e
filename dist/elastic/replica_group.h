#pragma once

// One replica group of an elastic job: ranks that were started together, with MPI or NCCL among
// them, and that meet the other groups through a `Mesh`. A coordinator says who those are.
//
// Work is committed in two phases. A group that has all its results votes, by a message to every
// other, and commits once it has every vote. If the membership breaks in between, the coordinator
// asks the survivors whether all have voted. They have if any group committed, so all decide alike.

#include <atomic>
#include <functional>
#include <memory>

#include "core/graph/variable.h"
#include "dist/agreement.h"
#include "dist/elastic/mesh.h"
#include "dist/elastic/roll.h"
#include "dist/health/contact.h"

namespace tutti {

class CoordinatorLink;

/// Ends a group's part in a job that may go on. All its ranks throw it together.
class Dismissal : public std::exception {
 public:
  /// Without a status it was taken for dead, or has lost the coordinator, and may join anew.
  Dismissal(std::string message, std::optional<ExitStatus> status)
      : message_(std::move(message)), status_(status) {}

  const char* what() const noexcept override { return message_.c_str(); }
  std::optional<ExitStatus> status() const { return status_; }

 private:
  std::string message_;
  std::optional<ExitStatus> status_;
};

/// What the coordinator tells a group that has just connected.
struct Welcome {
  int group = 0;  ///< Its number in messages.
  std::string config_text;
  bool founds = false;  ///< Whether it starts the job, and so reads any checkpoint.
  std::string fence;    ///< Its name for the run folder, if it may write there.
  /// This rank among the job's on its host, if the launcher has placed it.
  std::optional<Membership> place;
  GroupLayout expected;
};

/// What a group says of itself as it gets ready for a membership.
struct Standing {
  bool has_state = false;
  bool can_write = false;
  bool needs_writer = false;  ///< Whether the job can go no further without the run folder.
  int64_t most_samples = 0;   ///< In a micro-batch that fits.
  int64_t most_ranks = 0;     ///< That the job can use.
  Facts facts;                ///< That all groups must share. It is enough to give them once.
};

/// All ranks of the group make each call together, unless it says otherwise.
class ReplicaGroup final : public Consensus {
 public:
  /// Connects to the coordinator, of which only the first rank needs the contact. Throws a
  /// `JobError` if it cannot do so within `patience` seconds, or a `Dismissal`.
  ReplicaGroup(Communicator& ranks, const Contact& contact, const std::string& build,
               Mesh::Factory& make_mesh, double patience);
  ~ReplicaGroup() override;
  ReplicaGroup(const ReplicaGroup&) = delete;
  ReplicaGroup& operator=(const ReplicaGroup&) = delete;

  Communicator& ranks() const { return ranks_; }
  const Welcome& welcome() const { return welcome_; }
  /// From now on every rank talks to those in its place in the other groups, not only the first.
  void hold_shards();
  bool holds_shards() const { return holds_shards_; }
  /// Whether this rank talks to other groups.
  bool has_mesh() const { return link_ != nullptr; }

  /// Waits for the next membership and connects to its groups. Nothing may be in flight. Each rank
  /// is asked meanwhile whether it `leaves`. Throws a `Dismissal`.
  Roll regroup(const Standing& standing, const std::function<bool()>& leaves);
  bool is_member() const { return !layout_.groups.empty(); }
  /// Whether the coordinator wants the groups to regroup. Each rank asks on its own, and they may
  /// differ.
  bool is_called() const;
  /// Gives the newcomers the source's values. The result counts once it is committed.
  void copy_to_newcomers(const Roll& roll, const Variables& variables);

  bool commit() override;
  bool has_failed() const override { return has_failed_; }

  // These are for the communicators of world.h, and each rank calls them on its own.

  /// See `Mesh::exchange`. Any thread may call it.
  bool exchange(uint64_t channel, Mesh::Messages sends, Mesh::Messages receives);
  /// Makes the next commit fail.
  void spoil() { is_spoilt_ = true; }
  /// Calls `wait`, which waits for other groups.
  void await_others(const std::function<void()>& wait);
  Communicator::Seconds time_waited() const { return waited_; }
  int64_t bytes_sent() const { return bytes_sent_; }

  // These tell the coordinator. They send nothing within the group.

  /// For `launch.balance`: the group's samples in a step, and the time that it computed for.
  void report_work(int64_t samples, double seconds);
  void report_training(int64_t step, double lost_seconds);
  /// How the whole job has ended. It waits until the coordinator has heard.
  void report_ending(ExitStatus status, int64_t step, const std::string& message);

 private:
  bool leads() const { return ranks_.rank() == 0; }
  void connect(int64_t membership);
  bool vote();
  /// The first rank's answer.
  bool as_led(bool answer) const;
  bool holds_on_any_rank(bool condition) const;

  Communicator& ranks_;
  Contact contact_;
  Mesh::Factory& make_mesh_;
  Welcome welcome_;
  double timeout_seconds_ = 0;
  double patience_seconds_ = 0;
  bool holds_shards_ = false;
  std::unique_ptr<CoordinatorLink> link_;

  GroupLayout layout_;
  std::shared_ptr<Mesh> mesh_;
  bool is_spoilt_ = false;
  bool has_failed_ = false;
  Communicator::Seconds waited_{};
  std::atomic<int64_t> bytes_sent_ = 0;
};

}  // namespace tutti
