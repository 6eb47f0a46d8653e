#pragma once

// What a caller can ask of the compiler.

#pragma GCC visibility push(default)
namespace tutti {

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
};

}  // namespace tutti
#pragma GCC visibility pop
