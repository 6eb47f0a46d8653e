#include <algorithm>
#include <map>

#include "core/compile/passes.h"
#include "core/compile/rewrite.h"
#include "core/graph/trace.h"

namespace tutti {
namespace {

bool swaps_last_two(const Axes& order) {
  Axes swapped = all_axes(order.size());
  if (order.size() >= 2) std::swap(swapped.end()[-1], swapped.end()[-2]);
  return order.size() >= 2 && order == swapped;
}

/// Rebuilds a graph node by node. Every new node passes through `emit`, so the rules see operands
/// that are already as simple as they get.
class Simplifier {
 public:
  explicit Simplifier(const Graph& source) : source_(source), uses_(use_counts(source)) {}

  Tensors replace(const Node& node, const Tensors& operands) {
    // A weight's gradient is the transpose of a matmul. Computing it the right way round lets the
    // kernel write it straight to where it is needed.
    const auto* transpose = std::get_if<op::Transpose>(&node.op);
    if (transpose != nullptr && swaps_last_two(transpose->order) && uses_[node.inputs[0]] == 1 &&
        is<op::MatMul>(source_.producer(node.inputs[0]).op)) {
      const Tensors factors = operands_of(operands[0]);
      return emit(op::MatMul{}, {emit(node.op, {factors[1]})[0], emit(node.op, {factors[0]})[0]});
    }
    if (const Tensor y = downcast_parts(node, operands); y.defined()) return {y};
    return emit(node.op, operands);
  }

 private:
  static Trace& trace() { return *Trace::current(); }

  static const Node& producer(const Tensor& x) {
    const Value value = trace().value(x);
    return trace().graph().producer(value);
  }

  static Tensors operands_of(const Tensor& x) {
    Tensors operands;
    for (const Value input : producer(x).inputs) operands.push_back(trace().tensor(input));
    return operands;
  }

  static std::optional<Scalar> number(const Tensor& x) {
    const Value value = trace().value(x);
    return trace().graph().uniform_constant(value);
  }

  static bool equals(const Tensor& x, double expected) {
    const std::optional<Scalar> value = number(x);
    return value && value->real() == expected;
  }

  Tensors emit(const Op& op, const Tensors& operands) {
    if (is<op::CallOut, op::Await>(op)) return trace().record(op, operands);
    if (const Tensor simpler = shortcut(op, operands); simpler.defined()) return {simpler};
    return record_once(op, operands);
  }

  Tensors record_once(const Op& op, const Tensors& operands) {
    Values inputs;
    for (const Tensor& operand : operands) inputs.push_back(trace().value(operand));
    std::vector<Tensors>& alike = emitted_[{fingerprint(op), inputs}];
    for (const Tensors& results : alike) {
      if (producer(results[0]).op == op) return results;
    }
    return alike.emplace_back(trace().record(op, operands));
  }

  /// Equal ops have equal fingerprints. Constants have no operands to tell them apart by, and an
  /// unrolled loop takes a slice of one operand for each step.
  static uint64_t fingerprint(const Op& op) {
    if (const auto* slice = std::get_if<op::Slice>(&op)) return slice->start;
    if (const auto* pad = std::get_if<op::Pad>(&op)) return pad->start;
    const auto* constant = std::get_if<op::Constant>(&op);
    if (constant == nullptr) return op.index();
    if (constant->data.count() > 1) return reinterpret_cast<uintptr_t>(constant->data.data());
    return constant->data.count() == 1 ? std::bit_cast<uint64_t>(constant->data.item().real()) : 0;
  }

  /// A cheaper way to the op's one result, if there is any.
  Tensor shortcut(const Op& op, const Tensors& operands) {
    if (Tensor y = before_upcasts(op, operands); y.defined()) return y;
    if (const auto* map = std::get_if<op::Map>(&op)) return shortcut_map(*map, operands);
    if (is_view(op)) return shortcut_view(op, operands[0]);
    const auto* pad = op_cast<op::Pad>(op);
    if ((is<op::Reduce>(op) || (pad != nullptr && pad->step > 0)) &&
        result_types(op, types_of(operands))[0] == operands[0].type()) {
      return operands[0];
    }
    return {};
  }

  Tensor shortcut_view(const Op& view, const Tensor& x) {
    const Op inner = producer(x).op;
    if (const auto* transpose = std::get_if<op::Transpose>(&view)) {
      if (std::ranges::is_sorted(transpose->order)) return x;
      const auto* first = std::get_if<op::Transpose>(&inner);
      if (first == nullptr) return {};
      Axes order;
      for (const int axis : transpose->order) order.push_back(first->order[axis]);
      return emit(op::Transpose{order}, operands_of(x))[0];
    }
    if (const auto* slice = std::get_if<op::Slice>(&view)) {
      return slice->step > 0 && slice->count == x.size(slice->axis) ? x : Tensor();
    }
    if (result_types(view, {x.type()})[0] == x.type()) return x;
    return inner.index() == view.index() ? emit(view, operands_of(x))[0] : Tensor();
  }

  Tensor shortcut_map(const op::Map& map, const Tensors& in) {
    if (std::ranges::all_of(in, [](const Tensor& x) { return number(x).has_value(); })) {
      return folded(map, in);
    }
    switch (map.scalar) {
      case ScalarOp::stop_gradient: return in[0];
      case ScalarOp::cast: return map.result == in[0].dtype() ? in[0] : before_upcast(map, in[0]);
      case ScalarOp::add: {
        if (Tensor other = other_than(0, in); other.defined()) return other;
        const Tensor scattered = scattered_into_addend(in);
        return scattered.defined() ? scattered : joined_pieces(map, in);
      }
      case ScalarOp::multiply: return other_than(1, in);
      case ScalarOp::subtract: return equals(in[1], 0) ? in[0] : Tensor();
      case ScalarOp::divide: return equals(in[1], 1) ? in[0] : Tensor();
      case ScalarOp::where:
        return number(in[0]) ? in[equals(in[0], 0) ? 2 : 1] : masked_before_unpooling(map, in);
      default: return {};
    }
  }

  /// The gradient of a tied embedding is a dense one plus rows that are scattered into zeros. They
  /// can be added to it in place.
  Tensor scattered_into_addend(const Tensors& in) {
    for (const int i : {1, 0}) {
      const Op op = producer(in[i]).op;
      const auto* scatter = std::get_if<op::Scatter>(&op);
      if (scatter == nullptr || !scatter->adds || in[i].dtype() != DType::float32) continue;
      const Tensors operands = operands_of(in[i]);
      if (equals(operands[0], 0)) return emit(op, {in[1 - i], operands[1], operands[2]})[0];
    }
    return {};
  }

  /// A tensor that is zero but for some ranges of an axis, which do not overlap.
  struct Pieces {
    int axis;
    int64_t covered;
    std::map<int64_t, Tensor> by_start;

    bool add(int64_t start, const Tensor& part) {
      const auto next = by_start.lower_bound(start);
      if (next != by_start.end() && next->first < start + std::max<int64_t>(part.size(axis), 1)) {
        return false;
      }
      if (next != by_start.begin()) {
        const auto& [previous_start, previous] = *std::prev(next);
        if (previous_start + previous.size(axis) > start) return false;
      }
      by_start.emplace_hint(next, start, part);
      covered += part.size(axis);
      return true;
    }
  };

  /// A partial sum hands its pieces over, so that a long chain of sums copies none.
  std::optional<Pieces> take_pieces(const Tensor& x) {
    if (auto known = pieces_.extract(trace().value(x))) return std::move(known.mapped());
    const Op op = producer(x).op;
    const auto* pad = std::get_if<op::Pad>(&op);
    if (pad == nullptr || pad->step != 1 || !equals(operands_of(x)[1], 0)) return std::nullopt;
    const Tensor part = operands_of(x)[0];
    return Pieces{pad->axis, part.size(pad->axis), {{pad->start, part}}};
  }

  /// The gradient of a tensor that was split is a sum of padded pieces. Once they cover it, that is
  /// their concatenation.
  Tensor joined_pieces(const op::Map& add, const Tensors& in) {
    std::optional<Pieces> all = take_pieces(in[0]);
    std::optional<Pieces> more = all ? take_pieces(in[1]) : std::nullopt;
    if (!more || more->axis != all->axis) return {};
    if (more->by_start.size() > all->by_start.size()) std::swap(all, more);
    for (const auto& [start, part] : more->by_start) {
      if (!all->add(start, part)) return {};
    }
    if (all->covered == in[0].size(all->axis)) {
      Tensors parts;
      for (const auto& [start, part] : all->by_start) parts.push_back(part);
      return emit(op::Concat{all->axis}, parts)[0];
    }
    Tensor sum = record_once(add, in)[0];
    pieces_[trace().value(sum)] = std::move(*all);
    return sum;
  }

  /// Backward through a ReLU and a max pool is `where(y <= 0, 0, pool_grad(dy, positions))`. Only
  /// the maxima get a gradient, so the mask can be theirs: it is smaller, and y need not be kept.
  Tensor masked_before_unpooling(const op::Map& where, const Tensors& in) {
    const Node unpool = producer(in[2]);
    const Op compare = producer(in[0]).op;
    if (!is<op::PoolGrad>(unpool.op) || unpool.inputs.size() != 2 || !equals(in[1], 0) ||
        compare != Op(op::Map{ScalarOp::less_equal, DType::boolean})) {
      return {};
    }
    const Tensors compared = operands_of(in[0]);
    const Tensors unpooled = operands_of(in[2]);
    const Node& pool = producer(unpooled[1]);
    if (!is<op::Pool>(pool.op) || pool.inputs[0] != trace().value(compared[0]) ||
        !equals(compared[1], 0))
      return {};

    const Tensor maxima = trace().tensor({unpool.inputs[1].node});
    const Tensor zero = uniform(0, maxima.type());
    const Tensor masked = emit(where, {emit(compare, {maxima, zero})[0], zero, unpooled[0]})[0];
    return emit(unpool.op, {masked, unpooled[1]})[0];
  }

  /// An op that only moves or selects elements does so before they are upcast. Then no float32 copy
  /// has to be stored for it.
  Tensor before_upcasts(const Op& op, Tensors operands) {
    const bool selects = op == Op(op::Map{ScalarOp::where, DType::float32});
    if (!selects && !is<op::Slice, op::Gather, op::Concat>(op)) return {};
    std::optional<DType> half;
    for (const Tensor& x : operands) {
      if (x.dtype() != DType::float32 || (selects && equals(x, 0))) continue;
      if (producer(x).op != Op(op::Map{ScalarOp::cast, DType::float32})) return {};
      const DType original = operands_of(x)[0].dtype();
      if (!is_half(original) || half.value_or(original) != original) return {};
      half = original;
    }
    if (!half) return {};
    for (Tensor& x : operands) {
      if (x.dtype() == DType::float32) x = emit(op::Map{ScalarOp::cast, *half}, {x})[0];
    }
    return emit(op::Map{ScalarOp::cast, DType::float32},
                emit(selects ? op::Map{ScalarOp::where, *half} : op, operands))[0];
  }

  /// A concatenation or a pad that is only downcast is made of downcast parts.
  Tensor downcast_parts(const Node& node, const Tensors& operands) {
    const auto* map = op_cast<op::Map>(node.op);
    if (map == nullptr || map->scalar != ScalarOp::cast || !is_half(map->result) ||
        uses_[node.inputs[0]] != 1)
      return {};
    const Op joins = producer(operands[0]).op;
    if (!is<op::Concat, op::Pad>(joins)) return {};
    Tensors parts = operands_of(operands[0]);
    for (Tensor& part : parts) part = emit(node.op, {part})[0];
    return emit(joins, parts)[0];
  }

  /// A 16-bit float that goes to float32 and back is unchanged.
  static Tensor before_upcast(const op::Map& cast, const Tensor& x) {
    if (!is_half(cast.result) || producer(x).op != Op(op::Map{ScalarOp::cast, DType::float32}))
      return {};
    const Tensor original = operands_of(x)[0];
    return original.dtype() == cast.result ? original : Tensor();
  }

  static Tensor other_than(double neutral, const Tensors& pair) {
    if (equals(pair[0], neutral)) return pair[1];
    return equals(pair[1], neutral) ? pair[0] : Tensor();
  }

  Tensor folded(const op::Map& map, const Tensors& in) {
    std::array<Scalar, 3> numbers;
    for (size_t i = 0; i < in.size(); ++i) numbers[i] = *number(in[i]);
    return uniform(evaluate(map.scalar, in.back().dtype(), numbers), {map.result, in[0].shape()});
  }

  Tensor uniform(Scalar value, const TensorType& type) {
    const Tensors constant = emit(op::Constant{Tensor::scalar(value, type.dtype)}, {});
    return emit(op::Broadcast{type.shape}, emit(op::Reshape{Shape(type.rank(), 1)}, constant))[0];
  }

  const Graph& source_;
  ValueMap<int> uses_;
  std::map<std::pair<uint64_t, Values>, std::vector<Tensors>> emitted_;
  std::map<Value, Pieces> pieces_;  ///< Of sums.
};

}  // namespace

Graph simplify(const Graph& graph) {
  Simplifier simplifier(graph);
  return rewrite(graph, [&](const Node& node, const Tensors& operands) {
    return simplifier.replace(node, operands);
  });
}

}  // namespace tutti
