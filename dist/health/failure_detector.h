#pragma once

// Decides from heartbeats which rank has died, frozen or hung, and words the error. It does no I/O:
// health.h feeds it.

#include <optional>
#include <string>
#include <vector>

#include "dist/health/contact.h"
#include "dist/heartbeat.h"

namespace tutti {

/// Why a job ends.
struct Failure {
  std::string message;
  int status = 1;
  std::string host;     ///< The one that is to blame, if one is.
  bool is_news = true;  ///< False if another rank has reported it already.
};

/// What is known of the ranks, and what follows from it. Times are seconds on any one clock.
class FailureDetector {
 public:
  struct Member {
    std::string host;
    int64_t process = 0;
  };

  FailureDetector(std::vector<Member> members, double now);

  void hear(int rank, const Heartbeat& heartbeat, double now);
  /// A rank that has left cleanly does not count as failed.
  void leave(int rank) { ranks_.at(rank).has_left = true; }

  Failure death_of(int rank) const;
  /// The failure to report on a rank that resumes from a freeze to find the others gone.
  Failure abandonment_of(int rank) const;
  /// A failure of the ranks that have sent no heartbeat for so long.
  std::optional<Failure> silence(double seconds, double now) const;
  /// A failure of the ranks that others wait for, and that have made no progress for so long.
  std::optional<Failure> standstill(double seconds, double now) const;
  /// A rank's own error, which may be no more than the effect of one of those.
  Failure explain(int rank, const Failure& own, double now) const;

  /// Whether any rank is starting, compiling or saving.
  bool excuses_delay() const;
  JobReport report(double now) const;

 private:
  struct RankState : Member {
    Heartbeat heartbeat;
    double heard_at = 0;
    double moved_at = 0;
    bool has_left = false;

    bool is_excused() const;
  };

  template <typename Predicate>
  std::vector<int> ranks_where(const Predicate& predicate) const;
  std::string who(int rank) const;
  std::string whereabouts(int rank) const;
  Failure blame(const std::vector<int>& ranks, std::string message) const;

  std::vector<RankState> ranks_;
};

}  // namespace tutti
