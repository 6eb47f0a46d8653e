#include "dist/health/contact.h"

#include <fmt/format.h>

#include <random>
#include <sstream>

#include "dist/health/health.pb.h"
#include "dist/health/message_server.h"

namespace tutti {
namespace {

class Asker final : public MessageServer::Handler {
 public:
  std::optional<JobReport> ask(const Contact& contact) {
    constexpr double kAnswerSeconds = 5;
    for (const std::string& address : contact.addresses) {
      is_lost_ = false;
      server_.send(server_.dial(address, contact.port),
                   Greeting{contact.token, Greeting::kAsker}.serialize());
      server_.serve_until([this] { return report_ || is_lost_; }, kAnswerSeconds);
      if (report_) break;
    }
    return report_;
  }

 private:
  void receive(MessageServer::Line /*line*/, std::string_view bytes) override {
    proto::HealthMessage message;
    if (!message.ParseFromString(std::string(bytes)) || !message.has_report()) return;
    report_.emplace();
    for (const auto& rank : message.report().ranks()) {
      report_->push_back({rank.host(), rank.process(), rank.step(), rank.state()});
      if (rank.group() >= 0) report_->back().group = rank.group();
    }
  }
  void lose(MessageServer::Line /*line*/) override { is_lost_ = true; }
  void tick() override {}

  MessageServer server_{*this};
  std::optional<JobReport> report_;
  bool is_lost_ = false;
};

}  // namespace

std::string Contact::text() const {
  return fmt::format("{} {} {}\n", token, port, fmt::join(addresses, " "));
}

Contact Contact::parse(const std::string& text) {
  Contact contact;
  std::istringstream words(text);
  words >> contact.token >> contact.port;
  for (std::string address; words >> address;) contact.addresses.push_back(address);
  return contact;
}

std::string new_token() {
  std::random_device entropy;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", entropy(), entropy(), entropy(), entropy());
}

std::string Greeting::serialize() const {
  proto::HealthMessage message;
  message.mutable_hello()->set_token(token);
  message.mutable_hello()->set_rank(rank);
  return message.SerializeAsString();
}

Greeting Greeting::parse(std::string_view bytes) {
  proto::HealthMessage message;
  if (!message.ParseFromString(std::string(bytes))) return {};
  return {message.hello().token(), message.hello().rank()};
}

bool Greeting::has_token(std::string_view expected) const {
  if (token.size() != expected.size()) return false;
  int difference = 0;
  for (size_t i = 0; i < token.size(); ++i) difference |= token[i] ^ expected[i];
  return difference == 0;
}

std::string serialize(const JobReport& report) {
  proto::HealthMessage message;
  proto::HealthMessage::Report& all = *message.mutable_report();
  for (const RankReport& own : report) {
    proto::HealthMessage::Report::Rank& rank = *all.add_ranks();
    rank.set_host(own.host);
    rank.set_process(own.process);
    rank.set_step(own.step);
    rank.set_state(own.state);
    rank.set_group(own.group.value_or(-1));
  }
  return message.SerializeAsString();
}

std::optional<JobReport> ask_for_report(const Contact& contact) { return Asker().ask(contact); }

}  // namespace tutti
