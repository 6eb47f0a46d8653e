#pragma once

#include <optional>

#include "core/tensor.h"

namespace tutti {

struct AttentionOptions {
  /// Broadcasts to the scores [N, H, L, S]. Bools say which keys a query sees; floats are added.
  Tensor mask;
  bool is_causal = false;       ///< Query i sees keys 0 to i.
  std::optional<double> scale;  ///< Of the scores. By default it is 1 / sqrt(D).
  double dropout = 0;           ///< Of the probabilities, in training mode.
};

/// Scaled dot-product attention: queries [N, H, L, D], keys [N, G, S, D] and values [N, G, S, E]
/// give [N, H, L, E]. G divides H. A query that sees no key gives zeros.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                 const AttentionOptions& options = {});

/// Rotary position embedding for x [..., L, D]: at position p, elements i and i + D / 2 turn as a
/// pair by the angle p / base^(2 i / D).
Tensor rotate_by_position(const Tensor& x, double base = 10'000);

}  // namespace tutti
