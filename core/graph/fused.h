#pragma once

// The loop IR: what kernel fusion (core/compile/loops/) makes, and what each back end renders.

#include <span>
#include <string_view>
#include <variant>

#include "core/base/layout.h"
#include "core/base/scalar_op.h"

namespace tutti::op {

/// One loop over `shape` that does the work of several `Map`s and `Reduce`s. Every operand has that
/// shape. A *row* is the elements that differ only along `reduced_axes`. Instructions may read a
/// reduction of their own row, as norms and softmax do, and then take several *passes* over it.
///
/// A result for each element may alias an operand with the same layout. So a kernel writes it in
/// the last pass, once it has finished reading that element.
struct Fused {
  static constexpr std::string_view kName = "fused";
  static constexpr int kMaxOperands = 40;  ///< Inputs and results together.
  static constexpr int kMaxInstructions = 160;

  struct Load {
    int input;
    bool operator==(const Load&) const = default;
  };
  /// An indexed load, as `op::Gather` does it. The input shows entry 0 of an axis with `size`
  /// entries, `stride` apart, and the instruction `index` says which to read.
  struct Gather {
    int input;
    int index;
    int64_t size;
    int64_t stride;
    bool operator==(const Gather&) const = default;
  };
  /// The words of an `op::RandomBits`, whose three operands are the inputs from `key` on. The
  /// layout gives each element's word.
  struct Random {
    int key;
    uint64_t site;
    Layout layout;
    bool operator==(const Random&) const = default;
  };
  struct Apply {
    ScalarOp scalar;
    std::vector<int> operands;
    bool operator==(const Apply&) const = default;
  };
  /// Over the row.
  struct Reduce {
    Reduction reduction;
    int operand;
    bool operator==(const Reduce&) const = default;
  };
  struct Instruction {
    DType dtype;
    std::variant<Load, Gather, Random, Scalar, Apply, Reduce> action;

    /// The earlier instructions that it reads.
    std::span<const int> operands() const;
    bool operator==(const Instruction&) const = default;
  };
  struct Result {
    int instruction;
    bool is_per_row = false;  ///< Then the reduced axes have size 1.
    bool operator==(const Result&) const = default;
  };

  /// The instruction's action if it is of that kind, or else null.
  template <typename Action>
  const Action* action(int instruction) const {
    return std::get_if<Action>(&instructions[instruction].action);
  }
  int input_count() const;
  Shape row_shape() const;
  /// For each instruction, how many passes over the row must end before its value is known.
  std::vector<int> passes_before() const;
  int pass_count() const;
  bool operator==(const Fused&) const = default;

  Shape shape;
  Axes reduced_axes;
  std::vector<Instruction> instructions;
  std::vector<Result> results;
};

/// Independent loops in one launch (horizontal fusion), as a multi-tensor optimiser has them. Its
/// operands are those of each loop in turn, and so are its results.
struct FusedGroup {
  static constexpr std::string_view kName = "fused_group";
  /// A CUDA kernel's parameters have room for 512 pointers.
  static constexpr int kMaxOperands = 500;

  std::vector<Fused> loops;
  bool operator==(const FusedGroup&) const = default;
};

}  // namespace tutti::op
