// A count is a sum over the batch that depends on the data alone, such as that of a mask. Graphs
// divide by one in many ways: sum(x) / sum(m), mean(x) / mean(m), sum(x * (m / sum(m))), with a
// clamp or an epsilon. All are inversely proportional to the count, which is what is looked for.

#include "models/losses/own_mean.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// How a node's value changes with the counts.
struct Dependence {
  enum class Kind : uint8_t {
    none,
    function,  ///< It follows from one count and constants.
    inverse,   ///< It is inversely proportional to one count.
    nan_test,  ///< It tells where such a value is NaN, as a count of 0 makes it.
    other,
  };

  Kind kind = Dependence::Kind::none;
  int count = -1;
  CountGuard guard;  ///< Of what is inversely proportional.
  bool has_input = false;
  bool has_model = false;      ///< Whether it depends on a weight or a random draw.
  bool is_time_first = false;  ///< Whether a transpose has taken the batch away from axis 0.

  bool is_constant() const { return !has_input && !has_model; }
};

ScalarOp scalar_of(const Node& node) {
  const auto* map = std::get_if<op::Map>(&node.op);
  return map != nullptr ? map->scalar : ScalarOp::stop_gradient;
}

bool is_sum(const Node& node) {
  const auto* reduce = std::get_if<op::Reduce>(&node.op);
  return reduce != nullptr && reduce->reduction == Reduction::sum;
}

/// Sums, by the node of the count that divides each and its guard. The node is -1 for the rest.
using Parts = std::map<std::pair<int, CountGuard>, Tensor>;

class Analysis {
 public:
  Analysis(Trace& trace, int last) : trace_(trace) {
    for (int n = 0; n <= last; ++n) dependences_.push_back(dependence_of(n));
  }

  /// Adds `factor` times a value to the parts.
  void split(Value value, const Tensor& factor, Parts& parts) const {
    const Node node = graph().producer(value);
    const Dependence& own = dependences_[value.node];
    if (own.kind == Dependence::Kind::other && node.types[0].count() == 1 &&
        split_node(node, factor, parts))
      return;
    const bool is_mean = own.kind == Dependence::Kind::inverse;
    const Tensor term = is_mean ? with_count(value, own.count, kLarge) : trace_.tensor(value);
    const Tensor part = sum(cast(term, DType::float32)) * (is_mean ? factor * kLarge : factor);
    Tensor& total = parts[is_mean ? std::pair(own.count, own.guard) : std::pair(-1, CountGuard())];
    total = total.defined() ? total + part : part;
  }

 private:
  /// A count that no clamp or epsilon changes, and by which floats are divided exactly.
  static constexpr double kLarge = 4096;

  const Graph& graph() const { return trace_.graph(); }
  const Dependence& at(Value value) const { return dependences_[value.node]; }

  Dependence dependence_of(int n) const {
    const Node node = graph().nodes[n];
    Dependence own{.has_input = is<op::Input>(node.op),
                   .has_model = is<op::State, op::RandomBits, op::CallOut>(node.op)};
    bool is_function = true;
    for (const Value input : node.inputs) {
      const Dependence& operand = at(input);
      own.has_input |= operand.has_input;
      own.has_model |= operand.has_model;
      own.is_time_first |= operand.is_time_first && graph().type(input).rank() > 1;
      is_function &= operand.kind == Dependence::Kind::function || operand.is_constant();
      if (operand.kind == Dependence::Kind::none) continue;
      if (own.count >= 0 && own.count != operand.count) own.kind = Dependence::Kind::other;
      if (operand.kind == Dependence::Kind::other) own.kind = Dependence::Kind::other;
      own.count = operand.count;
    }
    if (const auto* swap = op_cast<op::Transpose>(node.op); swap != nullptr && swap->order[0] != 0)
      own.is_time_first = !own.is_time_first;
    if (is<op::Reshape>(node.op) && node.types[0].rank() < 2) own.is_time_first = false;
    if (own.kind == Dependence::Kind::other) return own;
    if (own.count >= 0) {
      own.kind = is_inverse(node)    ? Dependence::Kind::inverse
                 : is_nan_test(node) ? Dependence::Kind::nan_test
                 : is_function       ? Dependence::Kind::function
                                     : Dependence::Kind::other;
      if (own.kind != Dependence::Kind::inverse) return own;
      const std::optional<CountGuard> guard = guard_of(node);
      own.guard = guard.value_or(CountGuard());
      if (!guard) own.kind = Dependence::Kind::other;
    } else if (is_sum(node) && own.has_input && !own.has_model && spans_batch(node)) {
      own = {.kind = Dependence::Kind::function, .count = n, .has_input = true};
    }
    return own;
  }

  /// Whether a sum is one number for a batch of any size. With one sample, each sample's own is
  /// too.
  bool spans_batch(const Node& sum) const {
    const Axes& axes = std::get<op::Reduce>(sum.op).axes;
    const size_t needed = at(sum.inputs[0]).is_time_first ? 2 : 1;
    const bool is_whole = std::ssize(axes) == graph().type(sum.inputs[0]).rank();
    return axes[0] == 0 && (is_whole || axes.size() >= needed) && sum.types[0].count() == 1;
  }

  bool is_zero(Value value) const {
    const Node& maker = graph().producer(graph().viewed(value));
    if (scalar_of(maker) == ScalarOp::cast) return is_zero(maker.inputs[0]);
    const std::optional<Scalar> number = graph().uniform_constant(value);
    return number && number->real() == 0;
  }

  bool is_nan_test(const Node& node) const {
    const Values& x = node.inputs;
    if (at(x[0]).kind == Dependence::Kind::nan_test)
      return is_view(node.op) || scalar_of(node) == ScalarOp::logical_not;
    return scalar_of(node) == ScalarOp::equal && x[0] == x[1] &&
           at(x[0]).kind == Dependence::Kind::inverse;
  }

  bool is_inverse(const Node& node) const {
    const auto kind = [&](size_t i) { return at(node.inputs[i]).kind; };
    const auto vanishes = [&](Value x) {
      return at(x).kind == Dependence::Kind::inverse || is_zero(x);
    };
    if (is_view(node.op) || is_sum(node) || is<op::Concat>(node.op))
      return std::ranges::all_of(node.inputs, vanishes);
    if (!is<op::Map, op::MatMul>(node.op)) return false;
    switch (is<op::MatMul>(node.op) ? ScalarOp::multiply : scalar_of(node)) {
      case ScalarOp::cast:
      case ScalarOp::stop_gradient:
      case ScalarOp::negate:
      case ScalarOp::add:
      case ScalarOp::subtract: return std::ranges::all_of(node.inputs, vanishes);
      case ScalarOp::where:
        return kind(0) != Dependence::Kind::inverse && vanishes(node.inputs[1]) &&
               vanishes(node.inputs[2]);
      case ScalarOp::multiply:
        return std::min(kind(0), kind(1)) == Dependence::Kind::none &&
               std::max(kind(0), kind(1)) == Dependence::Kind::inverse;
      case ScalarOp::divide:
        return (kind(0) == Dependence::Kind::inverse && kind(1) == Dependence::Kind::none) ||
               (kind(0) == Dependence::Kind::none && kind(1) == Dependence::Kind::function &&
                is_proportional(node.inputs[1]));
      default: return false;
    }
  }

  /// Of a node that is inversely proportional to a count. Nothing, if its operands' differ.
  std::optional<CountGuard> guard_of(const Node& node) const {
    std::set<CountGuard> guards;
    for (const Value x : node.inputs) {
      if (at(x).kind == Dependence::Kind::inverse) guards.insert(at(x).guard);
    }
    if (guards.empty()) return guard_in(node.inputs[1]);
    if (guards.size() > 1) return std::nullopt;
    CountGuard guard = *guards.begin();
    const Value choice = node.inputs[0];
    if (scalar_of(node) != ScalarOp::where) return guard;
    guard.skips_zero |= at(choice).kind == Dependence::Kind::nan_test;
    if (at(choice).kind != Dependence::Kind::function) return guard;
    // Only a test for an empty batch can be put off until the global count is known.
    if (graph().type(graph().viewed(choice)).count() != 1 ||
        value_at(choice, 1) != value_at(choice, kLarge))
      return std::nullopt;
    guard.skips_zero |= value_at(choice, 0) != value_at(choice, 1);
    return guard;
  }

  CountGuard guard_in(Value divisor) const {
    constexpr double kRounding = 5e-7;
    const double slope = value_at(divisor, 2) - value_at(divisor, 1);
    const double excess = (value_at(divisor, 1) / slope) - 1;
    // Not at 0 itself, which `count + (count == 0)` alone moves.
    const double lowest = value_at(divisor, 1e-30) / slope;
    // Beside 1, a small epsilon is lost in rounding.
    if (lowest < 1e-29) return {};
    if (std::abs(lowest - excess) < kRounding) return {.epsilon = lowest};
    const double epsilon = excess < kRounding ? 0 : excess;
    return {.least = lowest - epsilon, .epsilon = epsilon};
  }

  /// Whether a function of a count is a multiple of it, for counts from 1 on.
  bool is_proportional(Value divisor) const {
    if (graph().type(graph().viewed(divisor)).count() != 1) return false;
    return std::abs((value_at(divisor, 1) * kLarge / value_at(divisor, kLarge)) - 1) < 2e-3;
  }

  double value_at(Value function, double count) const {
    const Untraced now;
    return with_count(graph().viewed(function), at(function).count, count).item().real();
  }

  /// Computes a value again, as it would be if the count were the given number.
  Tensor with_count(Value value, int count, double number) const {
    const bool is_traced = Trace::current() != nullptr;
    std::map<int, Tensors> results;
    for (std::vector<int> open{value.node}; !open.empty();) {
      const int n = open.back();
      open.pop_back();
      if (!results.emplace(n, Tensors()).second || n == count) continue;
      for (const Value input : graph().nodes[n].inputs) {
        if (!is_traced || at(input).kind != Dependence::Kind::none) open.push_back(input.node);
      }
    }
    for (auto& [n, own] : results) {
      const Node node = graph().nodes[n];
      Tensors operands;
      for (const Value input : n == count ? Values() : node.inputs) {
        operands.push_back(results.contains(input.node) ? results[input.node][input.result]
                                                        : trace_.tensor(input));
      }
      const auto* constant = std::get_if<op::Constant>(&node.op);
      own = n == count            ? Tensors{full(node.types[0], number)}
            : constant != nullptr ? Tensors{constant->data}
                                  : perform(node.op, operands);
    }
    return results[value.node][value.result];
  }

  /// Splits a sum of parts, or a multiple of one. Returns false for anything else.
  bool split_node(const Node& node, const Tensor& factor, Parts& parts) const {
    const Values& x = node.inputs;
    const auto number = [&](size_t i) { return sum(cast(trace_.tensor(x[i]), DType::float32)); };
    if (is_sum(node) || is<op::Reshape, op::Transpose>(node.op)) {
      // Losses that were stacked to be added.
      const Node stacked = graph().producer(x[0]);
      const bool is_stack =
          is<op::Concat>(stacked.op) && stacked.types[0].count() == std::ssize(stacked.inputs);
      if (!is_stack && graph().type(x[0]).count() != 1) return false;
      for (const Value part : is_stack ? stacked.inputs : x) split(part, factor, parts);
      return true;
    }
    if (!is<op::Map>(node.op)) return false;
    switch (const ScalarOp scalar = scalar_of(node)) {
      case ScalarOp::cast:
        if (!is_floating(node.types[0].dtype)) return false;
        split(x[0], factor, parts);
        return true;
      case ScalarOp::negate: split(x[0], -factor, parts); return true;
      case ScalarOp::add:
      case ScalarOp::subtract:
        split(x[0], factor, parts);
        split(x[1], scalar == ScalarOp::add ? factor : -factor, parts);
        return true;
      case ScalarOp::multiply:
      case ScalarOp::divide:
        if (!at(x[1]).has_input) {
          split(x[0], scalar == ScalarOp::multiply ? factor * number(1) : factor / number(1),
                parts);
        } else if (!at(x[0]).has_input && scalar == ScalarOp::multiply) {
          split(x[1], factor * number(0), parts);
        } else {
          return false;
        }
        return true;
      default: return false;
    }
  }

  Trace& trace_;
  std::vector<Dependence> dependences_;
};

}  // namespace

LossTerms terms_of_own_mean(const Tensor& loss, const Tensor& samples) {
  if (!loss.is_traced()) return {weighted(loss, samples)};
  Trace& trace = *Trace::current();
  const Value value = trace.value(loss);
  Parts parts;
  Analysis(trace, value.node).split(value, ones(loss.type()), parts);
  const auto rest = parts.extract({-1, {}});
  LossTerms terms{weighted(rest ? rest.mapped() : zeros(loss.type()), samples)};
  for (const auto& [divisor, total] : parts) {
    const auto& [count, guard] = divisor;
    terms.push_back({total, sum(cast(trace.tensor({count}), DType::float32)), guard});
  }
  return terms;
}

}  // namespace tutti
