#pragma once

// Point-to-point connections between the replica groups of an elastic job. Unlike MPI's, they can
// be given up and made anew. The module libtutti_gloo implements them.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tutti {

/// One rank of each group, all connected to each other. After any failure it is of no more use.
class Mesh {
 public:
  struct Message {
    int peer;
    std::byte* data;
    size_t bytes;
  };
  using Messages = std::span<const Message>;

  /// Listens on `address`, as number `own` of `size`. Connecting may take so many seconds. Throws a
  /// `std::exception` if it cannot listen.
  using Factory = Mesh*(const char* address, int own, int size, double seconds);

  virtual ~Mesh() = default;

  /// Where each peer is to connect to.
  virtual std::vector<std::string> endpoints() const = 0;
  /// Takes each peer's endpoint for this one. Returns whether all have connected.
  virtual bool connect(const std::vector<std::string>& endpoints) = 0;
  /// Returns whether all messages were sent and received. It has no deadline. Several threads may
  /// call it, each on a channel of its own.
  virtual bool exchange(uint64_t channel, Messages sends, Messages receives) = 0;
  /// Closes the connections, which makes any call above fail. Any thread may call it.
  virtual void interrupt() = 0;
};

}  // namespace tutti
