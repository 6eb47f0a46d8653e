#pragma once

// A builder of CUDA kernel source. Shapes and strides go into it as constants, so its only
// parameters are pointers: in0, in1, ..., out0, out1, ..., workspace, fault and counters.

#include <fmt/core.h>

#include "core/graph/op.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti::cuda {

/// Threads in each block of each kernel.
inline constexpr int64_t kThreads = 256;
inline constexpr int64_t kWarp = 32;
inline constexpr size_t kMaxArguments = op::FusedGroup::kMaxOperands + 3;

struct KernelSource {
  std::string name;  ///< Different for each text.
  std::string text;  ///< One `extern "C"` kernel, to follow `prelude()`.
};

/// One launch.
struct Stage {
  KernelSource source;
  int64_t blocks = 0;
};

/// prelude.cuh, and two functions for each scalar op, such as `real_add` and `whole_add`.
const std::string& prelude();

/// 32 hexadecimal digits that depend on every byte.
std::string fingerprint(std::string_view bytes);

/// The type in which a kernel holds an element in a register.
DType wide(DType dtype);
std::string_view type_name(DType dtype);
/// A literal of the register type.
std::string literal(Scalar value, DType dtype);
/// The function that applies an op to operands of the register type.
std::string function_name(ScalarOp scalar, DType dtype);

/// Expressions for an index, one for each axis.
using Coordinates = std::vector<std::string>;
/// The expression for an element's distance from the first.
std::string offset(const Operand& operand, const Coordinates& coordinates);

class KernelWriter {
 public:
  /// The kernel has the type `Index`, which is wide enough for every operand of the call.
  explicit KernelWriter(const Call& call);

  /// Adds a line. One that ends with '{' opens a block.
  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    add(fmt::format(format, std::forward<Arguments>(arguments)...));
  }
  int depth() const { return depth_; }
  /// Closes blocks until so many are open.
  void close_to(int depth);

  /// Declares the coordinates of the position `flat` among the elements of `shape`, whose axes are
  /// walked in `order`, outermost first. The last of them moves in steps of `width`.
  Coordinates unravel(std::string_view flat, const Shape& shape, const Axes& order,
                      int64_t width = 1);
  /// Gives each thread one element of `shape`, or `width` neighbours, and ends those left over.
  Coordinates one_thread_each(const Shape& shape, const Axes& order, int64_t width = 1);
  /// The same in an operand's memory order, so that the writes are coalesced.
  Coordinates one_thread_each(const Operand& operand);
  void set_blocks(int64_t blocks) { blocks_ = blocks; }

  Stage finish(std::string_view kind);

 private:
  void add(const std::string& text);

  std::string parameters_;
  std::string body_;
  int depth_ = 1;
  int64_t blocks_ = 1;
};

}  // namespace tutti::cuda
#pragma GCC visibility pop
