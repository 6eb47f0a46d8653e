#pragma once

// A loop whose body is traced and compiled once, like `jax.lax.scan`. Its definition is the
// unrolled loop, which is what derivatives and ONNX export see.

#include "core/graph/composite.h"
#include "core/graph/function.h"

namespace tutti::op {

/// It takes `carries` first values, then `sequences` tensors [T, ...], then any invariants. The
/// body takes the same with one step of each sequence, and gives the next carries and then its
/// outputs. The results are the last carries, and each output stacked to [T, ...].
struct Scan final : DescriptorOf<Scan> {
  static constexpr std::string_view kName = "scan";
  enum class Direction : uint8_t { forward, reverse };

  Scan(Function step, int carry_count, int sequence_count, Direction order = Direction::forward);
  auto attributes() const { return std::tie(body, carries, sequences, direction); }

  bool decomposes_in_half() const override { return true; }
  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;

  /// The same loop around another body.
  Scan with_body(Function step) const { return {std::move(step), carries, sequences, direction}; }
  int first_invariant() const { return carries + sequences; }
  int64_t length(const TensorTypes& operands) const { return operands[carries].shape[0]; }
  /// The types of the body's arguments.
  TensorTypes step_types(TensorTypes operands) const;
  /// The position in the sequences of iteration `i` of `length`.
  int64_t position(int64_t i, int64_t length) const {
    return direction == Direction::forward ? i : length - 1 - i;
  }

  std::shared_ptr<const Function> body;
  int carries;
  int sequences;
  Direction direction;
};

}  // namespace tutti::op
