// Fusion takes three steps.
//
// 1. Choose the *roots*: the reductions, and the maps whose results may have to be stored. Every
//    other map is computed anew inside each root that needs it.
// 2. Put roots that share a large operand, or feed one another, into one *loop*. Each loop has a
//    position among the nodes. A root may join it if the root can move up to the loop or the loop
//    down to the root, which rules out cycles without a search.
// 3. Emit the loops and the remaining nodes in order of position.

#include <algorithm>
#include <map>
#include <set>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"

namespace tutti {
namespace {

using op::Fused;

/// Recomputing this many simple ops costs less than storing their result and loading it again.
constexpr int kCheapInstructions = 4;

bool is_slow(ScalarOp scalar) {
  return row_of(scalar).kind == ScalarKind::real || scalar == ScalarOp::divide;
}

/// What a root or an inlined map computes, down to stored values.
struct Expression {
  std::set<Value> leaves;
  int instructions = 0;  ///< An upper bound, leaves aside.
  int work = 0;
};

/// A loop of roots, or one node that is not fused.
struct Unit {
  std::vector<int> members;
  int position = 0;
  bool is_loop = false;
  bool has_readers = false;
  std::optional<Axes> reduced_axes;
  Expression total;
};

class Fuser {
 public:
  Fuser(const Graph& source, const Backend& backend)
      : source_(source),
        fusible_(source.nodes.size()),
        inlined_(source.nodes.size()),
        expressions_(source.nodes.size()),
        unit_of_(source.nodes.size(), -1),
        last_loop_reading_(source, -1),
        is_stored_(source, false),
        translated_(source) {
    for (int n = 0; n < source.size(); ++n) {
      const Node& node = source.nodes[n];
      fusible_[n] = is<op::Map, op::Reduce>(node.op) && source.type(node.inputs[0]).count() > 0 &&
                    backend.fuses(source.call(node));
    }
  }

  Graph run() && {
    choose_roots();
    for (int n = 0; n < source_.size(); ++n) {
      if (!inlined_[n] && !is_view(source_.nodes[n].op)) place(n);
    }
    for (const Value result : source_.results()) is_stored_[source_.viewed(result)] = true;

    std::ranges::sort(units_, {}, &Unit::position);
    for (const Unit& unit : units_) {
      if (unit.is_loop) {
        emit_loop(unit);
      } else if (!unit.members.empty()) {
        emit_node(unit.members[0]);
      }
    }
    carry_interface(source_, graph_, [this](Value value) { return translate(value); });
    return std::move(graph_);
  }

 private:
  bool is_large(Value value) const {
    const Shape& shape = source_.type(value).shape;
    return distinct_count(shape, source_.layout(value).strides) == element_count(shape);
  }

  const Shape& loop_shape(int n) const { return source_.type(source_.nodes[n].inputs[0]).shape; }

  static void absorb(Expression& whole, const Expression& part) {
    whole.leaves.insert(part.leaves.begin(), part.leaves.end());
    whole.instructions += part.instructions;
    whole.work += part.work;
  }

  /// Whether an expression with so many results takes at most 1 / `divisor` of what a loop may
  /// hold.
  static bool fits(const Expression& expression, size_t results, int divisor = 1) {
    const auto operands = static_cast<int>(expression.leaves.size() + results);
    return operands * divisor <= Fused::kMaxOperands &&
           (expression.instructions + operands) * divisor <= Fused::kMaxInstructions;
  }

  void choose_roots() {
    std::vector<std::set<int>> readers(source_.nodes.size());
    std::vector<bool> must_store(source_.nodes.size());
    for (const Value result : source_.results()) must_store[result.node] = true;
    for (int n = 0; n < source_.size(); ++n) {
      for (const Value input : source_.nodes[n].inputs) {
        readers[input.node].insert(n);
        if (!fusible_[n]) must_store[input.node] = true;
      }
    }
    for (int n = 0; n < source_.size(); ++n) {
      if (!fusible_[n]) continue;
      const Expression& expression = expressions_[n] = expression_of(source_.nodes[n]);
      const auto large =
          std::ranges::count_if(expression.leaves, [&](Value v) { return is_large(v); });
      // A mask takes a byte an element, so it is kept in place of an operand that only it needs.
      const auto is_only_reader = [&](Value leaf) {
        return is_large(leaf) && readers[leaf.node].size() == 1 &&
               readers[source_.viewed(leaf).node].size() == 1 &&
               !is_stored(source_.producer(source_.viewed(leaf)).op);
      };
      const bool is_compact = source_.nodes[n].types[0].dtype == DType::boolean &&
                              std::ranges::any_of(expression.leaves, is_only_reader);
      const bool is_cheap = large <= 1 && expression.work <= kCheapInstructions && !is_compact;
      // A reader may inline three operands, and must still fit a loop.
      inlined_[n] = is<op::Map>(source_.nodes[n].op) && !must_store[n] &&
                    (readers[n].size() == 1 || is_cheap) && fits(expression, 1, 3);
    }
  }

  Expression expression_of(const Node& node) const {
    const auto* map = std::get_if<op::Map>(&node.op);
    Expression expression{
        .instructions = 1,
        .work = map != nullptr && is_slow(map->scalar) ? kCheapInstructions + 1 : 1};
    for (const Value input : std::set(node.inputs.begin(), node.inputs.end())) {
      if (inlined_[input.node]) {
        absorb(expression, expressions_[input.node]);
      } else if (source_.uniform_constant(input)) {
        ++expression.instructions;
      } else {
        expression.leaves.insert(input);
      }
    }
    return expression;
  }

  int unit_behind(Value value) const { return unit_of_[source_.viewed(value).node]; }

  void place(int n) {
    const Node& node = source_.nodes[n];
    const Values reads = fusible_[n]
                             ? Values(expressions_[n].leaves.begin(), expressions_[n].leaves.end())
                             : node.inputs;
    int chosen = fusible_[n] ? loop_for(n, reads) : -1;
    if (chosen < 0) {
      chosen = static_cast<int>(units_.size());
      units_.push_back({.position = n, .is_loop = fusible_[n]});
    }
    Unit& unit = units_[chosen];
    unit_of_[n] = chosen;
    unit.members.push_back(n);
    absorb(unit.total, expressions_[n]);
    if (const auto* reduce = std::get_if<op::Reduce>(&node.op)) unit.reduced_axes = reduce->axes;
    if (unit.is_loop && !unit.has_readers) take_in_feeders(n, reads);

    for (const Value value : reads) {
      if (unit.is_loop) last_loop_reading_[value] = chosen;
      if (unit_behind(value) == chosen) continue;
      Unit& producer = units_[unit_behind(value)];
      producer.has_readers = true;
      is_stored_[source_.viewed(value)] = true;
      if (producer.position > unit.position) unit.position = n;
    }
  }

  /// Other loops that nothing but this root has read yet move down into its loop, as the gates of
  /// a recurrent cell do.
  void take_in_feeders(int root, const Values& reads) {
    const int chosen = unit_of_[root];
    Unit& loop = units_[chosen];
    for (const Value value : reads) {
      const int other = unit_behind(value);
      Unit& feeder = units_[other];
      if (other == chosen || !feeder.is_loop || feeder.has_readers || feeder.reduced_axes ||
          loop_shape(feeder.members[0]) != loop_shape(root) || !are_at_hand(reads, other)) {
        continue;
      }
      Expression total = loop.total;
      absorb(total, feeder.total);
      if (!fits(total, loop.members.size() + feeder.members.size())) continue;
      loop.total = std::move(total);
      loop.position = root;
      for (const int member : feeder.members) unit_of_[member] = chosen;
      loop.members.insert(loop.members.end(), feeder.members.begin(), feeder.members.end());
      std::ranges::sort(loop.members);
      feeder = {};
    }
  }

  /// Inside a loop, only the current element of a map's result is available.
  bool are_at_hand(const Values& reads, int loop) const {
    return std::ranges::all_of(reads, [&](Value value) {
      return unit_behind(value) != loop || is<op::Map>(source_.producer(value).op);
    });
  }

  /// The latest loop that the root can join and shares a large value with, or -1.
  int loop_for(int root, const Values& reads) const {
    int best = -1;
    for (const Value value : reads) {
      if (!is_large(value)) continue;
      for (const int candidate : {unit_of_[value.node], last_loop_reading_[value]}) {
        if (candidate > best && can_join(root, reads, candidate)) best = candidate;
      }
    }
    return best;
  }

  bool can_join(int root, const Values& reads, int candidate) const {
    const Unit& loop = units_[candidate];
    if (!loop.is_loop || loop_shape(loop.members[0]) != loop_shape(root)) return false;
    const auto* reduce = std::get_if<op::Reduce>(&source_.nodes[root].op);
    if (reduce != nullptr && loop.reduced_axes && loop.reduced_axes != reduce->axes) return false;
    Expression total = loop.total;
    absorb(total, expressions_[root]);
    if (!fits(total, loop.members.size() + 1)) return false;

    return are_at_hand(reads, candidate) && std::ranges::all_of(reads, [&](Value value) {
             return !loop.has_readers || units_[unit_behind(value)].position <= loop.position;
           });
  }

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

  struct Draft {
    Fused fused;
    Values inputs;
    std::map<Value, int> instruction_of;

    int append(Value value, Fused::Instruction instruction) {
      fused.instructions.push_back(std::move(instruction));
      return instruction_of[value] = static_cast<int>(fused.instructions.size()) - 1;
    }
  };

  int compute(Draft& draft, Value value) {
    const Node& node = source_.producer(value);
    Fused::Apply apply{std::get<op::Map>(node.op).scalar};
    for (const Value input : node.inputs) apply.operands.push_back(fetch(draft, input));
    return draft.append(value, {node.types[0].dtype, std::move(apply)});
  }

  int fetch(Draft& draft, Value value) {
    if (const auto known = draft.instruction_of.find(value); known != draft.instruction_of.end()) {
      return known->second;
    }
    if (inlined_[value.node]) return compute(draft, value);
    const DType dtype = source_.type(value).dtype;
    if (const auto number = source_.uniform_constant(value))
      return draft.append(value, {dtype, *number});
    draft.inputs.push_back(translate(value));
    return draft.append(value, {dtype, Fused::Load{static_cast<int>(draft.inputs.size()) - 1}});
  }

  void emit_loop(const Unit& loop) {
    Draft draft{{loop_shape(loop.members[0]), loop.reduced_axes.value_or(Axes{})}};
    Node fused{.site = source_.nodes[loop.members[0]].site};
    Values stored;
    for (const int n : loop.members) {
      const Node& root = source_.nodes[n];
      const auto* reduce = std::get_if<op::Reduce>(&root.op);
      const Fused::Result result =
          reduce != nullptr ? Fused::Result{fetch(draft, root.inputs[0]), reduce->reduction}
                            : Fused::Result{compute(draft, {n})};
      if (!is_stored_[Value{n}]) continue;
      draft.fused.results.push_back(result);
      fused.types.push_back(root.types[0]);
      fused.layouts.push_back(root.layouts[0]);
      stored.push_back({n});
    }
    fused.op = std::move(draft.fused);
    fused.inputs = std::move(draft.inputs);
    const int added = graph_.add(std::move(fused)).node;
    for (int i = 0; i < std::ssize(stored); ++i) translated_[stored[i]] = {added, i};
  }

  const Graph& source_;
  std::vector<bool> fusible_;
  std::vector<bool> inlined_;
  std::vector<Expression> expressions_;
  std::vector<Unit> units_;
  std::vector<int> unit_of_;
  ValueMap<int> last_loop_reading_;
  ValueMap<bool> is_stored_;
  Graph graph_;
  ValueMap<Value> translated_;
};

}  // namespace

Graph fuse(const Graph& graph, const Backend& backend) {
  // Constants that became immediates are left without readers.
  return without_dead_nodes(Fuser(graph, backend).run());
}

}  // namespace tutti
