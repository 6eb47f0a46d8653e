#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/health/pulse.h"

namespace tutti {

/// Why a job ends.
struct Failure {
  std::string message;
  int status = 1;
  std::string host;     ///< The one that is to blame, if one is.
  bool is_news = true;  ///< Or else another rank has said so already.
};

/// What is known of the ranks, and what follows from it. Times are seconds on any one clock.
class Roster {
 public:
  struct Member {
    std::string host;
    int64_t process = 0;
  };

  Roster(std::vector<Member> members, double now);

  void hear(int rank, const Pulse& pulse, double now);
  /// A rank that has said farewell is not missed.
  void leave(int rank) { seats_.at(rank).has_left = true; }

  Failure death_of(int rank) const;
  /// What a rank that wakes to find the others gone concludes.
  Failure abandonment_of(int rank) const;
  /// Of the ranks that have not been heard for so long.
  std::optional<Failure> silence(double seconds, double now) const;
  /// Of the ranks that others wait for, and that have not moved for so long.
  std::optional<Failure> standstill(double seconds, double now) const;
  /// A rank's own error, which may be no more than the effect of one of those.
  Failure explain(int rank, const Failure& own, double now) const;

  /// Whether any rank is starting, compiling or saving.
  bool excuses_delay() const;
  /// A table with a line for each rank.
  std::string report(double now) const;

 private:
  struct Seat : Member {
    Pulse pulse;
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

  std::vector<Seat> seats_;
};

}  // namespace tutti
