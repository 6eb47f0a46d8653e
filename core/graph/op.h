#pragma once

// Everything that a node of the graph can be. Ops hold attributes only: axes are not negative,
// operands are already broadcast, and nothing has a default. Use the functions of core/ops/ops.h.

#include <optional>
#include <string_view>
#include <variant>

#include "core/base/scalar_op.h"
#include "core/base/window.h"
#include "core/graph/composite.h"
#include "core/graph/function.h"
#include "core/graph/fused.h"
#include "core/graph/tensor.h"
#include "core/graph/variable.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti {

class Routine;
struct ChainBody;

enum class Pooling : uint8_t { max, average };

/// What a kernel does to its result before storing it. Only the compiler sets one, where
/// `Backend::absorbs` agrees.
struct Epilogue {
  bool adds_bias = false;    ///< A further operand [N], along the result's last axis.
  bool adds_matrix = false;  ///< A last operand of the result's type, which the result may alias.
  bool operator==(const Epilogue&) const = default;
};

namespace op {

// Sources

/// The program's argument number `index`.
struct Input {
  static constexpr std::string_view kName = "input";
  int index;
  TensorType type;
  Layout layout;
  bool operator==(const Input&) const = default;
};

/// A variable's value as the program starts.
struct State {
  static constexpr std::string_view kName = "state";
  Variable variable;
  bool operator==(const State&) const = default;
};

/// Row-major data on the host.
struct Constant {
  static constexpr std::string_view kName = "constant";
  Tensor data;
  /// Single elements compare by value, and anything larger by address.
  bool operator==(const Constant& other) const;
};

/// int64 [0, 1, ..., count - 1].
struct Iota {
  static constexpr std::string_view kName = "iota";
  int64_t count;
  bool operator==(const Iota&) const = default;
};

/// (seed, step, first) -> uint32[count]: words `first` onwards of the stream that the seed, the
/// step and the site name. The operands are int64 scalars, but `first` may be a vector, with an
/// entry for each of as many equal rows. See core/base/philox.h.
struct RandomBits {
  static constexpr std::string_view kName = "random_bits";
  int64_t count;
  uint64_t site;
  bool operator==(const RandomBits&) const = default;
};

// Views: they move no data.

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  Shape shape;
  bool operator==(const Reshape&) const = default;
};

/// Axis i of the result is axis `order[i]` of the operand.
struct Transpose {
  static constexpr std::string_view kName = "transpose";
  Axes order;
  bool operator==(const Transpose&) const = default;
};

/// Repeats axes of size 1. The rank stays.
struct Broadcast {
  static constexpr std::string_view kName = "broadcast";
  Shape shape;
  bool operator==(const Broadcast&) const = default;
};

/// Elements `start + i * step` along one axis, for i below `count`. The step may be negative.
struct Slice {
  static constexpr std::string_view kName = "slice";
  int axis;
  int64_t start;
  int64_t count;
  int64_t step;
  bool operator==(const Slice&) const = default;
};

// Primitives

/// One scalar op on each element of operands of one shape.
struct Map {
  static constexpr std::string_view kName = "map";
  ScalarOp scalar;
  DType result;
  bool operator==(const Map&) const = default;
};

/// (x, fill) -> `size` elements along one axis, of which the slice (start, step) is x and the rest
/// are the scalar `fill`. It is the transpose of `Slice`.
struct Pad {
  static constexpr std::string_view kName = "pad";
  int axis;
  int64_t start;
  int64_t size;
  int64_t step;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  static constexpr std::string_view kName = "concat";
  int axis;
  bool operator==(const Concat&) const = default;
};

/// (x, index) -> out[.., i, ..] = x[.., index[.., i, ..], ..]. The other axes have equal sizes.
/// A negative index counts from the end.
struct Gather {
  static constexpr std::string_view kName = "gather";
  int axis;
  bool operator==(const Gather&) const = default;
};

/// (x, index, updates) -> x, with each update added or written where `Gather` would have read it.
/// Of several that are written to one place, the last stays. The result may alias x. Where
/// `Backend::absorbs` agrees, 16-bit updates go into float32.
struct Scatter {
  static constexpr std::string_view kName = "scatter";
  int axis;
  bool adds;
  bool operator==(const Scatter&) const = default;
};

/// The reduced axes, in rising order, stay with size 1.
struct Reduce {
  static constexpr std::string_view kName = "reduce";
  Reduction reduction;
  Axes axes;
  bool operator==(const Reduce&) const = default;
};

/// The int64 position of the first maximum or minimum, or of the first NaN. The axis stays.
struct ArgReduce {
  static constexpr std::string_view kName = "arg_reduce";
  Reduction reduction;
  int axis;
  bool operator==(const ArgReduce&) const = default;
};

/// Each element is the sum of itself and those before it along the axis.
struct CumulativeSum {
  static constexpr std::string_view kName = "cumulative_sum";
  int axis;
  bool operator==(const CumulativeSum&) const = default;
};

/// The int64 positions that put the elements along an axis in order. Equal ones keep their order,
/// and a NaN is the largest of all.
struct ArgSort {
  static constexpr std::string_view kName = "arg_sort";
  int axis;
  bool descending;
  bool operator==(const ArgSort&) const = default;
};

/// float32 [N] -> the int32 positions, in rising order, of the `count` largest magnitudes. A NaN is
/// the largest of all, and of equal ones the first win.
struct Largest {
  static constexpr std::string_view kName = "largest";
  int64_t count;
  bool operator==(const Largest&) const = default;
};

/// [..., M, K] x [..., K, N], with equal leading axes.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  Epilogue epilogue;
  bool operator==(const MatMul&) const = default;
};

/// (x [N, C, ...], weight [O, C / groups, ...]) -> y [N, O, ...], over 1 to 3 spatial axes.
struct Conv {
  static constexpr std::string_view kName = "conv";
  Window window;
  int64_t groups;
  bool operator==(const Conv&) const = default;
};

/// (dy, weight) -> dx
struct ConvInputGrad {
  static constexpr std::string_view kName = "conv_input_grad";
  Conv conv;
  Shape input_shape;
  bool operator==(const ConvInputGrad&) const = default;
};

/// (x, dy) -> dweight
struct ConvWeightGrad {
  static constexpr std::string_view kName = "conv_weight_grad";
  Conv conv;
  bool operator==(const ConvWeightGrad&) const = default;
};

/// x [N, C, ...] -> y. An average counts padding as zeros. A maximum ignores it, and has a second
/// result: the int32 row-major spatial position of each window's first maximum, or last NaN.
struct Pool {
  static constexpr std::string_view kName = "pool";
  Pooling pooling;
  Window window;
  bool operator==(const Pool&) const = default;
};

/// dy -> dx for an average, and (dy, positions) -> dx for a maximum.
struct PoolGrad {
  static constexpr std::string_view kName = "pool_grad";
  Pool pool;
  Shape input_shape;
  bool operator==(const PoolGrad&) const = default;
};

/// Calls code from outside the back end: a collective, or a user's kernel. See
/// core/graph/routine.h.
struct CallOut {
  static constexpr std::string_view kName = "call_out";
  std::shared_ptr<const Routine> routine;
  bool operator==(const CallOut&) const = default;
};

/// Takes all the results of an asynchronous `CallOut`, and gives them back once they are written.
struct Await {
  static constexpr std::string_view kName = "await";
  std::shared_ptr<const Routine> routine;
  bool operator==(const Await&) const = default;
};

/// Several kernels that take the batch a chunk at a time. See core/graph/chain.h.
struct Chain {
  static constexpr std::string_view kName = "chain";
  std::shared_ptr<const ChainBody> body;
  bool operator==(const Chain&) const = default;
};

}  // namespace op

using Op = std::variant<op::Input, op::State, op::Constant, op::Iota, op::RandomBits, op::Reshape,
                        op::Transpose, op::Broadcast, op::Slice, op::Map, op::Pad, op::Concat,
                        op::Gather, op::Scatter, op::Reduce, op::ArgReduce, op::CumulativeSum,
                        op::ArgSort, op::Largest, op::MatMul, op::Conv, op::ConvInputGrad,
                        op::ConvWeightGrad, op::Pool, op::PoolGrad, op::CallOut, op::Await,
                        op::Composite, op::Fused, op::FusedGroup, op::Chain>;

/// The op as the given kind, which may be a composite's descriptor, or else null.
template <typename Kind>
const Kind* op_cast(const Op& op) {
  if constexpr (std::derived_from<Kind, CompositeDescriptor>) {
    const auto* composite = std::get_if<op::Composite>(&op);
    return composite != nullptr ? dynamic_cast<const Kind*>(&**composite) : nullptr;
  } else {
    return std::get_if<Kind>(&op);
  }
}

/// Whether the op is any of the given kinds.
template <typename... Kinds>
bool is(const Op& op) {
  return ((op_cast<Kinds>(op) != nullptr) || ...);
}

inline bool is_stored(const Op& op) { return is<op::Input, op::State, op::Constant>(op); }
inline bool is_view(const Op& op) {
  return is<op::Reshape, op::Transpose, op::Broadcast, op::Slice>(op);
}
inline bool is_composite(const Op& op) { return is<op::Composite>(op); }

/// The name for errors and profiles: "matmul", or for a map its scalar op's, such as "add".
std::string name_of(const Op& op);

/// The types of an op's results. Throws, naming the op and the rule, if the operands do not fit.
TensorTypes result_types(const Op& op, const TensorTypes& operands);

/// The layout of a view of an operand, or nothing for a reshape that needs a copy.
std::optional<Layout> view_layout(const Op& view, const Shape& shape, const Layout& layout);

struct Operand {
  TensorType type;
  Layout layout;
};

/// What a back end sees of a node. Pointers given to kernels already include the layouts' offsets.
struct Call {
  Op op;
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  /// Whether a float32 matmul or convolution may round its operands, no more than to bfloat16.
  bool may_round = false;
  /// In a loop's body, the inputs that are the same in every iteration.
  std::vector<size_t> invariant_inputs;
};

/// The calls of a `FusedGroup`'s loops. Any other call is its own only part.
std::vector<Call> parts_of(const Call& call);

/// Gives every operand and result the layout NHWC.
void choose_channels_last(Call& call);

}  // namespace tutti
#pragma GCC visibility pop
