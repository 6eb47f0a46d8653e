#include "dist/simulation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "core/base/error.h"
#include "core/ops/creation.h"
#include "dist/collectives.h"

namespace tutti {
namespace {

/// MPI's, TCP's, IP's and Ethernet's headers on a message of one packet.
constexpr int64_t kHeaderBytes = 128;

/// With one rank, every collective is a copy, and this is the real thing.
class LoneCommunicator final : public Communicator {
 public:
  LoneCommunicator(int size, SimulatedNetwork* network, int ranks_per_host)
      : Communicator({.size = size}), network_(network), ranks_per_host_(ranks_per_host) {}

  void poll() override {}
  int64_t bytes_sent() const override { return 0; }

  void wait(Ticket ticket, Stream& stream) override {
    if (network_ == nullptr) return;
    stream.synchronize();
    network_->skip(std::max(0.0, arrivals_.extract(ticket).mapped() - network_->now()));
  }

  std::unique_ptr<Communicator> subgroup(const std::vector<int>& members) override {
    if (members.empty()) return nullptr;
    return imaginary_job(static_cast<int>(members.size()),
                         members.back() < ranks_per_host_ ? nullptr : network_);
  }

  [[noreturn]] void abort(int status) override {
    std::fflush(nullptr);
    std::_Exit(status);
  }

 private:
  Ticket start_checked(const Transfer& transfer, Stream& stream) override {
    const size_t bytes =
        transfer.input_bytes() / (transfer.collective == Collective::reduce_scatter ? size() : 1);
    const int copies = transfer.collective == Collective::all_gather ? size() : 1;
    for (int copy = 0; copy < copies && bytes > 0 && transfer.output != transfer.input; ++copy) {
      stream.copy(transfer.output + (copy * bytes), transfer.input, bytes);
    }
    if (network_ == nullptr) return {};
    stream.synchronize();
    const int rounds = works_in_place(transfer.collective) ? 2 : 1;
    const Ticket ticket{started_++};
    arrivals_[ticket] =
        network_->send(bytes_to_send(transfer) + (kHeaderBytes * rounds * (size() - 1)), rounds);
    return ticket;
  }

  SimulatedNetwork* network_;
  int ranks_per_host_;
  int64_t started_ = 0;
  std::map<Ticket, double> arrivals_;
};

/// The median time of an all-to-all of so many bytes for each rank, as rank 0 saw it.
double time_all_to_all(Communicator& communicator, int64_t bytes, int repeats) {
  const Tensor input = zeros({DType::uint8, {communicator.size(), bytes}}).clone();
  const Tensor output = input.clone();
  const Transfer transfer{Collective::all_to_all, DType::uint8, input.count(), input.data(),
                          output.data()};
  Stream& stream = cpu_backend().stream();
  std::vector<double> times;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const SimulatedNetwork clock;
    communicator.wait(communicator.start(transfer, stream), stream);
    times.push_back(clock.now());
  }
  std::ranges::sort(times);
  return broadcast(communicator, Tensor::scalar(times[repeats / 2], DType::float64))
      .wait()
      .item()
      .real();
}

}  // namespace

Link measure_link(Communicator& communicator) {
  constexpr double kLongEnough = 0.1;  // For a traffic shaper's burst to be spent.
  constexpr int64_t kMostBytes = int64_t{32} << 20;
  Link link{.latency = time_all_to_all(communicator, 1, 21)};
  double seconds = 0;
  for (int64_t bytes = 1 << 16; seconds < kLongEnough && bytes <= kMostBytes; bytes *= 2) {
    const int64_t each = ceil_div(bytes, communicator.size());
    seconds = time_all_to_all(communicator, each, 3);
    link.bytes_per_second = static_cast<double>(each * (communicator.size() - 1)) / seconds;
  }
  return link;
}

double SimulatedNetwork::now() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count() +
         skipped_;
}

double SimulatedNetwork::send(int64_t bytes, int rounds) {
  free_at_ = std::max(free_at_, now()) + (static_cast<double>(bytes) / link_.bytes_per_second);
  return free_at_ + (rounds * link_.latency);
}

std::unique_ptr<Communicator> imaginary_job(int size, SimulatedNetwork* network,
                                            int ranks_per_host) {
  if (size < 1) throw Error(fmt::format("a job needs at least one rank, not {}", size));
  return std::make_unique<LoneCommunicator>(size, network, ranks_per_host);
}

std::unique_ptr<Communicator> single_process() { return imaginary_job(1); }

}  // namespace tutti
