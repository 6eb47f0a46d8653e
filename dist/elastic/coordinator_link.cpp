#include "dist/elastic/coordinator_link.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "core/base/error.h"
#include "core/base/stopwatch.h"
#include "dist/heartbeat.h"

namespace tutti {

CoordinatorLink::CoordinatorLink(const Contact& contact, const proto::GroupRequest& first,
                                 double patience) {
  const std::string place = fmt::format("{}:{}", contact.addresses.at(0), contact.port);
  const Clock::time_point start = Clock::now();
  for (dial(contact, first); own_address_.empty(); dial(contact, first)) {
    const std::error_code cause =
        is_lost_ ? server_.dial_failure() : std::make_error_code(std::errc::timed_out);
    if (cause == std::errc::connection_refused)
      throw InputError(fmt::format("no job is running at {}", place));
    if (!cause) throw InputError(fmt::format("the job at {} does not accept this token", place));
    if (seconds_since(start) >= patience)
      throw IoError(fmt::format("cannot reach the job at {}: {}", place, cause.message()));
    server_.hang_up(line_);
    std::this_thread::sleep_for(std::chrono::milliseconds(250));
  }
}

void CoordinatorLink::dial(const Contact& contact, const proto::GroupRequest& first) {
  constexpr double kAnswerSeconds = 10;
  is_lost_ = false;
  broken_ = 0;
  line_ = server_.dial(contact.addresses[0], contact.port);
  server_.send(line_, Greeting{contact.token}.serialize());
  server_.send(line_, first.SerializeAsString());
  server_.serve_until([this] { return is_lost_ || !own_address_.empty(); }, kAnswerSeconds);
}

CoordinatorLink::~CoordinatorLink() { server_.stop(); }

void CoordinatorLink::start(double timeout, double patience) {
  timeout_seconds_ = timeout;
  patience_seconds_ = patience;
  server_.start();
}

void CoordinatorLink::send(const proto::GroupRequest& request) {
  server_.post([this, bytes = request.SerializeAsString()] { server_.send(line_, bytes); });
}

std::optional<CoordinatorLink::Notice> CoordinatorLink::receive(double seconds,
                                                                int64_t membership) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::duration<double>(seconds),
                    [&] { return !inbox_.empty() || broken_ >= membership; });
  if (inbox_.empty()) return std::nullopt;
  Notice notice = std::move(inbox_.front());
  inbox_.pop_front();
  return notice;
}

bool CoordinatorLink::is_lost() const {
  const std::scoped_lock lock(mutex_);
  return is_lost_ && inbox_.empty();
}

bool CoordinatorLink::is_called() const {
  const std::scoped_lock lock(mutex_);
  return std::max(called_, broken_) >= mesh_membership_;
}

bool CoordinatorLink::is_broken(int64_t membership) const {
  const std::scoped_lock lock(mutex_);
  return broken_ >= membership;
}

void CoordinatorLink::watch(std::shared_ptr<Mesh> mesh, int64_t membership) {
  const std::scoped_lock lock(mutex_);
  mesh_ = std::move(mesh);
  mesh_membership_ = membership;
  if (broken_ >= membership) mesh_->interrupt();
}

void CoordinatorLink::count_work(int64_t samples, double seconds) {
  const std::scoped_lock lock(mutex_);
  samples_ += samples;
  busy_seconds_ += seconds;
}

bool CoordinatorLink::prepare() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return !is_silent_ || is_lost_; });
  if (broken_ >= membership_) return false;
  ++prepared_;
  return true;
}

void CoordinatorLink::abandon() {
  const std::scoped_lock lock(mutex_);
  break_up_to(membership_);
}

bool CoordinatorLink::await_verdict() {
  std::unique_lock lock(mutex_);
  break_up_to(membership_);
  changed_.wait(lock, [this] { return verdict_ || is_lost_; });
  return verdict_ >= prepared_;
}

void CoordinatorLink::break_up_to(int64_t membership) {
  if (membership <= broken_) return;
  broken_ = membership;
  if (mesh_ && broken_ >= mesh_membership_) mesh_->interrupt();
  changed_.notify_all();
  if (broken_ != membership_) return;
  proto::GroupRequest request;
  request.mutable_prepared()->set_membership(membership_);
  request.mutable_prepared()->set_commits(prepared_);
  send(request);
}

void CoordinatorLink::receive(MessageServer::Line line, std::string_view bytes) {
  if (own_address_.empty()) own_address_ = server_.own_address(line);
  heard_at_ = server_.now();
  Notice notice;
  if (!notice.ParseFromString(std::string(bytes))) return;
  const std::scoped_lock lock(mutex_);
  switch (notice.content_case()) {
    case Notice::CONTENT_NOT_SET: return;
    case Notice::kCall: called_ = notice.call(); break;
    case Notice::kBroken: break_up_to(notice.broken()); break;
    case Notice::kVerdict:
      if (notice.verdict().membership() == membership_) verdict_ = notice.verdict().commits();
      break;
    case Notice::kRoll:
      membership_ = notice.roll().membership();
      prepared_ = samples_ = 0;
      busy_seconds_ = 0;
      verdict_.reset();
      inbox_.push_back(std::move(notice));
      break;
    case Notice::kDismissal:
      is_lost_ = true;
      break_up_to(INT64_MAX);
      inbox_.push_back(std::move(notice));
      break;
    default: inbox_.push_back(std::move(notice));
  }
  changed_.notify_all();
}

void CoordinatorLink::lose(MessageServer::Line /*line*/) {
  const std::scoped_lock lock(mutex_);
  is_lost_ = true;
  break_up_to(INT64_MAX);
}

void CoordinatorLink::tick() {
  if (!timeout_seconds_) return;
  const double silence = server_.now() - heard_at_;
  if (silence > patience_seconds_) {
    server_.hang_up(line_);
    return lose(line_);
  }
  const Heartbeat heartbeat = Heartbeat::now();
  proto::GroupRequest request;
  proto::GroupRequest::Beat& beat = *request.mutable_beat();
  beat.set_step(heartbeat.step);
  beat.set_activity(static_cast<uint32_t>(heartbeat.activity));
  beat.set_awaited(heartbeat.awaited);
  beat.set_moves(heartbeat.moves);
  const std::scoped_lock lock(mutex_);
  if (std::exchange(is_silent_, silence > *timeout_seconds_)) changed_.notify_all();
  beat.set_samples(samples_);
  beat.set_busy_seconds(busy_seconds_);
  server_.send(line_, request.SerializeAsString());
}

}  // namespace tutti
