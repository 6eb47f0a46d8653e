#pragma once

// Non-blocking MPI sends and receives, from which exchange.cpp builds the collectives.

#include <mpi.h>

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace tutti {

/// Throws an `IoError` with MPI's text for any code but success.
void check_mpi(int code);

/// Point-to-point messages that are in flight together. Once they are done it can be used again,
/// and keeps its memory.
class Round {
 public:
  explicit Round(MPI_Comm ranks);
  Round(Round&&) noexcept;
  Round& operator=(Round&&) noexcept;
  ~Round();

  void send(std::span<const std::byte> bytes, int peer, int tag);
  void receive(std::span<std::byte> bytes, int peer, int tag);

  /// Lets MPI work, and tells whether every message is done. Throws if one failed, or had another
  /// size than was expected.
  bool finish();
  /// The peers, in rising order, of the messages that are not done.
  std::vector<int> silent_peers() const;
  /// In all its uses.
  int64_t bytes_sent() const;

 private:
  struct Body;
  std::unique_ptr<Body> body_;
};

}  // namespace tutti
