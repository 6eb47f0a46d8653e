#pragma once

// Maps the attention op to cuDNN's fused scaled dot-product attention (SDPA). It needs no NVIDIA
// header; nvidia/cudnn.h builds the kernel.

#include <functional>

#include "core/graph/op.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

/// Attention or its gradient, in the terms of cuDNN.
struct Attention {
  enum class Role : uint8_t {
    queries,
    keys,
    values,
    y,
    statistics,  ///< The log of each row's sum of exp.
    dy,
    bias,
    // int32, for each sequence. The causal diagonal ends at the last query and the last key.
    query_lengths,
    key_lengths,
    // A ragged batch is one sample, whose sequences follow one another. These int32 lists say at
    // which element each starts in an operand and its gradient, and where the last ends.
    query_starts,
    key_starts,
    value_starts,
    y_starts,
    statistic_starts,
    // int64 scalars for dropout, which draws from cuDNN's own Philox streams.
    seed,
    offset,
  };

  struct Heads {
    Role role = Role::queries;  ///< Of a gradient: what it is the gradient of.
    DType dtype = DType::float16;
    Shape shape;
    Strides strides;

    auto operator<=>(const Heads&) const = default;
  };

  /// The position of an input, if it has one in that role.
  std::optional<size_t> find(Role role) const;
  const Heads& input(Role role) const { return inputs[find(role).value()]; }
  bool is_ragged() const { return find(Role::query_starts).has_value(); }

  bool is_gradient = false;
  bool is_causal = false;
  int64_t window = 0;
  double scale = 1;
  double dropout = 0;
  std::vector<Heads> inputs;
  std::vector<Heads> outputs;

  auto operator<=>(const Attention&) const = default;
};

/// How cuDNN is told which keys a query sees.
enum class Masking : uint8_t {
  native,   ///< By windows and lengths, whose hidden blocks it skips.
  as_bias,  ///< By a bias with a row for each query.
};

/// Whether the call is of attention or its gradient, and one for cuDNN: on 16-bit floats, with
/// heads whose widths are multiples of 8, and with no empty operand.
bool is_attention(const Call& call);

/// Traces such a call as the operands that cuDNN needs, and an op that `is_lowered_attention`.
Tensors lower_attention(const Op& op, const Tensors& operands, Masking masking);

/// The calls that cuDNN must take for that. With dropout they are both directions, since those must
/// draw the same numbers.
std::vector<Call> lowered_calls(const Call& call, Masking masking);

bool is_lowered_attention(const Call& call);

/// Gives every operand the layout that cuDNN always takes. With `keeps_views`, queries, keys and
/// values stay where they are if their rows are contiguous and aligned.
void choose_attention_layouts(Call& call, bool keeps_views);

/// Whether results with gaps are worth asking cuDNN about.
bool may_write_views(const Call& call);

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
#pragma GCC visibility pop
