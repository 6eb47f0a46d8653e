#include "core/compile/plan_memory.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/compile/pack.h"
#include "core/graph/routine.h"

namespace tutti {
namespace {

using Block = Place::Block;

/// A range of the arena, in use from node `first` to node `last`.
struct Buffer {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  int held_until =
      -1;  ///< By an asynchronous call-out, or by a result that has just reused it in place.
};

int64_t byte_offset(const Operand& operand) {
  return operand.layout.offset * static_cast<int64_t>(size_of(operand.type.dtype));
}

/// A result's layout has gaps if it was meant for a concatenation.
int64_t extent_of(const TensorType& type, const Layout& layout) {
  if (type.count() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < type.rank(); ++axis)
    last += (type.shape[axis] - 1) * layout.strides[axis];
  return (last + 1) * static_cast<int64_t>(size_of(type.dtype));
}

/// The range of a node's operands that a result may alias.
std::pair<size_t, size_t> overwritable_operands(const Node& node, int result) {
  if (const auto* group = op_cast<op::FusedGroup>(node.op)) {
    size_t first = 0;
    for (const op::Fused& loop : group->loops) {
      if ((result -= static_cast<int>(loop.results.size())) < 0)
        return {first, first + loop.input_count()};
      first += loop.input_count();
    }
  }
  const size_t count = node.inputs.size();
  if (is<op::Map, op::Fused>(node.op)) return {0, count};
  const auto* matmul = op_cast<op::MatMul>(node.op);
  if (matmul != nullptr && matmul->epilogue.adds_matrix) return {count - 1, count};
  const auto* call_out = op_cast<op::CallOut>(node.op);
  const bool over_first =
      is<op::Scatter>(node.op) || (call_out != nullptr && call_out->routine->works_in_place());
  return {0, over_first && result == 0 ? 1 : 0};
}

/// Until `finish`, a place in the arena has the number of its buffer as its index.
class Planner {
 public:
  Planner(const Graph& graph, bool reuse)
      : graph_(graph),
        reuse_(reuse),
        finished_at_(graph.nodes.size()),
        last_read_(graph, -1),
        homes_(graph) {
    std::iota(finished_at_.begin(), finished_at_.end(), 0);
    for (int n = 0; n < graph.size(); ++n) {
      const Node& node = graph.nodes[n];
      if (is_stored(node.op)) homes_[Value{n}] = Place{Block::stored, n};
      if (is_view(node.op)) continue;
      for (const Value input : node.inputs) {
        last_read_[graph.owner(input)] = n;
        if (is<op::Await>(node.op)) finished_at_[input.node] = n;
      }
    }
  }

  MemoryPlan run(const std::vector<size_t>& workspace_bytes) && {
    place_results();
    for (int n = graph_.size() - 1; n >= 0 && reuse_; --n) {
      if (is<op::Concat>(graph_.nodes[n].op)) place_parts(n);
    }
    std::vector<Place> workspaces;
    for (int n = 0; n < graph_.size(); ++n) {
      place_node(n);
      const auto bytes = static_cast<int64_t>(workspace_bytes[n]);
      workspaces.push_back(bytes > 0 ? new_buffer({bytes, n, finished_at_[n]})
                                     : Place{.index = -1});
    }
    return finish(std::move(workspaces));
  }

 private:
  Place new_buffer(const Buffer& buffer) {
    buffers_.push_back(buffer);
    return {Block::arena, static_cast<int>(buffers_.size()) - 1};
  }

  void settle(Value value, Place place) {
    homes_[value] = place;
    if (place.block != Block::arena) return;
    Buffer& buffer = buffers_[place.index];
    buffer.first = std::min(buffer.first, value.node);
    buffer.last = std::max({buffer.last, value.node, last_read_[value]});
  }

  int64_t extent(Value value) const { return extent_of(graph_.type(value), graph_.layout(value)); }

  void settle_alone(Value value) { settle(value, new_buffer({extent(value), value.node})); }

  void place_results() {
    for (int i = 0; i < std::ssize(graph_.outputs); ++i) {
      homes_[graph_.owner(graph_.outputs[i])] = Place{Block::output, i};
    }
    // For each variable: its old value, and the node by which all its readers have finished.
    std::map<Variable, std::pair<Value, int>> old_values;
    for (int n = 0; n < graph_.size(); ++n) {
      if (is_view(graph_.nodes[n].op)) continue;
      for (const Value input : graph_.nodes[n].inputs) {
        const Value owner = graph_.owner(input);
        if (const auto* state = std::get_if<op::State>(&graph_.producer(owner).op)) {
          auto& [value, free_at] = old_values[state->variable];
          value = owner;
          free_at = std::max(free_at, finished_at_[n]);
        }
      }
    }
    for (int i = 0; i < std::ssize(graph_.updates); ++i) {
      const Value fresh = graph_.owner(graph_.updates[i].value);
      const Value old = old_values[graph_.updates[i].variable].first;
      const int free_at = old_values[graph_.updates[i].variable].second;
      const auto is_old = [old](Value owner) { return owner == old; };
      if (!old.defined() || free_at < fresh.node ||
          (free_at == fresh.node && can_overwrite(fresh, is_old))) {
        homes_[fresh] = Place{Block::update, i};
      } else {
        last_read_[fresh] = graph_.size();
      }
    }
  }

  void place_parts(int n) {
    if (!homes_[Value{n}]) settle_alone({n});
    const Place whole = *homes_[Value{n}];
    // A variable's old value may still be needed while the parts are made.
    if (whole.block == Block::update) return;
    const Call call = graph_.call(graph_.nodes[n]);
    const std::vector<Layout> slots = part_layouts(call);
    for (size_t i = 0; i < slots.size(); ++i) {
      const auto& [type, layout] = call.inputs[i];
      const Value owner = graph_.owner(graph_.nodes[n].inputs[i]);
      Place place = whole;
      place.offset += byte_offset({type, slots[i]});
      const bool fills_owner = type.count() == graph_.type(owner).count() && layout.offset == 0 &&
                               distinct_count(type.shape, layout.strides) == type.count();
      if (!homes_[owner] && fills_owner && place.offset % kOperandAlignment == 0 &&
          same_strides(type.shape, layout.strides, slots[i].strides)) {
        settle_with_scattered(owner, place);
      }
    }
  }

  /// What a scatter works on in place starts out where its result is to be.
  void settle_with_scattered(Value value, Place place) {
    settle(value, place);
    if (!is<op::Scatter>(graph_.producer(value).op)) return;
    const Value base = graph_.owner(graph_.producer(value).inputs[0]);
    if (!homes_[base] && last_read_[base] == value.node &&
        graph_.type(base).bytes() == graph_.type(value).bytes() &&
        can_overwrite(value, [base](Value owner) { return owner == base; })) {
      settle_with_scattered(base, place);
    }
  }

  /// Whether a node can write this result in place over the operands that `shares` picks out.
  template <typename Shares>
  bool can_overwrite(Value result, const Shares& shares) const {
    const Node& node = graph_.producer(result);
    const TensorType& type = graph_.type(result);
    const auto [first, end] = overwritable_operands(node, result.result);
    if (first == end) return false;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!shares(graph_.owner(node.inputs[i]))) continue;
      const TensorType& given = graph_.type(node.inputs[i]);
      const Layout& layout = graph_.layout(node.inputs[i]);
      if (i < first || i >= end || given.shape != type.shape ||
          size_of(given.dtype) != size_of(type.dtype) || layout.offset != 0 ||
          !same_strides(type.shape, layout.strides, graph_.layout(result).strides)) {
        return false;
      }
    }
    return true;
  }

  /// The buffer of an operand that dies in the node and that the result can take over, or -1.
  int inheritable_buffer(Value result) const {
    const Node& node = graph_.producer(result);
    const auto [first, end] = overwritable_operands(node, result.result);
    for (const Value input : std::span(node.inputs).subspan(first, end - first)) {
      const Place place = *homes_[graph_.owner(input)];
      if (place.block != Block::arena) continue;
      const Buffer& buffer = buffers_[place.index];
      const auto shares = [&](Value owner) {
        return homes_[owner]->block == Block::arena && homes_[owner]->index == place.index;
      };
      if (buffer.last == result.node && buffer.held_until < result.node &&
          buffer.bytes == extent(result) && can_overwrite(result, shares)) {
        return place.index;
      }
    }
    return -1;
  }

  void place_node(int n) {
    const Node& node = graph_.nodes[n];
    if (is_view(node.op) || is<op::Await>(node.op)) return;
    for (Value result{n}; result.result < std::ssize(node.types); ++result.result) {
      if (homes_[result]) continue;
      if (const int buffer = reuse_ ? inheritable_buffer(result) : -1; buffer >= 0) {
        settle(result, {Block::arena, buffer});
        buffers_[buffer].held_until = n;
      } else {
        settle_alone(result);
      }
    }
    if (finished_at_[n] == n) return;
    for (const Value input : node.inputs) {
      const Place place = *homes_[graph_.owner(input)];
      if (place.block != Block::arena) continue;
      int& held_until = buffers_[place.index].held_until;
      held_until = std::max(held_until, finished_at_[n]);
    }
  }

  MemoryPlan finish(std::vector<Place> workspaces) {
    std::vector<Lifetime> lifetimes;
    for (const Buffer& buffer : buffers_) {
      const int64_t bytes = round_up(buffer.bytes, kBlockAlignment);
      const int last = std::max(buffer.last, buffer.held_until);
      lifetimes.push_back(reuse_ ? Lifetime{bytes, buffer.first, last} : Lifetime{bytes});
    }
    const std::vector<int64_t> offsets = pack(lifetimes);
    MemoryPlan plan{ValueMap<Place>(graph_), std::move(workspaces)};
    for (size_t i = 0; i < offsets.size(); ++i) {
      plan.arena_bytes = std::max<size_t>(plan.arena_bytes, offsets[i] + lifetimes[i].bytes);
    }
    const auto resolve = [&offsets](Place place) {
      if (place.block != Block::arena) return place;
      return place.index < 0 ? Place{} : Place{.offset = offsets[place.index] + place.offset};
    };
    for (Place& workspace : plan.workspaces) workspace = resolve(workspace);
    for (int n = 0; n < graph_.size(); ++n) {
      for (Value value{n}; value.result < std::ssize(graph_.nodes[n].types); ++value.result) {
        Place& place = plan.places[value] = resolve(*homes_[graph_.owner(value)]);
        place.offset += byte_offset({graph_.type(value), graph_.layout(value)});
      }
    }
    return plan;
  }

  const Graph& graph_;
  bool reuse_;
  std::vector<int> finished_at_;  ///< For an asynchronous call-out its await, else the node itself.
  ValueMap<int> last_read_;       ///< Of owners, through any view.
  ValueMap<std::optional<Place>> homes_;
  std::vector<Buffer> buffers_;
};

}  // namespace

std::vector<Layout> part_layouts(const Call& concat) {
  const int axis = std::get<op::Concat>(concat.op).axis;
  std::vector<Layout> layouts;
  Layout next = concat.outputs[0].layout;
  for (const Operand& part : concat.inputs) {
    layouts.push_back(next);
    next.offset += part.type.shape[axis] * next.strides[axis];
  }
  return layouts;
}

MemoryPlan plan_memory(const Graph& graph, const std::vector<size_t>& workspace_bytes, bool reuse) {
  return Planner(graph, reuse).run(workspace_bytes);
}

}  // namespace tutti
