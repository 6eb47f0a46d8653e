#include "io/onnx/import/patterns.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/layer_norm.h"
#include "core/ops/composites/softmax.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// A tensor with the node that made it. Casts that change nothing, and identities, are looked
/// through.
class Term {
 public:
  Term(const std::string& name, const Scope& scope, ConstantFolder& folder)
      : scope_(&scope), folder_(&folder), binding_(&scope[name]) {
    constexpr int kMostSkipped = 8;
    for (int i = 0; i < kMostSkipped && (is("Identity") || is("Cast") || is("CastLike")); ++i) {
      const Scope::Binding& source = scope[maker().inputs[0]];
      if (maker().stops_gradient || !source.value.tensor.defined() ||
          source.value.tensor.type() != tensor().type()) {
        break;
      }
      binding_ = &source;
    }
  }

  const Tensor& tensor() const { return binding_->value.tensor; }
  const OnnxNode& maker() const { return *binding_->maker; }
  bool is(std::string_view type) const {
    return binding_->maker != nullptr && maker().type == type;
  }
  Term operator[](size_t input) const { return {maker().inputs.at(input), *scope_, *folder_}; }
  bool operator==(const Term& other) const { return binding_ == other.binding_; }

  /// The value of a constant with one element.
  std::optional<double> number() const {
    if (tensor().count() != 1 || folder_->varies(tensor())) return std::nullopt;
    return folder_->fold(tensor()).item().real();
  }
  bool is_about(double value) const {
    return std::abs(number().value_or(NAN) - value) <= 1e-6 * std::abs(value);
  }

  /// The two operands of a commutative operator, in both orders.
  std::vector<std::pair<Term, Term>> operands_of(std::string_view type) const {
    if (!is(type)) return {};
    return {{(*this)[0], (*this)[1]}, {(*this)[1], (*this)[0]}};
  }

 private:
  const Scope* scope_;
  ConstantFolder* folder_;
  const Scope::Binding* binding_;
};

struct Scaled {
  Term term;
  double factor = 1;
};

/// Peels off multiplications by numbers, and divisions by them.
Scaled unscaled(const Term& term) {
  constexpr int kMostPeeled = 4;
  Scaled result{term};
  for (int i = 0; i < kMostPeeled && (result.term.is("Mul") || result.term.is("Div")); ++i) {
    const Term outer = result.term;
    if (const std::optional<double> right = outer[1].number()) {
      result = {outer[0], outer.is("Mul") ? result.factor * *right : result.factor / *right};
    } else if (const std::optional<double> left = outer[0].number(); left && outer.is("Mul")) {
      result = {outer[1], result.factor * *left};
    } else {
      break;
    }
  }
  return result;
}

bool is_about(double actual, double expected) {
  return std::abs(actual - expected) <= 1e-6 * expected;
}

bool is_power(const Term& term, const Term& base, int exponent) {
  if (exponent == 1) return term == base;
  if (term.is("Pow")) return term[0] == base && term[1].is_about(exponent);
  return std::ranges::any_of(term.operands_of("Mul"), [&](const auto& factors) {
    return factors.first == base && is_power(factors.second, base, exponent - 1);
  });
}

// Layer norm and RMS norm

/// The first of the trailing axes that a ReduceMean takes, and keeps.
std::optional<int> averaged_from(const Term& mean) {
  if (!mean.is("ReduceMean")) return std::nullopt;
  const Shape& before = mean[0].tensor().shape();
  const Shape& after = mean.tensor().shape();
  const auto axis = static_cast<int>(std::ranges::mismatch(before, after).in1 - before.begin());
  if (before.size() != after.size() || axis == std::ssize(before) ||
      element_count(sizes_of(mean.tensor(), axis)) != 1) {
    return std::nullopt;
  }
  return axis;
}

struct Norm {
  Tensor x;
  op::LayerNorm op;

  bool takes(const Term& weight) const {
    return weight.tensor().count() > 1 && weight.tensor().shape() == sizes_of(x, op.axis);
  }
  Tensor apply(const Tensor& scale, const Tensor& bias) const {
    const TensorType type{x.dtype(), sizes_of(x, op.axis)};
    return perform(
        op, {x, scale.defined() ? scale : ones(type), bias.defined() ? bias : zeros(type)})[0];
  }
};

/// deviations / sqrt(mean(deviations^2) + epsilon)
std::optional<Norm> match_norm(const Term& deviations, const Term& root) {
  if (!root.is("Sqrt")) return std::nullopt;
  for (const auto& [variance, epsilon] : root[0].operands_of("Add")) {
    const std::optional<int> axis = averaged_from(variance);
    if (!axis || !epsilon.number() || !is_power(variance[0], deviations, 2)) continue;
    const bool is_centred = deviations.is("Sub") && averaged_from(deviations[1]) == axis &&
                            deviations[1][0] == deviations[0];
    return Norm{(is_centred ? deviations[0] : deviations).tensor(),
                {*axis, *epsilon.number(), is_centred}};
  }
  return std::nullopt;
}

std::optional<Norm> match_norm(const Term& term) {
  if (term.is("Div")) return match_norm(term[0], term[1]);
  for (const auto& [deviations, inverse] : term.operands_of("Mul")) {
    if (inverse.is("Reciprocal")) return match_norm(deviations, inverse[0]);
    if (inverse.is("Div") && inverse[1].is("Sqrt") && inverse[0].is_about(1))
      return match_norm(deviations, inverse[1]);
  }
  return std::nullopt;
}

Tensor scaled_norm(const Term& term, const std::optional<Term>& bias) {
  for (const auto& [normalised, scale] : term.operands_of("Mul")) {
    const std::optional<Norm> norm = match_norm(normalised);
    if (norm && norm->takes(scale) && (!bias || norm->takes(*bias))) {
      return norm->apply(scale.tensor(), bias ? bias->tensor() : Tensor());
    }
  }
  return {};
}

Tensor whole_norm(const Term& term) {
  for (const auto& [scaled, bias] : term.operands_of("Add")) {
    if (Tensor y = scaled_norm(scaled, bias); y.defined()) return y;
  }
  const std::optional<Norm> norm = match_norm(term);
  return norm ? norm->apply({}, {}) : scaled_norm(term, std::nullopt);
}

/// The root of a variance, whose gradient is 0 where all values are equal, as in PyTorch's `std`.
Tensor whole_deviation(const Term& root) {
  const Term total = unscaled(root[0]).term;
  if (!total.is("ReduceMean") && !total.is("ReduceSum")) return {};
  const Term squares = total[0];
  if (!(squares.is("Mul") || squares.is("Pow")) || !is_power(squares, squares[0], 2)) return {};
  return root_of_squares(root[0].tensor());
}

// GELU

bool is_tanh_argument(const Term& term, const Term& x) {
  const Scaled sum = unscaled(term);
  return is_about(sum.factor, std::sqrt(2 / std::numbers::pi)) &&
         std::ranges::any_of(sum.term.operands_of("Add"), [&](const auto& terms) {
           const Scaled cube = unscaled(terms.second);
           return terms.first == x && is_about(cube.factor, 0.044715) && is_power(cube.term, x, 3);
         });
}

/// x (1 + erf(x / sqrt(2))) / 2, or its approximation, with the half anywhere.
Tensor whole_gelu(const Term& term) {
  const Scaled product = unscaled(term);
  for (const auto& [first, second] : product.term.operands_of("Mul")) {
    const Scaled x = unscaled(first);
    const Scaled gate = unscaled(second);
    if (!is_about(product.factor * x.factor * gate.factor, 0.5)) continue;
    for (const auto& [curve, one] : gate.term.operands_of("Add")) {
      if (!(curve.is("Erf") || curve.is("Tanh")) || !one.is_about(1)) continue;
      if (curve.is("Tanh"))
        return is_tanh_argument(curve[0], x.term) ? gelu_tanh(x.term.tensor()) : Tensor();
      const Scaled argument = unscaled(curve[0]);
      if (argument.term == x.term && is_about(argument.factor, 1 / std::numbers::sqrt2))
        return gelu(x.term.tensor());
    }
  }
  return {};
}

// Attention

bool is_over_last_axis(const Term& softmax) {
  Trace& trace = *Trace::current();
  return softmax.is("Softmax") && softmax.tensor().is_traced() &&
         trace.graph().producer(trace.value(softmax.tensor())).op ==
             Op(op::Softmax{softmax.tensor().rank() - 1, false});
}

/// Looks through what may follow a softmax: dropout, and the zeroing of rows that see no key.
Term softmax_behind(Term term, double& dropout) {
  if (term.is("Dropout") && term.maker().outputs.size() <= 2) {
    const OnnxNode& node = term.maker();
    const auto given = node.attributes.find("ratio");
    std::optional<double> ratio =
        given != node.attributes.end() ? std::get<double>(given->second) : 0.5;
    if (node.inputs.size() > 1 && !node.inputs[1].empty()) ratio = term[1].number();
    // A mask that something else reads must be the one that is applied.
    if (!ratio || (node.outputs.size() == 2 && !node.outputs[1].empty())) return term;
    dropout = *ratio;
    term = term[0];
  }
  const bool zeroes_nan =
      term.is("Where") && term[0].is("IsNaN") && term[0][0] == term[2] && term[1].number() == 0;
  return zeroes_nan ? term[2] : term;
}

bool is_matmul(const Term& term) { return unscaled(term).term.is("MatMul"); }

struct Masked {
  Term product;
  Tensor mask;  ///< What is added to it.
  Tensor kept;  ///< If masked scores are replaced, as by `masked_fill`, where they are not.
};

Masked without_mask(const Term& scores, int depth = 3) {
  if (is_matmul(scores) || depth == 0) return {scores};
  for (const auto& [term, mask] : scores.operands_of("Add")) {
    const Masked inner = without_mask(term, depth - 1);
    if (is_matmul(inner.product) && !inner.kept.defined())
      return {inner.product, inner.mask.defined() ? inner.mask + mask.tensor() : mask.tensor()};
  }
  for (size_t side = 1; side <= 2 && scores.is("Where"); ++side) {
    const std::optional<double> fill = scores[3 - side].number();
    // Beside any score that is kept, so low a number has no probability.
    if (!fill || *fill > -1e4 || !is_matmul(scores[side])) continue;
    const Tensor kept = side == 1 ? scores[0].tensor() : logical_not(scores[0].tensor());
    return {scores[side], where(kept, 0, Tensor::scalar(*fill, scores.tensor().dtype())), kept};
  }
  return {scores};
}

bool is_causal_mask(const Tensor& mask, const Shape& scores, ConstantFolder& folder) {
  const int64_t queries = scores[scores.size() - 2];
  const int64_t keys = scores.back();
  constexpr int64_t kLargest = 1 << 24;
  if (mask.rank() < 2 || mask.size(-1) != keys || mask.size(-2) != queries ||
      mask.count() != queries * keys || mask.count() > kLargest || !folder.is_cheap(mask)) {
    return false;
  }
  const Tensor folded = folder.fold(mask);
  const Untraced now;
  const Tensor values = reshape(folded, {queries, keys});
  for (int64_t query = 0; query < queries; ++query) {
    const std::vector<double> row = select(values, 0, query).values();
    for (int64_t key = 0; key < keys; ++key) {
      if (key <= query ? row[key] != 0 : row[key] > -1e4) return false;
    }
  }
  return true;
}

Tensor whole_attention(const Term& term, ConstantFolder& folder) {
  if (!term.is("MatMul")) return {};
  AttentionOptions options;
  const Term weights = softmax_behind(term[0], options.dropout);
  if (!is_over_last_axis(weights)) return {};
  const auto [scores, mask, kept] = without_mask(weights[0]);
  const Scaled product = unscaled(scores);
  if (!product.term.is("MatMul")) return {};
  const Scaled queries = unscaled(product.term[0]);
  const Scaled keys = unscaled(product.term[1]);
  const Shape& shape = weights.tensor().shape();
  const int rank = weights.tensor().rank();
  Tensors operands{queries.term.tensor(), keys.term.tensor(), term[1].tensor()};
  const auto fits = [&](const Tensor& x) {
    return x.rank() == rank && x.count() > 0 &&
           sizes_of(x, 0, rank - 2) == sizes_of(weights.tensor(), 0, rank - 2);
  };
  if (rank < 3 || rank > 4 || product.term.tensor().shape() != shape ||
      !std::ranges::all_of(operands, fits))
    return {};

  options.scale = product.factor * queries.factor * keys.factor;
  options.is_causal = mask.defined() && is_causal_mask(mask, shape, folder);
  if (!options.is_causal) options.mask = mask;
  // Where all of a query's scores are replaced, they no longer depend on it or on the keys.
  if (!options.is_causal && kept.defined() && kept.rank() > 0)
    operands[0] = where(max(cast(kept, DType::float32), {-1}, KeepAxes::yes) > 0, operands[0], 0);
  if (rank == 3) {
    for (Tensor& x : operands) x = unsqueeze(x, 1);
    if (options.mask.defined()) options.mask = unsqueeze(broadcast_to(mask, shape), 1);
  }
  const Tensor y = attention(operands[0], transpose(operands[1]), operands[2], options);
  return rank == 3 ? squeeze(y, 1) : y;
}

/// PyTorch's binary cross-entropy has max(log p, -100). In steps its gradient is 0 / 0 at p = 0.
Tensor whole_bounded_log(const Term& term) {
  if (!term.is("Max") || term.maker().inputs.size() != 2 || !term[0].is("Log")) return {};
  const Tensor p = term[0][0].tensor();
  const Tensor is_positive = p >= std::numeric_limits<float>::min();
  const Tensor logarithm =
      where(is_positive, log(where(is_positive, p, 1)), stop_gradient(term[0].tensor()));
  return maximum(logarithm, term[1].tensor());
}

}  // namespace

Tensor recognise(const OnnxNode& node, const Scope& scope, ConstantFolder& folder) {
  const bool may_end_one = node.is({"Add", "Mul", "Div", "MatMul", "Sqrt", "Max"});
  if (!may_end_one || node.outputs.empty() || node.outputs[0].empty()) return {};
  const Term term(node.outputs[0], scope, folder);
  if (!is_floating(term.tensor().dtype()) || !folder.varies(term.tensor())) return {};
  Tensor whole = term.is("Sqrt") ? whole_deviation(term) : whole_attention(term, folder);
  if (!whole.defined()) whole = whole_norm(term);
  if (!whole.defined()) whole = whole_gelu(term);
  if (!whole.defined()) whole = whole_bounded_log(term);
  // A constant with more axes than the rest would have broadcast the result.
  return whole.defined() && whole.type() == term.tensor().type() ? whole : Tensor();
}

}  // namespace tutti::onnx_import
