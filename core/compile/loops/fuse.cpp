// Kernel fusion: partitions the maps and reductions into loops, cuts between those, and here writes
// each in the loop IR.

#include <algorithm>
#include <map>

#include "core/compile/loops/cut.h"
#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

using op::Fused;

class Fuser {
 public:
  Fuser(const Graph& source, const Backend& backend)
      : source_(source),
        backend_(backend),
        partition_(fusion::partition(source, backend)),
        cut_(fusion::cut(source, partition_, backend)),
        must_exist_(source, false),
        translated_(source) {
    for (const Value result : source.results()) must_exist_[source.viewed(result)] = true;
    for (int n = 0; n < source.size(); ++n) {
      const Node& node = source.nodes[n];
      if (partition_.is_fusible[n] || (is_view(node.op) && !is<op::Broadcast>(node.op))) continue;
      for (const Value input : node.inputs) must_exist_[source.viewed(input)] = true;
    }
  }

  Graph run() && {
    for (int unit = 0; unit < std::ssize(partition_.units); ++unit) {
      if (!partition_.units[unit].is_loop) {
        emit_node(partition_.units[unit].members[0]);
      } else if (!cut_.computed[unit].empty()) {
        emit_loop(unit);
      }
    }
    carry_interface(source_, graph_, [this](Value value) { return translate(value); });
    return std::move(graph_);
  }

 private:
  struct Draft {
    int append(DType dtype, decltype(Fused::Instruction::action) action) {
      fused.instructions.push_back({dtype, std::move(action)});
      return static_cast<int>(fused.instructions.size()) - 1;
    }

    int unit;
    Fused fused;
    Values inputs;
    std::map<Value, int> instruction_of;
    /// What the cut has left of a loop's operands and instructions.
    int64_t room = 0;
  };

  /// Views are emitted when first read, since a loop may have moved above them.
  Value translate(Value value) {
    if (!translated_[value].defined()) emit_node(value.node);
    return translated_[value];
  }

  void emit_node(int n) {
    Node node = source_.nodes[n];
    for (Value& input : node.inputs) input = translate(input);
    const auto results = static_cast<int>(node.types.size());
    const int added = graph_.add(std::move(node)).node;
    for (int i = 0; i < results; ++i) translated_[Value{n, i}] = {added, i};
  }

  /// Nothing if the view would need a copy.
  std::optional<Value> emit_view(const Op& view, Value x) {
    const TensorType type = graph_.type(x);
    const std::optional<Layout> layout = view_layout(view, type.shape, graph_.layout(x));
    if (!layout) return std::nullopt;
    return graph_.add({view, {x}, result_types(view, {type}), {*layout}, graph_.producer(x).site});
  }

  /// The views that lead from `source_.viewed(value)` to the value, applied to x instead.
  std::optional<Value> emit_views_of(Value value, Value x) {
    const Node& node = source_.producer(value);
    if (!is_view(node.op)) return x;
    const std::optional<Value> inner = emit_views_of(node.inputs[0], x);
    return inner ? emit_view(node.op, *inner) : std::nullopt;
  }

  /// Takes an operand for each element, for each row or for the whole loop.
  int add_input(Draft& draft, Value x) {
    const Shape& shape = draft.fused.shape;
    if (graph_.type(x).shape != shape) {
      const Shape row =
          graph_.type(x).count() == 1 ? Shape(shape.size(), 1) : draft.fused.row_shape();
      x = emit_view(op::Broadcast{shape}, emit_view(op::Reshape{row}, x).value()).value();
    }
    draft.inputs.push_back(x);
    return static_cast<int>(draft.inputs.size()) - 1;
  }

  int load(Draft& draft, Value x) {
    const DType dtype = graph_.type(x).dtype;
    return draft.append(dtype, Fused::Load{add_input(draft, x)});
  }

  /// Gathers or draws a value inside the loop, if nothing else needs it in memory.
  std::optional<int> produce(Draft& draft, Value value) {
    const Node& node = source_.producer(source_.viewed(value));
    const auto& [dtype, shape] = source_.type(value);
    if (!is<op::Gather, op::RandomBits>(node.op) || must_exist_[source_.viewed(value)] ||
        draft.room < 2 || !backend_.fuses(source_.call(node))) {
      return std::nullopt;
    }
    draft.room -= 2;
    if (const auto* bits = op_cast<op::RandomBits>(node.op)) {
      if (shape != draft.fused.shape || source_.type(node.inputs[2]).rank() > 0)
        return std::nullopt;
      const auto key = static_cast<int>(draft.inputs.size());
      for (const Value input : node.inputs) add_input(draft, translate(input));
      return draft.append(dtype, Fused::Random{key, bits->site, source_.layout(value)});
    }
    const int axis = std::get<op::Gather>(node.op).axis;
    const auto [type, layout] = source_.call(node).inputs[0];
    if (type.count() == 0) return std::nullopt;
    const Value entry = emit_view(op::Slice{axis, 0, 1, 1}, translate(node.inputs[0])).value();
    const std::optional<Value> table =
        emit_views_of(value, emit_view(op::Broadcast{node.types[0].shape}, entry).value());
    const std::optional<Value> index = emit_views_of(value, translate(node.inputs[1]));
    if (!table || !index) return std::nullopt;
    return draft.append(dtype, Fused::Gather{add_input(draft, *table), load(draft, *index),
                                             type.shape[axis], layout.strides[axis]});
  }

  int compute(Draft& draft, const Node& node) {
    std::vector<int> operands;
    for (const Value input : node.inputs) operands.push_back(fetch(draft, input));
    if (const auto* reduce = op_cast<op::Reduce>(node.op))
      return draft.append(node.types[0].dtype, Fused::Reduce{reduce->reduction, operands[0]});
    return draft.append(node.types[0].dtype,
                        Fused::Apply{std::get<op::Map>(node.op).scalar, std::move(operands)});
  }

  int fetch(Draft& draft, Value value) {
    if (partition_.unit_behind(source_, value) == draft.unit) value = source_.viewed(value);
    if (const auto known = draft.instruction_of.find(value); known != draft.instruction_of.end())
      return known->second;
    std::optional<int> instruction;
    if (cut_.computed[draft.unit].contains(value.node)) {
      instruction = compute(draft, source_.producer(value));
    } else if (const std::optional<Scalar> number = source_.uniform_constant(value)) {
      instruction = draft.append(source_.type(value).dtype, *number);
    } else {
      instruction = produce(draft, value);
    }
    return draft.instruction_of[value] = instruction ? *instruction : load(draft, translate(value));
  }

  /// How many more operands a loop has room for, if it loads all that it does not compute.
  int64_t room_in(const std::set<int>& computed, size_t results) const {
    std::set<Value> loaded;
    for (const int n : computed) {
      for (const Value input : source_.nodes[n].inputs) {
        if (!computed.contains(input.node) && !source_.uniform_constant(input))
          loaded.insert(input);
      }
    }
    return Fused::kMaxOperands - static_cast<int64_t>(loaded.size() + results);
  }

  void emit_loop(int unit) {
    const fusion::Unit& loop = partition_.units[unit];
    const std::set<int>& computed = cut_.computed[unit];
    Values stored;
    bool has_rows = false;
    for (const int n : computed) {
      if (partition_.unit_of[n] == unit && cut_.is_stored[Value{n}]) stored.push_back({n});
      has_rows |= is_per_row(source_.nodes[n], loop);
    }
    Draft draft{unit, {loop.shape, has_rows ? loop.reduced_axes.value() : Axes()}};
    draft.room = room_in(computed, stored.size());
    Node fused{.site = source_.nodes[loop.members[0]].site};
    for (const Value value : stored) {
      const Node& node = source_.producer(value);
      draft.fused.results.push_back({fetch(draft, value), is_per_row(node, loop)});
      const Shape shape = is_per_row(node, loop) ? draft.fused.row_shape() : loop.shape;
      fused.types.push_back({node.types[0].dtype, shape});
      fused.layouts.push_back(
          shape == node.types[0].shape
              ? node.layouts[0]
              : view_layout(op::Reshape{shape}, node.types[0].shape, node.layouts[0]).value());
    }
    fused.op = std::move(draft.fused);
    fused.inputs = std::move(draft.inputs);
    Value result = graph_.add(std::move(fused));
    for (const Value value : stored) {
      const Shape& shape = source_.type(value).shape;
      translated_[value] = graph_.type(result).shape == shape
                               ? result
                               : emit_view(op::Reshape{shape}, result).value();
      ++result.result;
    }
  }

  static bool is_per_row(const Node& node, const fusion::Unit& loop) {
    return is<op::Reduce>(node.op) || node.types[0].shape != loop.shape;
  }

  const Graph& source_;
  const Backend& backend_;
  fusion::Partition partition_;
  fusion::Cut cut_;
  ValueMap<bool> must_exist_;  ///< Whether something other than a loop reads it, or any repeats it.
  Graph graph_;
  ValueMap<Value> translated_;
};

}  // namespace

Graph fuse(const Graph& graph, const Backend& backend) {
  // Constants that became immediates are left without readers, and so is what loops now produce.
  return without_dead_nodes(Fuser(graph, backend).run());
}

}  // namespace tutti
