#pragma once

// The table of ONNX operators. Each is lowered to tutti's ops, and so needs no kernel or gradient
// of its own. operators/ has a file for each family.

#include <functional>

#include "core/ops/ops.h"
#include "io/onnx/import/node_view.h"

namespace tutti::onnx_import {

/// A node's outputs, in order. Those that the node does not want may be left undefined.
struct Results {
  Results(const Tensor& only) : values{only} {}
  Results(const OnnxValue& only) : values{only} {}
  Results(const Tensors& all) : values(all.begin(), all.end()) {}
  Results(OnnxValues all) : values(std::move(all)) {}

  OnnxValues values;
};

struct Operator {
  enum class Gradient : bool { no, yes };

  std::string_view name;
  std::function<Results(NodeView&)> lower;
  Gradient gradient = Gradient::yes;
  /// The float inputs that configure it, and are not weights.
  std::vector<size_t> settings;
  std::string_view limits;  ///< For the manual.
};
using Operators = std::vector<Operator>;
inline constexpr auto kNoGradient = Operator::Gradient::no;

struct Family {
  std::string_view name;
  Operators operators;
};

const std::vector<Family>& families();
/// Null if ONNX's own domain has no such operator, or tutti does not support it.
const Operator* find_operator(std::string_view name);
/// The table as Markdown.
std::string describe_operators();

Operators activations();
Operators arithmetic();
Operators arrangement();
Operators control_flow();
Operators generators();
Operators indexing();
Operators losses();
Operators normalizations();
Operators products();
Operators quantization();
Operators recurrences();
Operators reductions();
Operators resampling();
Operators transformers();
Operators windows();

// What several families need

/// [0, 1, ..., count - 1] along one of `rank` axes.
Tensor positions(int64_t count, int axis, int rank);
/// A host vector along one of `rank` axes.
Tensor along(const std::vector<double>& values, DType dtype, int axis, int rank);
/// The axes from `first` to `rank - 1`.
Axes axes_from(int first, int rank);
/// The sizes of the axes from `first` up to, but not including, `last`.
Shape sizes_of(const Tensor& x, int first, int last = kMaxRank);
Shape joined(Shape head, const Shape& tail);

/// The square root of a sum of squares. Its gradient at 0 is 0, as for PyTorch's norms and `std`.
Tensor root_of_squares(const Tensor& total);
/// The coordinates [rank, count] in x of row-major positions.
Tensor coordinates_of(const Tensor& positions, const Tensor& x);
/// Either of ONNX's losses, over the targets for which a mask that broadcasts to them is true.
Tensor classification_loss(NodeView& node, const Tensor& is_counted);
/// Reverses the first `lengths[n]` steps of each sequence n.
Tensor reversed_within(const Tensor& x, int time_axis, int batch_axis, const Tensor& lengths);
/// The pieces of x along an axis, which their sizes must fill.
Tensors split(const NodeView& node, const Tensor& x, int axis, const Shape& sizes);

}  // namespace tutti::onnx_import
