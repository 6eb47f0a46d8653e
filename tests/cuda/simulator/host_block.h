#pragma once

/// What kernels that were compiled for the host share with the code that runs their threads.
struct HostBlock {
  enum class Meeting : unsigned char { warp, block };
  struct Number {
    unsigned x;
  };

  Number thread;
  Number block;
  /// Returns once the other threads of the warp or block have called it too.
  void (*meet)(Meeting);
  void* shared_memory;
  unsigned shared_bytes;
};
