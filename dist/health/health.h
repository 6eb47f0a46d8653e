#pragma once

// Failure detection for a running job: heartbeats over TCP turn a dead or hung rank into an error
// that names it.

#include <functional>
#include <memory>
#include <optional>

#include "dist/communicator.h"
#include "dist/health/contact.h"
#include "dist/health/failure_detector.h"

namespace tutti {

/// The health channel. It runs beside the collectives, since one that is stuck cannot report on
/// itself. Each rank's thread sends its `Heartbeat` to rank 0's, which monitors them all; the
/// others monitor rank 0. When a rank has failed, one of them says why, and every process exits.
class Health {
 public:
  struct Plan {
    double timeout_seconds;  ///< For a rank's silence.
    std::string interface;   ///< For a job on several hosts. If it is empty, any will do.
    uint16_t port = 0;
    // These are called on the channel's thread.
    std::function<void(const std::string&)> warn;
    std::function<void(const Failure&)> announce;
  };

  /// All ranks call this together. If they cannot all connect, rank 0 warns and there is no
  /// channel.
  Health(Communicator& communicator, const Plan& plan);
  /// Sends a farewell message, so that this rank does not count as failed.
  ~Health();
  Health(const Health&) = delete;
  Health& operator=(const Health&) = delete;

  /// Null without a channel.
  const Contact* contact() const { return end_ != nullptr ? &contact_ : nullptr; }
  /// Ends the job for an error that only this rank knows of. It returns only if there is no
  /// channel.
  void fail(const Failure& failure);

  class End;

 private:
  Contact contact_;
  std::unique_ptr<End> end_;
};

}  // namespace tutti
