#include <map>
#include <set>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/ops/composites/scan.h"

namespace tutti {
namespace {

/// The order of the first operand that has all its elements and is not row-major. A convolution's
/// choice thus spreads through the norms and activations after it, to the next convolution.
Axes inherited_order(const Call& call) {
  const size_t rank = call.outputs[0].type.shape.size();
  for (const auto& [type, layout] : call.inputs) {
    if (type.shape.size() != rank || distinct_count(type.shape, layout.strides) != type.count()) {
      continue;
    }
    if (Axes order = memory_order(type.shape, layout.strides); order != all_axes(rank))
      return order;
  }
  return all_axes(rank);
}

class LayoutAssigner {
 public:
  LayoutAssigner(const Graph& source, const Backend& backend, bool inherit)
      : source_(source), backend_(backend), inherit_(inherit), translated_(source) {}

  Graph run() && {
    for (int n = 0; n < source_.size(); ++n) {
      Node node = source_.nodes[n];
      node.inputs = translated_[node.inputs];
      assign(node);
      const auto results = static_cast<int>(node.types.size());
      const int added = graph_.add(std::move(node)).node;
      for (int i = 0; i < results; ++i) translated_[Value{n, i}] = {added, i};
    }
    carry_interface(source_, graph_,
                    [this](Value value) { return own_buffer(translated_[value]); });
    return std::move(graph_);
  }

 private:
  void assign(Node& node) {
    if (const auto* input = std::get_if<op::Input>(&node.op)) {
      node.layouts = {input->layout};
    } else if (is_view(node.op)) {
      assign_view(node);
    } else {
      assign_kernel(node);
    }
  }

  void assign_view(Node& node) {
    Value& x = node.inputs[0];
    const Shape shape = graph_.type(x).shape;
    if (!view_layout(node.op, shape, graph_.layout(x))) x = copy_as(x, row_major(shape).strides);
    node.layouts = {*view_layout(node.op, shape, graph_.layout(x))};
  }

  void assign_kernel(Node& node) {
    Call call = graph_.call(node);
    if (is<op::Map, op::Reduce, op::Pad, op::Concat>(node.op)) {
      Operand& result = call.outputs[0];
      if (inherit_) result.layout = dense_layout(result.type.shape, inherited_order(call));
    } else if (is<op::CallOut, op::Scan>(node.op)) {
      for (auto& [type, layout] : call.inputs) {
        // A scan's body is compiled for arguments that have no offset.
        const bool is_shifted = is<op::Scan>(node.op) && layout.offset != 0;
        if (is_shifted || !is_row_major(type.shape, layout.strides)) layout = row_major(type.shape);
      }
    } else if (!is_stored(node.op) && !is<op::Await>(node.op)) {
      backend_.choose_layouts(call);
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const auto& [type, wanted] = call.inputs[i];
      const Layout& given = graph_.layout(node.inputs[i]);
      if (wanted.offset != given.offset ||
          !same_strides(type.shape, wanted.strides, given.strides)) {
        node.inputs[i] = copy_as(node.inputs[i], wanted.strides);
      }
    }
    for (const Operand& output : call.outputs) node.layouts.push_back(output.layout);
  }

  Value copy(Value x, const Layout& layout) {
    const TensorType& type = graph_.type(x);
    return graph_.add(
        {op::Map{ScalarOp::cast, type.dtype}, {x}, {type}, {layout}, graph_.producer(x).site});
  }

  /// A forward and a backward kernel often want the same copy.
  Value copy_as(Value x, const Strides& strides) {
    Value& shared = copies_[{x, strides}];
    if (!shared.defined()) shared = copy(x, {strides});
    return shared;
  }

  Value own_buffer(Value x) {
    const TensorType& type = graph_.type(x);
    const Value owner = graph_.owner(x);
    const bool fills_owner = is_row_major(type.shape, graph_.layout(x).strides) &&
                             type.count() == graph_.type(owner).count();
    if (fills_owner && !is_stored(graph_.producer(owner).op) && claimed_.insert(owner).second) {
      return x;
    }
    return copy(x, row_major(type.shape));
  }

  const Graph& source_;
  const Backend& backend_;
  bool inherit_;
  Graph graph_;
  ValueMap<Value> translated_;
  std::map<std::pair<Value, Strides>, Value> copies_;
  std::set<Value> claimed_;
};

}  // namespace

Graph assign_layouts(const Graph& graph, const Backend& backend, bool inherit) {
  return LayoutAssigner(graph, backend, inherit).run();
}

}  // namespace tutti
