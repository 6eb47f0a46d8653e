#pragma once

// Timeouts and asynchronous error handling for NCCL, whose collectives would otherwise hang for
// ever.

#include <condition_variable>
#include <mutex>
#include <thread>

#include "dist/nccl/library.h"
#include "dist/stream_flags.h"

namespace tutti {

/// The first failure among a rank's NCCL groups. It ends them all, since they share a stream.
class Alarm {
 public:
  void raise(const std::string& message);
  bool is_raised() const { return is_raised_; }
  /// Throws the failure as an `IoError`, if there is one.
  void check() const;

 private:
  std::once_flag once_;
  std::string message_;
  std::atomic<bool> is_raised_ = false;
};

/// Owns an NCCL group, and holds it to a deadline.
///
/// The host only enqueues a collective, or replays a capture of it, and then blocks somewhere in
/// the driver. So the stream keeps a flag raised while it is in a collective, and a thread watches
/// the flags and NCCL's errors. On a failure it raises the alarm and then aborts the group, which
/// lets the device, and with it the host, go on.
class Watchdog {
 public:
  using Seconds = Communicator::Seconds;

  /// Waits until the group has formed. `who` names this rank in errors.
  Watchdog(std::unique_ptr<NcclGroup> group, std::string who, Seconds timeout, Alarm& alarm,
           Backend& backend);
  /// Shuts down cleanly if all is well, and aborts otherwise.
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  void enqueue(const Transfer& transfer, Stream& stream, Seconds timeout);

 private:
  using Clock = std::chrono::steady_clock;

  /// What one flag stands for.
  struct Site {
    Collective collective;
    std::string purpose;
    Clock::time_point entered;
  };

  int site_of(const Transfer& transfer);
  /// Makes a call on the group, and waits until that is ready again.
  template <typename Call>
  void complete(std::string_view action, const Call& call);
  void watch();
  void inspect();
  std::string timeout_message(std::string_view action) const;

  std::string who_;
  Alarm& alarm_;
  StreamFlags flags_;

  std::mutex mutex_;  ///< For all below. NCCL takes one thread's call at a time.
  std::unique_ptr<NcclGroup> group_;
  Seconds timeout_;
  std::vector<Site> sites_;
  bool is_ending_ = false;
  std::condition_variable ending_;
  std::thread thread_;
};

}  // namespace tutti
