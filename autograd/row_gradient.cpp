#include "autograd/row_gradient.h"

#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// The rows of the gradient of one lookup: whole rows that are added to zeros.
std::optional<RowGradient> scattered_rows(Trace& trace, const Node& node) {
  const Graph& graph = trace.graph();
  if (node.op != Op(op::Scatter{0, true})) return std::nullopt;
  const std::optional<Scalar> start = graph.uniform_constant(node.inputs[0]);
  const Node& spread = graph.producer(node.inputs[1]);
  const Tensor index =
      trace.tensor(is<op::Broadcast>(spread.op) ? spread.inputs[0] : node.inputs[1]);
  const Tensor values = trace.tensor(node.inputs[2]);
  if (!start || start->real() != 0 || index.size(0) != values.size(0) ||
      index.count() != index.size(0)) {
    return std::nullopt;
  }
  return RowGradient{cast(flatten(index), DType::int64), values};
}

}  // namespace

std::optional<RowGradient> as_rows(const Tensor& gradient) {
  if (Trace::current() == nullptr || !gradient.is_traced()) return std::nullopt;
  Trace& trace = *Trace::current();
  Tensors rows;
  Tensors values;
  for (Values open{trace.value(gradient)}; !open.empty();) {
    const Node node = trace.graph().producer(open.back());
    open.pop_back();
    if (node.op == Op(op::Map{ScalarOp::add, gradient.dtype()})) {
      open.insert(open.end(), node.inputs.rbegin(), node.inputs.rend());
      continue;
    }
    const std::optional<RowGradient> lookup = scattered_rows(trace, node);
    if (!lookup) return std::nullopt;
    rows.push_back(lookup->rows);
    values.push_back(lookup->values);
  }
  return RowGradient{concat(rows), concat(values)};
}

}  // namespace tutti
