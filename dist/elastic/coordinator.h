#pragma once

// Keeps the membership of an elastic job, in its launcher. It admits groups, drops those that die,
// freeze or hang, settles a commit that was in doubt, and numbers each new membership. No tensor
// passes through it, and a step does not wait for it.
//
// A group trains only while it hears from the coordinator, so if the network splits, at most the
// coordinator's side goes on.

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "dist/agreement.h"
#include "dist/health/contact.h"

namespace tutti {

/// A group, for the log.
struct GroupName {
  int number = 0;
  std::string host;  ///< Of its first rank.
  int ranks = 0;
};

/// A place for a group that the launcher starts itself. Number 0 begins on the launcher's host, so
/// it sees the run folder, and it alone starts the job.
struct Seat {
  int number = 0;
  std::vector<int> slots;       ///< Each rank's number among the job's ranks on its host.
  std::vector<int> host_ranks;  ///< And how many those are.
};

struct JobEnding {
  ExitStatus status;
  int64_t step = 0;
  std::string message;
};

class Coordinator {
 public:
  struct Plan {
    Contact contact;  ///< Port 0 takes any.
    std::string build;
    std::string config_text;
    std::vector<Seat> seats;
    double silence_seconds;  ///< After which a group is frozen or cut off.
    double hang_seconds;     ///< After which one that the others wait for is stuck.
    double start_seconds;    ///< For which the first step, or a stop, waits for a seat.
    int64_t min_ranks = 1;
    bool balances = false;
    bool admits_public = false;
  };

  class Observer {
   public:
    virtual ~Observer() = default;
    /// A group has got the job's state, and trains.
    virtual void joined(const GroupName& group, int64_t step) = 0;
    virtual void left(const GroupName& group, int64_t step, const std::string& reason) = 0;
    virtual void refused(const std::string& address, const std::string& reason) = 0;
    /// No step is taken until the job has resumed.
    virtual void waits(int64_t step, const std::string& awaited) = 0;
    virtual void rebalanced(const std::string& shares) = 0;
    /// The job trains on, after so many seconds that a change of its groups has cost.
    virtual void resumed(int64_t step, double lost_seconds) = 0;
    /// The group of a seat is no longer a part of the job, and must not write to the run folder. If
    /// it was `dropped`, it may not know that.
    virtual void vacated(int seat, bool is_dropped) = 0;
  };

  /// Starts to listen. Throws an `IoError` if it cannot.
  Coordinator(Plan plan, Observer& observer);
  ~Coordinator();
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;

  const Contact& contact() const;
  /// Serves the groups for about a tenth of a second. The observer is called from here.
  void serve();

  /// Returns the token with which a new group takes a seat. It gets `fence` to write through.
  std::string reserve(int seat, const std::string& fence);
  /// The seat's processes have ended.
  void release(int seat);
  /// Has the groups save and end.
  void stop();

  const std::optional<JobEnding>& ending() const;
  /// Whether any group has the job's state.
  bool is_alive() const;
  /// Whether the job can go no further without a new group in seat 0.
  bool needs_first_seat() const;
  /// The seat whose messages speak for the job.
  std::optional<int> leading_seat() const;

 private:
  class Body;
  std::unique_ptr<Body> body_;
};

}  // namespace tutti
