// The gradient of every op, written in differentiable ops. Where a function has a kink, the rule
// takes the same side as PyTorch's.

#include "autograd/rules.h"

#include <algorithm>
#include <numbers>

#include "autograd/grad.h"
#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/graph/trace.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

Tensor count_of(const Tensor& condition, const Axes& axes, DType dtype) {
  return sum(cast(condition, dtype), axes, KeepAxes::yes);
}

/// The gradients of a maximum or minimum, which a tie splits equally.
Tensors shared(const Tensor& first_wins, const Tensor& second_wins, const Tensor& dy) {
  return {where(first_wins, dy, where(second_wins, 0, dy * 0.5)),
          where(second_wins, dy, where(first_wins, 0, dy * 0.5))};
}

Tensors derivative(ScalarOp scalar, const Tensors& x, const Tensor& y, const Tensor& dy) {
  const Tensor& a = x.front();
  const Tensor& b = x.back();
  switch (scalar) {
    case ScalarOp::cast: return {cast(dy, a.dtype())};
    case ScalarOp::negate: return {-dy};
    case ScalarOp::abs: return {dy * sign(a)};
    // From the result, which the next layer keeps anyway, so that the operand can be dropped.
    case ScalarOp::relu: return {where(y <= 0, 0, dy)};
    case ScalarOp::sqrt: return {dy * 0.5 / y};
    case ScalarOp::exp: return {dy * y};
    case ScalarOp::log: return {dy / a};
    case ScalarOp::sin: return {dy * cos(a)};
    case ScalarOp::cos: return {-dy * sin(a)};
    case ScalarOp::tan: return {dy * (1 + square(y))};
    case ScalarOp::asin: return {dy * rsqrt(1 - square(a))};
    case ScalarOp::acos: return {-dy * rsqrt(1 - square(a))};
    case ScalarOp::atan: return {dy / (1 + square(a))};
    case ScalarOp::sinh: return {dy * cosh(a)};
    case ScalarOp::cosh: return {dy * sinh(a)};
    case ScalarOp::asinh: return {dy * rsqrt(square(a) + 1)};
    case ScalarOp::acosh: return {dy * rsqrt(square(a) - 1)};
    case ScalarOp::atanh: return {dy / (1 - square(a))};
    case ScalarOp::tanh: return {dy * (1 - square(y))};
    case ScalarOp::erf: return {dy * (2 * std::numbers::inv_sqrtpi) * exp(-square(a))};
    case ScalarOp::sigmoid: return {dy * y * (1 - y)};
    case ScalarOp::softplus: return {dy * sigmoid(a)};
    case ScalarOp::add: return {dy, dy};
    case ScalarOp::subtract: return {dy, -dy};
    case ScalarOp::multiply: return {dy * b, dy * a};
    case ScalarOp::divide: return {dy / b, -(dy / b) * y};
    case ScalarOp::fmod: return {dy, -dy * round((a - y) / b)};
    case ScalarOp::pow:
      return {where(equal(b, 0), 0, dy * b * pow(a, b - 1)),
              where(equal(a, 0), 0, dy * y * log(a))};
    case ScalarOp::maximum: return shared(a > b, b > a, dy);
    case ScalarOp::minimum: return shared(a < b, b < a, dy);
    case ScalarOp::where: return {{}, where(a, dy, 0), where(a, 0, dy)};
    case ScalarOp::sign:
    case ScalarOp::floor:
    case ScalarOp::ceil:
    case ScalarOp::round: return {zeros(a.type())};
    case ScalarOp::stop_gradient:
    case ScalarOp::equal:
    case ScalarOp::less:
    case ScalarOp::less_equal:
    case ScalarOp::logical_not:
    case ScalarOp::logical_and:
    case ScalarOp::logical_or: break;
  }
  return {};
}

struct GradientRules {
  const Tensors& x;
  const Tensors& y;
  const Tensors& gradients;
  const Tensor& dy = gradients[0];

  Tensors operator()(const op::Map& map) const { return derivative(map.scalar, x, y[0], dy); }
  Tensors operator()(const op::Reshape& /*reshape*/) const { return {reshape(dy, x[0].shape())}; }

  Tensors operator()(const op::Transpose& transpose) const {
    Axes inverse = transpose.order;
    for (int axis = 0; axis < dy.rank(); ++axis) inverse[transpose.order[axis]] = axis;
    return {permute(dy, inverse)};
  }

  Tensors operator()(const op::Broadcast& /*broadcast*/) const {
    Axes repeated = all_axes(dy.rank());
    std::erase_if(repeated, [&](int axis) { return x[0].size(axis) == dy.size(axis); });
    return {sum(dy, repeated, KeepAxes::yes)};
  }

  Tensors operator()(const op::Slice& slice) const {
    const op::Pad spread{slice.axis, slice.start, x[0].size(slice.axis), slice.step};
    return perform(spread, {dy, zeros({dy.dtype(), {}})});
  }

  Tensors operator()(const op::Pad& pad) const {
    const Tensor inside =
        perform(op::Slice{pad.axis, pad.start, x[0].size(pad.axis), pad.step}, {dy})[0];
    return {inside, sum(dy) - sum(inside)};
  }

  Tensors operator()(const op::Concat& concat) const {
    Tensors dx;
    int64_t start = 0;
    for (const Tensor& part : x) {
      dx.push_back(slice(dy, concat.axis, start, start + part.size(concat.axis)));
      start += part.size(concat.axis);
    }
    return dx;
  }

  Tensors operator()(const op::Gather& gather) const {
    return {scatter_add(zeros(x[0].type()), gather.axis, x[1], dy)};
  }

  Tensors operator()(const op::Scatter& scatter) const {
    const int axis = scatter.axis;
    const Tensor& index = x[1];
    if (scatter.adds) return {dy, {}, gather(dy, axis, index)};
    // An update that a later one overwrites has no effect.
    Shape along(dy.rank(), 1);
    along[axis] = index.size(axis);
    const Tensor turn = reshape(iota(index.size(axis)), along);
    const Tensor last = tutti::scatter(zeros({DType::int64, dy.shape()}), axis, index, turn);
    return {tutti::scatter(dy, axis, index, zeros(x[2].type())),
            {},
            where(equal(gather(last, axis, index), turn), gather(dy, axis, index), 0)};
  }

  Tensors operator()(const op::Reduce& reduce) const {
    if (reduce.reduction == Reduction::sum) return {broadcast_to(dy, x[0].shape())};
    if (reduce.reduction != Reduction::product) {
      const Tensor wins = equal(x[0], y[0]);
      return {where(wins, dy / count_of(wins, reduce.axes, dy.dtype()), 0)};
    }
    // The product of the other factors, found without dividing by zero.
    const Tensor is_zero = equal(x[0], 0);
    const Tensor factors = where(is_zero, 1, x[0]);
    const Tensor other_zeros =
        count_of(is_zero, reduce.axes, dy.dtype()) - cast(is_zero, dy.dtype());
    return {where(other_zeros > 0, 0, dy * product(factors, reduce.axes, KeepAxes::yes) / factors)};
  }

  Tensors operator()(const op::CumulativeSum& sum) const {
    return {flip(cumulative_sum(flip(dy, sum.axis), sum.axis), sum.axis)};
  }

  Tensors operator()(const op::MatMul& /*matmul*/) const {
    // The second operand's first: it is usually a weight, whose gradient can then be sent earlier.
    const Tensor db = matmul(transpose(x[0]), dy);
    return {matmul(dy, transpose(x[1])), db};
  }

  // The three convolutions are the partial derivatives of one form that is linear in each of the
  // input, the weight and the output. So each one's gradients are the other two.
  static Tensor output_of(const op::Conv& conv, const Tensor& input, const Tensor& weight) {
    return perform(conv, {input, weight})[0];
  }
  static Tensor input_of(const op::Conv& conv, const Tensor& like, const Tensor& output,
                         const Tensor& weight) {
    return perform(op::ConvInputGrad{conv, like.shape()}, {output, weight})[0];
  }
  static Tensor weight_of(const op::Conv& conv, const Tensor& input, const Tensor& output) {
    return perform(op::ConvWeightGrad{conv}, {input, output})[0];
  }

  Tensors operator()(const op::Conv& conv) const {
    const Tensor dweight = weight_of(conv, x[0], dy);
    return {input_of(conv, x[0], dy, x[1]), dweight};
  }
  Tensors operator()(const op::ConvInputGrad& grad) const {
    return {output_of(grad.conv, dy, x[1]), weight_of(grad.conv, dy, x[0])};
  }
  Tensors operator()(const op::ConvWeightGrad& grad) const {
    return {input_of(grad.conv, x[0], x[1], dy), output_of(grad.conv, x[0], dy)};
  }

  Tensors operator()(const op::Pool& pool) const {
    Tensors operands = y;
    operands[0] = dy;
    return perform(op::PoolGrad{pool, x[0].shape()}, operands);
  }

  Tensors operator()(const op::PoolGrad& grad) const {
    if (grad.pool.pooling == Pooling::average) return perform(grad.pool, {dy});
    return {reshape(gather(flatten(dy, 2), 2, flatten(x[1], 2)), x[0].shape())};
  }

  Tensors operator()(const op::CallOut& call) const {
    std::optional<Tensors> dx = call.routine->backward(x, y, gradients);
    if (!dx) refuse("grad", call.routine->name() + " has no gradient");
    return std::move(*dx);
  }

  Tensors operator()(const op::Await& /*await*/) const { return gradients; }

  Tensors operator()(const op::Composite& composite) const {
    return composite->gradient(
        {x, y, gradients, [&] { return through_decomposition(*composite); }});
  }

  template <typename Other>
  Tensors operator()(const Other& other) const {
    refuse("grad", name_of(other) + " has no gradient");
  }

  /// Differentiates a composite's definition, as the decomposer would expand it.
  Tensors through_decomposition(const CompositeDescriptor& composite) const {
    // Operands may be the same value, or depend on each other. A view of each keeps their partial
    // derivatives apart.
    Tensors own;
    Tensors wide;
    for (const Tensor& operand : x) {
      own.push_back(perform(op::Reshape{operand.shape()}, {operand})[0]);
      wide.push_back(cast(own.back(), is_half(operand.dtype()) ? DType::float32 : operand.dtype()));
    }
    const Tensors results = composite.decompose(wide);
    Tensors reached;
    Tensors weights;
    for (size_t i = 0; i < results.size(); ++i) {
      if (!gradients[i].defined()) continue;
      reached.push_back(results[i]);
      weights.push_back(cast(gradients[i], results[i].dtype()));
    }
    Tensors floats = own;
    std::erase_if(floats, [](const Tensor& operand) { return !is_floating(operand.dtype()); });
    Tensors dx = grad(reached, weights, floats);
    for (int64_t i = 0; i < std::ssize(own); ++i) {
      if (!is_floating(own[i].dtype())) dx.emplace(dx.begin() + i);
    }
    return dx;
  }
};

}  // namespace

Tensors backward(const Op& op, const Tensors& x, const Tensors& y, const Tensors& dy) {
  return std::visit(GradientRules{x, y, dy}, op);
}

}  // namespace tutti
