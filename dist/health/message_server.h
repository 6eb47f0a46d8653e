#pragma once

// The transport of the health channel (health.h), and of the coordinator of an elastic job.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <system_error>

namespace tutti {

/// TCP connections that carry whole messages, served by one thread. Before `start` any one thread
/// may call it, and afterwards only the handlers may, apart from `post`.
///
/// A connection that comes in is a *stranger* (unauthenticated) until `trust`. Strangers may send
/// one small message, soon, and only so many are kept, so they cannot take the memory or the
/// descriptors.
class MessageServer {
 public:
  using Line = int64_t;

  class Handler {
   public:
    virtual ~Handler() = default;
    virtual void receive(Line line, std::string_view message) = 0;
    /// The connection has closed, other than by `hang_up`.
    virtual void lose(Line line) = 0;
    /// Comes ten times a second.
    virtual void tick() = 0;
  };

  explicit MessageServer(Handler& handler);
  ~MessageServer();

  /// Seconds since it was made, less those in which the process was suspended. So a job that is
  /// suspended as a whole does not wake to find all its ranks silent.
  double now() const;
  /// Whether the process has only just resumed from being suspended.
  bool has_stood_still() const;

  /// Returns the port, which the system chooses if it is given as 0. Throws an `IoError`.
  uint16_t listen(const std::string& address, uint16_t port, size_t most_strangers);
  /// Messages may be sent at once. If it cannot connect, the handler's `lose` is called.
  Line dial(const std::string& address, uint16_t port);
  /// Why the latest `dial` could not connect, if it could not.
  std::error_code dial_failure() const;
  /// The addresses of an open connection's ends.
  std::string own_address(Line line) const;
  std::string peer_address(Line line) const;
  void trust(Line line);
  void send(Line line, std::string_view message);
  void hang_up(Line line);

  /// Serves on this thread until the condition holds or the time is up, and returns the condition.
  bool serve_until(const std::function<bool()>& condition, double seconds);
  /// Serves on a thread of its own, until `stop`.
  void start();
  void stop();
  void post(std::function<void()> work);

 private:
  class Body;
  std::unique_ptr<Body> body_;
};

}  // namespace tutti
