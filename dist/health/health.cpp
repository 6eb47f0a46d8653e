#include "dist/health/health.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "core/base/error.h"
#include "dist/collectives.h"
#include "dist/health/health.pb.h"
#include "dist/health/message_server.h"
#include "dist/interfaces.h"

namespace tutti {
namespace {

using Line = MessageServer::Line;
using proto::HealthMessage;

constexpr double kBeatSeconds = 0.25;
constexpr double kDialSeconds = 5;
/// Time for final messages to arrive, and for a rank's death to show before the errors that it
/// causes are diagnosed.
constexpr double kLingerSeconds = 0.3;
/// Time for another rank to announce a failure first.
constexpr double kDeferSeconds = 1;

std::string beat(bool is_delay_excused = false) {
  const Heartbeat heartbeat = Heartbeat::now();
  HealthMessage message;
  message.set_is_delay_excused(is_delay_excused);
  message.mutable_beat()->set_step(heartbeat.step);
  message.mutable_beat()->set_activity(static_cast<uint32_t>(heartbeat.activity));
  message.mutable_beat()->set_awaited(heartbeat.awaited);
  message.mutable_beat()->set_moves(heartbeat.moves);
  return message.SerializeAsString();
}

Heartbeat heartbeat_of(const HealthMessage::Beat& beat) {
  return {beat.step(), static_cast<Activity>(beat.activity()), beat.awaited(), beat.moves()};
}

std::string farewell(int status, const std::string& reason = {}) {
  HealthMessage message;
  message.mutable_farewell()->set_status(status);
  message.mutable_farewell()->set_message(reason);
  return message.SerializeAsString();
}

/// An empty message if the bytes do not parse.
HealthMessage opened(std::string_view bytes) {
  HealthMessage message;
  return message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) ? message
                                                                              : HealthMessage();
}

}  // namespace

/// One rank's end of the channel.
class Health::End : public MessageServer::Handler {
 public:
  End(Plan plan, std::vector<FailureDetector::Member> members)
      : plan_(std::move(plan)), detector_(std::move(members), 0) {}

  void fail(const Failure& failure) {
    board_.post([this, failure] { own_failure(failure); });
  }
  /// Stops the thread, and sends the farewell message from the calling one.
  virtual void leave() = 0;

 protected:
  virtual void own_failure(const Failure& failure) = 0;

  bool is_time_to_beat() {
    if (board_.now() < next_beat_) return false;
    next_beat_ = board_.now() + kBeatSeconds;
    return true;
  }

  // The training thread may be anywhere, so nothing is unwound. Checkpoints are whole or absent.
  [[noreturn]] static void exit(int status) { std::_Exit(status); }
  void announce(const Failure& failure) const {
    alarm(10);  // Writing it down must not hang on the file system that may have caused it.
    plan_.announce(failure);
  }

  const Plan& plan() const { return plan_; }
  FailureDetector& detector() { return detector_; }
  MessageServer& board() { return board_; }

 private:
  Plan plan_;
  FailureDetector detector_;
  MessageServer board_{*this};
  double next_beat_ = 0;
};

namespace {

class Hub final : public Health::End {
 public:
  Hub(const Health::Plan& given, const std::vector<FailureDetector::Member>& members,
      bool spans_hosts, Contact& contact)
      : End(given, members), ranks_(static_cast<int>(members.size())), token_(new_token()) {
    std::string own = "127.0.0.1";
    if (spans_hosts)
      own = given.interface.empty() ? "0.0.0.0" : find_interface(given.interface).address;
    constexpr size_t kSpareLines = 64;
    contact = {{}, board().listen(own, given.port, members.size() + kSpareLines), token_};
    for (const Interface& interface : network_interfaces()) {
      if (interface.address == own || (own == "0.0.0.0" && !interface.is_loopback))
        contact.addresses.push_back(interface.address);
    }
    board().start();
  }
  ~Hub() override { board().stop(); }

  void leave() override {
    board().stop();
    if (failure_) exit(failure_->status);
    is_leaving_ = true;
    for (const auto& [line, rank] : ranks_of_lines_) board().send(line, farewell(0));
    board().serve_until([this] { return ranks_of_lines_.empty(); }, kDeferSeconds);
  }

 private:
  struct Complaint {
    int rank;
    Failure failure;
    double time;
  };

  void receive(Line line, std::string_view bytes) override {
    const auto known = ranks_of_lines_.find(line);
    if (known == ranks_of_lines_.end()) return greet(line, Greeting::parse(bytes));
    const HealthMessage message = opened(bytes);
    const int rank = known->second;
    if (message.has_beat()) detector().hear(rank, heartbeat_of(message.beat()), board().now());
    if (!message.has_farewell()) return;
    if (message.farewell().status() != 0)
      return complain(rank, {message.farewell().message(), message.farewell().status()});
    detector().leave(rank);
    ranks_of_lines_.erase(line);
    board().hang_up(line);
  }

  void greet(Line line, const Greeting& greeting) {
    if (!greeting.has_token(token_)) return board().hang_up(line);
    const int rank = greeting.rank;
    if (rank == Greeting::kAsker) {
      board().trust(line);
      board().send(line, serialize(detector().report(board().now())));
    } else if (rank > 0 && rank < ranks_ && !has_joined_[rank]) {
      has_joined_[rank] = true;
      ranks_of_lines_[line] = rank;
      board().trust(line);
      board().send(line, beat());
    }
  }

  void lose(Line line) override {
    if (const auto entry = ranks_of_lines_.extract(line))
      end_job(detector().death_of(entry.mapped()));
  }

  void own_failure(const Failure& failure) override { complain(0, failure); }
  void complain(int rank, const Failure& failure) {
    if (!complaint_) complaint_ = {rank, failure, board().now()};
  }

  void tick() override {
    const double now = board().now();
    if (failure_ && (ranks_of_lines_.empty() || now > failure_time_ + kLingerSeconds))
      exit(failure_->status);
    if (failure_ || is_leaving_) return;
    detector().hear(0, Heartbeat::now(), now);
    // Until a rank has joined, the deadline is that of the collective which follows its connecting.
    for (int rank = 1; rank < ranks_; ++rank) {
      if (!has_joined_[rank]) detector().hear(rank, {}, now);
    }
    if (complaint_ && now > complaint_->time + kLingerSeconds)
      return end_job(detector().explain(complaint_->rank, complaint_->failure, now));
    if (!is_time_to_beat()) return;
    if (const std::optional<Failure> failure = detector().silence(plan().timeout_seconds, now))
      return end_job(*failure);

    const bool is_excused = detector().excuses_delay();
    const std::optional<Failure> standstill =
        is_excused ? std::nullopt : detector().standstill(plan().timeout_seconds, now);
    if (standstill && !has_warned_)
      plan().warn(standstill->message + " The job ends if that lasts for sync.timeout.");
    has_warned_ = standstill.has_value();
    Heartbeat::excuse_delay(is_excused);
    const std::string own = beat(is_excused);
    for (const auto& [line, rank] : ranks_of_lines_) board().send(line, own);
  }

  void end_job(const Failure& failure) {
    if (failure_ || is_leaving_) return;
    // mpirun wakes a frozen rank to end it, and the others are then not to blame for having gone.
    failure_ = board().has_stood_still() ? detector().abandonment_of(0) : failure;
    failure_time_ = board().now();
    announce(*failure_);
    for (const auto& [line, rank] : ranks_of_lines_) board().send(line, farewell(failure.status));
  }

  int ranks_;
  std::string token_;
  std::vector<bool> has_joined_ = std::vector<bool>(ranks_);
  std::map<Line, int> ranks_of_lines_;
  std::optional<Complaint> complaint_;
  std::optional<Failure> failure_;
  double failure_time_ = 0;
  bool has_warned_ = false;
  bool is_leaving_ = false;
};

class Spoke final : public Health::End {
 public:
  Spoke(const Health::Plan& given, const std::vector<FailureDetector::Member>& members, int rank,
        const Contact& contact)
      : End(given, members), rank_(rank) {
    for (int other = 1; other < std::ssize(members); ++other) {
      if (other != rank) detector().leave(other);
    }
    for (const std::string& address : contact.addresses) {
      line_ = board().dial(address, contact.port);
      board().send(*line_, Greeting{contact.token, rank}.serialize());
      board().serve_until([this] { return is_welcome_ || !line_; }, kDialSeconds);
      if (is_welcome_) break;
      if (line_) board().hang_up(*line_);
    }
    if (!is_welcome_) {
      throw IoError(fmt::format("rank {} ({}) cannot reach rank 0 on port {} of {}", rank,
                                members[rank].host, contact.port,
                                fmt::join(contact.addresses, " or ")));
    }
    board().start();
  }
  ~Spoke() override { board().stop(); }

  void leave() override {
    board().stop();
    is_leaving_ = true;
    if (line_) board().send(*line_, farewell(0));
    board().serve_until([this] { return !line_; }, kDeferSeconds);
  }

 private:
  void receive(Line line, std::string_view bytes) override {
    const HealthMessage message = opened(bytes);
    if (message.has_beat()) {
      is_welcome_ = true;
      detector().hear(0, heartbeat_of(message.beat()), board().now());
      Heartbeat::excuse_delay(message.is_delay_excused());
    }
    if (!message.has_farewell()) return;
    if (message.farewell().status() != 0) exit(message.farewell().status());
    detector().leave(0);
    board().hang_up(line);
    line_.reset();
  }

  void lose(Line /*line*/) override {
    line_.reset();
    if (is_welcome_ && !is_leaving_) end_job(detector().death_of(0), 0);
  }

  // Rank 0 knows more, so it reports first.
  void own_failure(const Failure& failure) override {
    if (line_) {
      board().send(*line_, beat());
      board().send(*line_, farewell(failure.status, failure.message));
    }
    detector().hear(rank_, Heartbeat::now(), board().now());
    end_job(detector().explain(rank_, failure, board().now()), kLingerSeconds + kDeferSeconds);
  }

  void tick() override {
    const double now = board().now();
    announce_if_due();
    if (!line_ || !is_welcome_ || is_leaving_ || !is_time_to_beat()) return;
    board().send(*line_, beat());
    detector().hear(rank_, Heartbeat::now(), now);
    if (const std::optional<Failure> failure = detector().silence(plan().timeout_seconds, now))
      end_job(*failure, 0);
  }

  /// Without rank 0, rank 1 reports the failure. The launcher then ends the others before they do.
  void end_job(const Failure& failure, double delay) {
    if (failure_) return;
    failure_ = failure;
    announce_time_ = board().now() + delay + (rank_ == 1 ? 0 : 4 * kDeferSeconds);
    announce_if_due();
  }

  void announce_if_due() {
    if (!failure_ || board().now() < announce_time_) return;
    announce(*failure_);
    exit(failure_->status);
  }

  int rank_;
  std::optional<Line> line_;
  bool is_welcome_ = false;
  bool is_leaving_ = false;
  std::optional<Failure> failure_;
  double announce_time_ = 0;
};

}  // namespace

Health::Health(Communicator& communicator, const Plan& plan) {
  const std::vector<std::string> hosts = all_gather(communicator, communicator.host_name());
  const std::vector<std::string> processes = all_gather(communicator, std::to_string(getpid()));
  std::vector<FailureDetector::Member> members;
  for (size_t rank = 0; rank < hosts.size(); ++rank)
    members.push_back({hosts[rank], std::stoll(processes[rank])});

  const int rank = communicator.rank();
  std::string problem;
  try {
    if (rank == 0)
      end_ = std::make_unique<Hub>(plan, members, communicator.local_size() < communicator.size(),
                                   contact_);
  } catch (const Error& error) {
    problem = error.what();
  }
  contact_ = Contact::parse(broadcast(communicator, contact_.text()));
  try {
    if (rank > 0) end_ = std::make_unique<Spoke>(plan, members, rank, contact_);
  } catch (const Error& error) {
    problem = error.what();
  }

  const std::vector<std::string> problems = all_gather(communicator, problem);
  const auto first = std::ranges::find_if_not(problems, &std::string::empty);
  if (first == problems.end()) return;
  if (rank == 0)
    plan.warn(
        fmt::format("there is no health channel, so a hang will last for sync.timeout: {}; see "
                    "health.port and launch.interface",
                    *first));
  if (end_ != nullptr) end_->leave();
  end_.reset();
  Heartbeat::excuse_delay(false);
}

Health::~Health() {
  if (end_ != nullptr) end_->leave();
}

void Health::fail(const Failure& failure) {
  if (end_ == nullptr) return;
  end_->fail(failure);
  while (true) pause();
}

}  // namespace tutti
