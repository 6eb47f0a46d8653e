#pragma once

// A simulated network and communicator, with which `tutti check` predicts a job's step time.

#include <chrono>
#include <memory>

#include "dist/communicator.h"

namespace tutti {

/// The network as one rank sees it.
struct Link {
  double latency = 0;  ///< Of one round of messages, in seconds.
  double bytes_per_second = 1e30;
};

/// Times small and large collectives. All ranks call this together, and get rank 0's result.
Link measure_link(Communicator& communicator);

/// A clock that runs with the real one, but jumps over waits on a link instead of sitting them out.
/// Collectives take turns on the link, and each then needs its latency to arrive.
class SimulatedNetwork {
 public:
  explicit SimulatedNetwork(const Link& link = {}) : link_(link) {}

  /// In seconds.
  double now() const;
  void skip(double seconds) { skipped_ += seconds; }
  /// Sends so many bytes in so many rounds, and returns when they will have arrived.
  double send(int64_t bytes, int rounds);

 private:
  Link link_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  double skipped_ = 0;
  double free_at_ = 0;
};

/// Rank 0 of a job whose other ranks do not exist. Its collectives take the time that they would on
/// the network, if one is given, and their results are made of this rank's own input. A subgroup of
/// the first `ranks_per_host` ranks does not use the network.
std::unique_ptr<Communicator> imaginary_job(int size, SimulatedNetwork* network = nullptr,
                                            int ranks_per_host = 1);

}  // namespace tutti
