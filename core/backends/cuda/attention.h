#pragma once

// Maps the attention op to cuDNN's fused scaled dot-product attention (SDPA). It needs no NVIDIA
// header; nvidia/cudnn.h builds the kernel.

#include "core/graph/op.h"

namespace tutti::cuda {

/// Attention or its gradient, in the terms of cuDNN. The operands are those of the op, in its
/// order.
struct Attention {
  struct Heads {
    DType dtype = DType::float16;
    Shape shape;
    Strides strides;

    auto operator<=>(const Heads&) const = default;
  };

  bool is_gradient = false;
  bool is_causal = false;
  double scale = 1;
  std::vector<Heads> inputs;
  std::vector<Heads> outputs;

  auto operator<=>(const Attention&) const = default;
};

/// Whether the call is one for cuDNN: on 16-bit floats, with heads whose widths are multiples of 8,
/// and with no empty operand. A bias rules it out, since one may hide every key from a query, and
/// cuDNN does not promise zeros then.
bool is_attention(const Call& call);
/// Gives every operand the layout that cuDNN always takes. With `keeps_views`, queries, keys and
/// values stay where they are if their rows are contiguous and aligned.
void choose_attention_layouts(Call& call, bool keeps_views);
Attention attention_for(const Call& call);
/// Whether cudnn-frontend's launch can be captured, given `cudnnGetVersion`. Up to 9.15.0 it works
/// around ragged key lengths in the gradient by uploading from a local vector, which a replay
/// would read after it is freed.
bool can_be_captured(const Attention& attention, size_t cudnn_version);
/// What the scores take in float32, as they are stored where cuDNN refuses.
int64_t score_bytes(const Attention& attention);
/// "the gradient of bfloat16 attention of [8, 12, 1024, 64] to [8, 12, 1024, 64]"
std::string to_string(const Attention& attention);

}  // namespace tutti::cuda
