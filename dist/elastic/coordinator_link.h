#pragma once

// A rank's connection to the coordinator of an elastic job. Its thread sends heartbeats, and breaks
// off the exchanges with other groups when the coordinator says so or falls silent.

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "dist/elastic/elastic.pb.h"
#include "dist/elastic/mesh.h"
#include "dist/health/contact.h"
#include "dist/health/message_server.h"

namespace tutti {

class CoordinatorLink final : private MessageServer::Handler {
 public:
  using Notice = proto::CoordinatorNotice;

  /// Sends the first request, and waits for an answer. While the coordinator cannot be reached it
  /// tries again for up to `patience` seconds. Throws an `InputError` if nothing listens there, or
  /// if the token is wrong.
  CoordinatorLink(const Contact& contact, const proto::GroupRequest& first, double patience);
  ~CoordinatorLink() override;
  CoordinatorLink(const CoordinatorLink&) = delete;
  CoordinatorLink& operator=(const CoordinatorLink&) = delete;

  /// This host's, on the network that reaches the coordinator.
  const std::string& own_address() const { return own_address_; }
  /// Starts the heartbeats. After `timeout` seconds without the coordinator's the group casts no
  /// more votes, and after `patience` the link is lost. So a launcher that only stalls, as on a
  /// file server, pauses the job and does not end it.
  void start(double timeout, double patience);

  void send(const proto::GroupRequest& request);
  /// The next welcome, roll, endpoints or dismissal, if one comes in time and before the link is
  /// lost. It also returns once the given membership is broken.
  std::optional<Notice> receive(double seconds, int64_t membership = INT64_MAX);
  bool is_lost() const;
  /// Whether the members are to get ready for the next membership.
  bool is_called() const;
  bool is_broken(int64_t membership) const;

  /// Has the mesh interrupted when its membership breaks.
  void watch(std::shared_ptr<Mesh> mesh, int64_t membership);
  void count_work(int64_t samples, double seconds);

  // The two-phase commit, on a group's first rank.

  /// Records a vote for the next commit, unless the membership is broken. It waits while the
  /// coordinator is silent.
  bool prepare();
  /// Breaks the membership, so that there are no more votes.
  void abandon();
  /// Waits to hear whether all survivors have cast the latest vote too.
  bool await_verdict();

 private:
  void dial(const Contact& contact, const proto::GroupRequest& first);
  void receive(MessageServer::Line line, std::string_view bytes) override;
  void lose(MessageServer::Line line) override;
  void tick() override;
  /// The caller holds the mutex.
  void break_up_to(int64_t membership);

  // The thread's own, once it has started.
  MessageServer server_{*this};
  MessageServer::Line line_ = 0;
  std::string own_address_;
  std::optional<double> timeout_seconds_;
  double patience_seconds_ = 0;
  double heard_at_ = 0;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Notice> inbox_;
  bool is_silent_ = false;
  bool is_lost_ = false;
  int64_t membership_ = 0;
  int64_t called_ = 0;
  int64_t broken_ = 0;
  int64_t prepared_ = 0;
  std::optional<int64_t> verdict_;
  std::shared_ptr<Mesh> mesh_;
  int64_t mesh_membership_ = 0;
  int64_t samples_ = 0;
  double busy_seconds_ = 0;
};

}  // namespace tutti
