#pragma once

// The ops of a transformer: scaled dot-product attention (SDPA) with masks and grouped-query
// attention (GQA), and rotary position embedding (RoPE).

#include <optional>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

struct AttentionOptions {
  /// Broadcasts to the scores [N, H, L, S]. Bools say which keys a query sees; floats are added.
  Tensor mask;
  bool is_causal = false;       ///< Query i sees keys 0 to i.
  std::optional<double> scale;  ///< Of the scores. By default it is 1 / sqrt(D).
  double dropout = 0;           ///< Of the probabilities, in training mode.
  /// Sliding window attention: a causal query sees only so many keys, its own among them.
  std::optional<int64_t> window;
  /// For a KV cache, integers [N]: each sample's query i stands at position offset + i of its keys.
  Tensor offsets;
  /// For documents that are packed into one sample, integers [D + 1] that rise from 0 to L
  /// (`cu_seqlens`). A query sees only its own document. Documents may be empty.
  Tensor boundaries;
};

/// Scaled dot-product attention: queries [N, H, L, D], keys [N, G, S, D] and values [N, G, S, E]
/// give [N, H, L, E]. G divides H. A query that sees no key gives zeros.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options = {});

/// Rotary position embedding (RoPE) for x [..., L, D]: at position p, elements i and i + D / 2
/// rotate as a pair by the angle p / base^(2 i / D).
Tensor rotate_by_position(const Tensor& x, double base = 10'000);

}  // namespace tutti
#pragma GCC visibility pop
