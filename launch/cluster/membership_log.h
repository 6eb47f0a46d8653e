#pragma once

// Tells the user, and records in the run folder, who joins and leaves an elastic job and how much
// time that costs.

#include "core/base/stopwatch.h"
#include "dist/elastic/coordinator.h"
#include "io/run/reporter.h"
#include "io/run/run_history.h"

namespace tutti {

class MembershipLog {
 public:
  /// It goes on from the folder's record if the run resumes.
  MembershipLog(RunFolder folder, Reporter& reporter);

  void joined(const GroupName& group, int64_t step);
  void left(const GroupName& group, int64_t step, const std::string& reason);
  void waits(int64_t step, const std::string& awaited);
  void resumed(int64_t step, double lost_seconds);
  /// No group has the job's state any more, so all is lost until it resumes, back to a checkpoint.
  void interrupted();
  void ended(int64_t step);

  bool has_begun() const { return began_at_.has_value(); }

 private:
  MembershipEvent record(MembershipEvent event);

  RunFolder folder_;
  Reporter& reporter_;
  MembershipEvent latest_;
  double earlier_seconds_ = 0;
  std::optional<Clock::time_point> began_at_;
  int64_t first_step_ = 0;
  std::optional<Clock::time_point> interrupted_at_;
};

/// "3 groups joined and 2 left; 97.5% of the time was useful"
std::string describe_membership(const std::vector<MembershipEvent>& events, double useful_share);
/// Up to now, or else up to the last event.
double useful_share(const std::vector<MembershipEvent>& events, bool is_running);

}  // namespace tutti
