#pragma once

// What a caller can ask of the compiler.

#include <cstdint>
#include <memory>

#pragma GCC visibility push(default)
namespace tutti {

struct GatherOrder;

/// Switches for the compiler's optimisations. None changes a result by more than rounding.
struct CompileOptions {
  bool composite_kernels = true;  ///< Off: decompose every composite.
  bool simplify = true;
  bool inherit_layouts = true;  ///< Off: results are row-major unless their kernel objects.
  bool fuse = true;
  bool overlap = true;       ///< Off: nodes run in the order of the trace.
  bool reuse_memory = true;  ///< Off: every value has a buffer of its own.
  /// Activation checkpointing: cuts the forward pass into so many segments, and computes all but
  /// the last again during backward, so that only what passes between them is kept.
  int recompute_segments = 1;
  /// The number of segments that needs least memory.
  static constexpr int kLeanest = 0;

  /// A weight that is gathered from shards, or streamed, stays for its next use if at most so many
  /// bytes of others are read in between.
  int64_t kept_weight_bytes = int64_t{32} << 20;
  /// For a trial run on the CPU: variables that have no memory get none, and are read from their
  /// sources as they are used.
  bool streams_weights = false;
  /// Shared by the programs of one `Compiled`, which sets it.
  std::shared_ptr<GatherOrder> gather_order;
};

}  // namespace tutti
#pragma GCC visibility pop
