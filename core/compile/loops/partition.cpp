// Roots that share a large operand, or feed one another, go into one loop. Each unit has a position
// among the nodes. A root may join a loop if it can move up to the loop or the loop down to it,
// which rules out cycles without a search.

#include "core/compile/loops/partition.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "core/compile/cost.h"

namespace tutti::fusion {
namespace {

using op::Fused;

/// A map of so many simple ops is not worth a loop's result of its own.
constexpr int kCheapInstructions = 4;

/// What a root or an inlined map computes, down to roots and other stored values.
struct Expression {
  void absorb(const Expression& part) {
    leaves.insert(part.leaves.begin(), part.leaves.end());
    instructions += part.instructions;
    work += part.work;
  }

  /// Whether it takes, with so many results, at most 1 / `divisor` of what a loop may hold.
  bool fits(size_t results, int divisor = 1) const {
    const auto operands = static_cast<int>(leaves.size() + results);
    return operands * divisor <= Fused::kMaxOperands &&
           (instructions + operands) * divisor <= Fused::kMaxInstructions;
  }

  std::set<Value> leaves;
  int instructions = 0;  ///< An upper bound, leaves aside.
  int work = 0;
};

struct OpenUnit : Unit {
  Shape row_shape() const { return Fused{shape, reduced_axes.value_or(Axes())}.row_shape(); }

  int position = 0;
  bool has_readers = false;
  bool takes_passes = false;
  Expression total;
};

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

/// Whether a row is contiguous and stays in a cache between passes, and the rows are enough to keep
/// a device busy without splitting any.
bool suits_passes(const Operand& x, const Axes& reduced) {
  constexpr int64_t kLongestRow = 1 << 19;
  constexpr int64_t kShortRow = 1 << 13;
  constexpr int64_t kEnoughRows = 64;
  int64_t length = 1;
  for (const int axis : memory_order(x.type.shape, x.layout.strides)) {
    if (std::ranges::binary_search(reduced, axis)) {
      length *= x.type.shape[axis];
    } else if (length > 1 && x.type.shape[axis] > 1) {
      return false;
    }
  }
  return length <= (x.type.count() >= length * kEnoughRows ? kLongestRow : kShortRow);
}

class Partitioner {
 public:
  Partitioner(const Graph& graph, const Backend& backend)
      : graph_(graph),
        result_{.is_inlined = std::vector<bool>(graph.size()),
                .unit_of = std::vector(graph.nodes.size(), -1)},
        expressions_(graph.size()),
        last_loop_reading_(graph, -1) {
    for (const Node& node : graph.nodes) {
      result_.is_fusible.push_back(is<op::Map, op::Reduce>(node.op) &&
                                   graph.type(node.inputs[0]).count() > 0 &&
                                   backend.fuses(graph.call(node)));
    }
  }

  Partition run() && {
    choose_roots();
    for (int n = 0; n < graph_.size(); ++n) {
      const Op& op = graph_.nodes[n].op;
      if (!result_.is_inlined[n] && !is_view(op)) place(n);
      if (is_barrier(op)) last_barrier_ = n;
    }
    std::erase_if(units_, [](const Unit& unit) { return unit.members.empty(); });
    std::ranges::sort(units_, {}, &OpenUnit::position);
    for (OpenUnit& unit : units_) {
      for (const int member : unit.members) claim(member);
      unit.operands = static_cast<int>(unit.total.leaves.size() + unit.members.size());
      unit.instructions = unit.total.instructions + unit.operands;
      result_.units.push_back(std::move(unit));
    }
    return std::move(result_);
  }

 private:
  bool is_large(Value value) const {
    const Shape& shape = graph_.type(value).shape;
    return distinct_count(shape, graph_.layout(value).strides) == element_count(shape);
  }

  const TensorType& operand_of(int n) const { return graph_.type(graph_.nodes[n].inputs[0]); }
  int unit_behind(Value value) const { return result_.unit_behind(graph_, value); }

  void choose_roots() {
    std::vector<std::set<int>> readers(graph_.size());
    std::vector<bool> must_store(graph_.size());
    for (const Value result : graph_.results()) must_store[result.node] = true;
    for (int n = 0; n < graph_.size(); ++n) {
      for (const Value input : graph_.nodes[n].inputs) {
        readers[input.node].insert(n);
        if (!result_.is_fusible[n]) must_store[input.node] = true;
      }
    }
    for (int n = 0; n < graph_.size(); ++n) {
      if (!result_.is_fusible[n]) continue;
      const Node& node = graph_.nodes[n];
      const Expression& expression = expressions_[n] = expression_of(node);
      const auto large =
          std::ranges::count_if(expression.leaves, [&](Value leaf) { return is_large(leaf); });
      const bool is_cheap = large <= 1 && expression.work <= kCheapInstructions;
      // As a root, a downcast joins the loop of its operand, which can then store that instead.
      const DType dtype = node.types[0].dtype;
      const bool narrows = is_half(dtype) && size_of(dtype) < size_of(operand_of(n).dtype);
      // A reader may inline three operands, and must still fit a loop.
      result_.is_inlined[n] = is<op::Map>(node.op) && !must_store[n] && !narrows &&
                              (readers[n].size() == 1 || is_cheap) && expression.fits(1, 3);
    }
  }

  Expression expression_of(const Node& node) const {
    const auto* map = op_cast<op::Map>(node.op);
    const bool is_slow = map != nullptr && cost_of(map->scalar) > cost_of(ScalarOp::add);
    Expression expression{.instructions = 1, .work = is_slow ? kCheapInstructions + 1 : 1};
    for (const Value input : std::set(node.inputs.begin(), node.inputs.end())) {
      if (result_.is_inlined[input.node]) {
        expression.absorb(expressions_[input.node]);
      } else if (graph_.uniform_constant(input)) {
        ++expression.instructions;
      } else {
        expression.leaves.insert(input);
      }
    }
    return expression;
  }

  void place(int n) {
    const Node& node = graph_.nodes[n];
    const bool is_fusible = result_.is_fusible[n];
    const std::set<Value>& leaves = expressions_[n].leaves;
    const Values reads = is_fusible ? Values(leaves.begin(), leaves.end()) : node.inputs;
    int chosen = is_fusible ? loop_for(n, reads) : -1;
    if (chosen < 0) {
      chosen = static_cast<int>(units_.size());
      units_.push_back(
          {{.is_loop = is_fusible, .shape = is_fusible ? operand_of(n).shape : Shape()},
           /*position=*/n});
    }
    OpenUnit& unit = units_[chosen];
    result_.unit_of[n] = chosen;
    unit.members.push_back(n);
    unit.total.absorb(expressions_[n]);
    if (const auto* reduce = op_cast<op::Reduce>(node.op); reduce && !unit.reduced_axes) {
      unit.reduced_axes = reduce->axes;
      unit.takes_passes = suits_passes(graph_.call(node).inputs[0], reduce->axes);
    }
    if (is_fusible && !unit.has_readers && operand_of(n).shape == unit.shape)
      take_in_feeders(n, reads);
    for (const Value value : reads) {
      if (is_fusible) last_loop_reading_[value] = chosen;
      if (unit_behind(value) == chosen) continue;
      OpenUnit& producer = units_[unit_behind(value)];
      producer.has_readers = true;
      if (producer.position > unit.position) unit.position = n;
    }
  }

  /// Other loops that nothing but this root has read yet move down into its loop, as the gates of
  /// a recurrent cell do.
  void take_in_feeders(int root, const Values& reads) {
    const int chosen = result_.unit_of[root];
    OpenUnit& loop = units_[chosen];
    for (const Value value : reads) {
      const int other = unit_behind(value);
      OpenUnit& feeder = units_[other];
      if (other == chosen || !feeder.is_loop || feeder.has_readers || feeder.reduced_axes ||
          feeder.shape != loop.shape || !are_at_hand(root, reads, other)) {
        continue;
      }
      Expression total = loop.total;
      total.absorb(feeder.total);
      if (!total.fits(loop.members.size() + feeder.members.size())) continue;
      loop.total = std::move(total);
      loop.position = root;
      for (const int member : feeder.members) result_.unit_of[member] = chosen;
      loop.members.insert(loop.members.end(), feeder.members.begin(), feeder.members.end());
      std::ranges::sort(loop.members);
      feeder = {};
    }
  }

  /// Whether a value is one that the loop has for each row, with at most other axes of size 1.
  bool is_row_value(Value value, const OpenUnit& loop) const {
    for (const Shape row = squeezed(loop.row_shape()); squeezed(graph_.type(value).shape) == row;
         value = graph_.producer(value).inputs[0]) {
      const Node& node = graph_.producer(value);
      if (!is_view(node.op)) return is<op::Reduce>(node.op) || node.types[0].shape != loop.shape;
      if (!is<op::Reshape>(node.op)) break;
    }
    return false;
  }

  /// Inside a loop, only the current element and the current row's own values are available.
  bool are_at_hand(int root, const Values& reads, int candidate) const {
    const OpenUnit& loop = units_[candidate];
    return std::ranges::all_of(reads, [&](Value value) {
      if (unit_behind(value) != candidate) return true;
      if (operand_of(root).shape != loop.shape) return is_row_value(value, loop);
      const Node& node = graph_.producer(value);
      return is<op::Map>(node.op) || (loop.takes_passes && is<op::Broadcast>(node.op) &&
                                      graph_.type(node.inputs[0]).shape == loop.row_shape() &&
                                      is_row_value(node.inputs[0], loop));
    });
  }

  /// The latest loop that the root can join, of those with which it shares a large value and those
  /// whose reductions it reads, or -1.
  int loop_for(int root, const Values& reads) const {
    int best = -1;
    const auto consider = [&](int candidate) {
      if (candidate > best && can_join(root, reads, candidate)) best = candidate;
    };
    for (const Value value : reads) {
      // A loop that moved past a matmul for the sake of a small value would keep its large ones.
      const OpenUnit& producer = units_[unit_behind(value)];
      if (producer.reduced_axes && producer.position > last_barrier_) consider(unit_behind(value));
      if (!is_large(value)) continue;
      for (const int candidate : {result_.unit_of[value.node], last_loop_reading_[value]}) {
        if (candidate >= 0 && units_[candidate].shape == operand_of(root).shape)
          consider(candidate);
      }
    }
    return best;
  }

  bool can_join(int root, const Values& reads, int candidate) const {
    const OpenUnit& loop = units_[candidate];
    const auto* reduce = op_cast<op::Reduce>(graph_.nodes[root].op);
    if (!loop.is_loop || (reduce != nullptr && operand_of(root).shape != loop.shape)) return false;
    if (reduce != nullptr && loop.reduced_axes && loop.reduced_axes != reduce->axes) return false;
    // A sum of many loops' totals would make each of them wait for the one before.
    const auto is_own = [&](Value value) { return unit_behind(value) == candidate; };
    if (operand_of(root).shape != loop.shape && operand_of(root).count() == 1 &&
        !std::ranges::all_of(reads, is_own))
      return false;
    Expression total = loop.total;
    total.absorb(expressions_[root]);
    return total.fits(loop.members.size() + 1) && are_at_hand(root, reads, candidate) &&
           std::ranges::all_of(reads, [&](Value value) {
             return !loop.has_readers || units_[unit_behind(value)].position <= loop.position;
           });
  }

  /// Gives the next unit a node, and the inlined maps behind it that no earlier one needs.
  void claim(int n) {
    result_.unit_of[n] = static_cast<int>(result_.units.size());
    for (const Value input : graph_.nodes[n].inputs) {
      if (result_.is_inlined[input.node] && result_.unit_of[input.node] < 0) claim(input.node);
    }
  }

  const Graph& graph_;
  Partition result_;
  std::vector<Expression> expressions_;
  std::vector<OpenUnit> units_;
  ValueMap<int> last_loop_reading_;
  int last_barrier_ = -1;
};

}  // namespace

Partition partition(const Graph& graph, const Backend& backend) {
  return Partitioner(graph, backend).run();
}

}  // namespace tutti::fusion
