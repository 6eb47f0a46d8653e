#include "dist/health/message_server.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <chrono>
#include <cstring>
#include <map>
#include <optional>
#include <thread>

#include "core/base/error.h"

namespace tutti {
namespace {

namespace asio = boost::asio;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;

constexpr auto kTick = std::chrono::milliseconds(100);
constexpr double kLongestTickSeconds = 0.5;
constexpr double kStandstillSeconds = 0.7;
constexpr double kStrangerSeconds = 5;
constexpr size_t kStrangerBytes = 256;
constexpr size_t kMostBytes = size_t{16} << 20;
constexpr size_t kLengthBytes = sizeof(uint32_t);

}  // namespace

class MessageServer::Body {
  struct Connection {
    tcp::socket socket;
    double opened_at;
    bool is_trusted;
    bool is_open;
    std::array<char, 1024> chunk{};
    std::string received;
    std::string sending;  ///< The buffer of the write that is in flight.
    std::string queued;
  };

 public:
  explicit Body(Handler& handler) : handler_(handler) { await_tick(); }

  uint16_t listen(const tcp::endpoint& endpoint, size_t most_strangers) {
    most_strangers_ = most_strangers;
    acceptor_ = tcp::acceptor(context, endpoint);
    fcntl(acceptor_.native_handle(), F_SETFD, FD_CLOEXEC);
    accept();
    return acceptor_.local_endpoint().port();
  }

  Line dial(const tcp::endpoint& endpoint) {
    const Line line = add({tcp::socket(context), now, true, false});
    lines_[line]->socket.async_connect(endpoint,
                                       [this, line, keep = lines_[line]](error_code error) {
                                         dial_failure = error;
                                         error ? lose(line) : open(line);
                                       });
    return line;
  }

  Connection* find(Line line) const {
    const auto found = lines_.find(line);
    return found == lines_.end() ? nullptr : found->second.get();
  }

  void send(Line line, std::string_view message) {
    Connection* connection = find(line);
    if (connection == nullptr || connection->queued.size() > kMostBytes) return;
    const uint32_t size = htonl(static_cast<uint32_t>(message.size()));
    connection->queued.append(reinterpret_cast<const char*>(&size), kLengthBytes).append(message);
    if (connection->is_open && connection->sending.empty()) write(line);
  }

  bool hang_up(Line line) {
    const auto entry = lines_.extract(line);
    error_code ignored;
    if (entry) std::ignore = entry.mapped()->socket.close(ignored);
    return !entry.empty();
  }

  bool has_stood_still() const {
    return since_tick() > kStandstillSeconds ||
           (woke_at_ && now - *woke_at_ < 2 * kStandstillSeconds);
  }

  asio::io_context context;
  std::thread thread;
  double now = 0;
  error_code dial_failure;

 private:
  double since_tick() const {
    return std::chrono::duration<double>(Clock::now() - ticked_at_).count();
  }

  Line add(Connection connection) {
    lines_[next_line_] = std::make_shared<Connection>(std::move(connection));
    return next_line_++;
  }

  void lose(Line line) {
    if (hang_up(line)) handler_.lose(line);
  }

  void accept() {
    is_accepting_ = true;
    acceptor_.async_accept([this](error_code error, tcp::socket socket) {
      // Out of descriptors, trying again at once would spin. The next tick does.
      is_accepting_ = false;
      if (error) return;
      open(add({std::move(socket), now, false, false}));
      drop_strangers();
      accept();
    });
  }

  void open(Line line) {
    Connection* connection = find(line);
    if (connection == nullptr) return;
    connection->is_open = true;
    error_code ignored;
    std::ignore = connection->socket.set_option(tcp::no_delay(true), ignored);
    read(line);
    write(line);
  }

  void read(Line line) {
    const std::shared_ptr<Connection> connection = lines_.at(line);
    connection->socket.async_read_some(
        asio::buffer(connection->chunk), [this, line, connection](error_code error, size_t size) {
          if (error) return lose(line);
          connection->received.append(connection->chunk.data(), size);
          deliver(line, *connection);
          if (find(line) != nullptr) read(line);
        });
  }

  void deliver(Line line, Connection& connection) {
    std::string& bytes = connection.received;
    while (find(line) != nullptr && bytes.size() >= kLengthBytes) {
      uint32_t size = 0;
      std::memcpy(&size, bytes.data(), kLengthBytes);
      size = ntohl(size);
      if (size > (connection.is_trusted ? kMostBytes : kStrangerBytes)) return lose(line);
      if (bytes.size() < kLengthBytes + size) return;
      handler_.receive(line, std::string_view(bytes).substr(kLengthBytes, size));
      bytes.erase(0, kLengthBytes + size);
      if (!connection.is_trusted) hang_up(line);
    }
  }

  // A write that fails is left to the read, which first delivers what the other side last said.
  void write(Line line) {
    const std::shared_ptr<Connection> connection = lines_.at(line);
    connection->sending += std::exchange(connection->queued, {});
    if (connection->sending.empty()) return;
    connection->socket.async_write_some(asio::buffer(connection->sending),
                                        [this, line, connection](error_code error, size_t size) {
                                          connection->sending.erase(0, size);
                                          if (!error && find(line) != nullptr) write(line);
                                        });
  }

  /// The newest untrusted connections stay, so that idle ones cannot keep a rank out.
  void drop_strangers() {
    std::vector<Line> dropped;
    size_t strangers = 0;
    for (auto entry = lines_.rbegin(); entry != lines_.rend(); ++entry) {
      const Connection& connection = *entry->second;
      if (connection.is_trusted) continue;
      if (++strangers > most_strangers_ || now - connection.opened_at > kStrangerSeconds)
        dropped.push_back(entry->first);
    }
    for (const Line line : dropped) hang_up(line);
  }

  void await_tick() {
    timer_.expires_after(kTick);
    ticked_at_ = Clock::now();
    timer_.async_wait([this](error_code error) {
      if (error) return;
      if (since_tick() > kStandstillSeconds) woke_at_ = now;
      now += std::min(since_tick(), kLongestTickSeconds);
      drop_strangers();
      if (acceptor_.is_open() && !is_accepting_) accept();
      handler_.tick();
      await_tick();
    });
  }

  Handler& handler_;
  tcp::acceptor acceptor_{context};
  asio::steady_timer timer_{context};
  Clock::time_point ticked_at_;
  std::optional<double> woke_at_;
  bool is_accepting_ = false;
  size_t most_strangers_ = 0;
  std::map<Line, std::shared_ptr<Connection>> lines_;
  Line next_line_ = 0;
};

MessageServer::MessageServer(Handler& handler) : body_(std::make_unique<Body>(handler)) {}
MessageServer::~MessageServer() { stop(); }

double MessageServer::now() const { return body_->now; }
bool MessageServer::has_stood_still() const { return body_->has_stood_still(); }

uint16_t MessageServer::listen(const std::string& address, uint16_t port, size_t most_strangers) {
  try {
    return body_->listen({asio::ip::make_address(address), port}, most_strangers);
  } catch (const boost::system::system_error& error) {
    throw IoError(fmt::format("cannot listen on {}:{}: {}", address, port, error.code().message()));
  }
}

MessageServer::Line MessageServer::dial(const std::string& address, uint16_t port) {
  error_code invalid;
  const asio::ip::address number = asio::ip::make_address(address, invalid);
  if (invalid) throw InputError(fmt::format("'{}' is not a network address", address));
  return body_->dial({number, port});
}

std::error_code MessageServer::dial_failure() const { return body_->dial_failure; }

std::string MessageServer::own_address(Line line) const {
  error_code closed;
  return body_->find(line)->socket.local_endpoint(closed).address().to_string();
}

std::string MessageServer::peer_address(Line line) const {
  error_code closed;
  return body_->find(line)->socket.remote_endpoint(closed).address().to_string();
}

void MessageServer::trust(Line line) {
  if (auto* connection = body_->find(line)) connection->is_trusted = true;
}

void MessageServer::send(Line line, std::string_view message) { body_->send(line, message); }
void MessageServer::hang_up(Line line) { body_->hang_up(line); }

bool MessageServer::serve_until(const std::function<bool()>& condition, double seconds) {
  const double deadline = now() + seconds;
  while (!condition() && now() < deadline) body_->context.run_one();
  return condition();
}

void MessageServer::start() {
  body_->thread = std::thread([this] { body_->context.run(); });
}

void MessageServer::stop() {
  if (!body_->thread.joinable()) return;
  body_->context.stop();
  body_->thread.join();
  body_->context.restart();
}

void MessageServer::post(std::function<void()> work) {
  asio::post(body_->context, std::move(work));
}

}  // namespace tutti
