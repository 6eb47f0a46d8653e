#pragma once

// The common base of the CPU and reference back ends.

#include "core/graph/backend.h"

namespace tutti {

/// The memory and streams of a back end whose kernels run on the calling thread.
class HostBackend : public Backend {
 public:
  bool is_host() const final { return true; }
  Memory allocate(size_t bytes) final;
  Memory allocate_staging(size_t bytes) final { return allocate(bytes); }
  Stream& stream() final;
  std::unique_ptr<Stream> make_stream() final;
  std::unique_ptr<Event> make_event() final;
};

}  // namespace tutti
