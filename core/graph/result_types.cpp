// The typing rule of each op.

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/chain.h"
#include "core/graph/context.h"
#include "core/graph/op.h"
#include "core/graph/routine.h"

namespace tutti {
namespace {

class TypingRules : public TypeCheck {
 public:
  TypingRules(const Op& op, const TensorTypes& operands)
      : TypeCheck([&op] { return name_of(op); }, operands), in_(operands) {}

  TensorTypes operator()(const op::Input& input) const { return {input.type}; }
  TensorTypes operator()(const op::State& state) const { return {state.variable.type()}; }
  TensorTypes operator()(const op::Constant& constant) const { return {constant.data.type()}; }
  TensorTypes operator()(const op::Iota& iota) const { return {{DType::int64, {iota.count}}}; }

  TensorTypes operator()(const op::RandomBits& bits) const {
    const TensorType number{DType::int64, {}};
    require(in_.size() == 3 && in_[0] == number && in_[1] == number && in_[2].dtype == DType::int64,
            "the key must be three int64 scalars");
    require(in_[2].rank() <= 1 && in_[2].count() > 0 && bits.count % in_[2].count() == 0,
            "the words must make equal rows");
    return {{DType::uint32, {bits.count}}};
  }

  TensorTypes operator()(const op::Reshape& reshape) const {
    if (element_count(reshape.shape) != x().count()) {
      fail(fmt::format("{} holds another number of elements", to_string(reshape.shape)));
    }
    return like_x(reshape.shape);
  }

  TensorTypes operator()(const op::Transpose& transpose) const {
    require(std::ranges::is_permutation(transpose.order, all_axes(x().rank())),
            "the order must name each axis once");
    Shape shape;
    for (const int axis : transpose.order) shape.push_back(x().shape[axis]);
    return like_x(shape);
  }

  TensorTypes operator()(const op::Broadcast& broadcast) const {
    const auto can_broadcast = [](int64_t from, int64_t to) { return from == to || from == 1; };
    if (!std::ranges::equal(x().shape, broadcast.shape, can_broadcast)) {
      fail(fmt::format("cannot broadcast to {}", to_string(broadcast.shape)));
    }
    return like_x(broadcast.shape);
  }

  TensorTypes operator()(const op::Slice& slice) const {
    require_inside(slice.start, slice.count, slice.step, size(x(), slice.axis));
    return like_x(resized(x().shape, slice.axis, slice.count));
  }

  TensorTypes operator()(const op::Map& map) const {
    const ScalarOpRow& row = row_of(map.scalar);
    require_operands(row.arity);
    const DType dtype = in_.back().dtype;
    for (size_t i = 0; i < in_.size(); ++i) {
      require(in_[i].shape == x().shape, "shapes differ");
      if (row.kind == ScalarKind::choice && i == 0) {
        require(x().dtype == DType::boolean, "the condition must be bool");
      } else {
        require(in_[i].dtype == dtype, "types differ; cast one operand");
      }
    }
    require(row.kind != ScalarKind::real || is_floating(dtype), "it takes floats");
    require(row.kind != ScalarKind::arithmetic || dtype != DType::boolean, "it takes numbers");
    require(row.kind != ScalarKind::logic || dtype == DType::boolean, "it takes bools");
    const DType natural = row.kind == ScalarKind::comparison ? DType::boolean : dtype;
    require(row.kind == ScalarKind::cast || map.result == natural, "wrong type of result");
    return {{map.result, x().shape}};
  }

  TensorTypes operator()(const op::Pad& pad) const {
    require_operands(2);
    require(in_[1] == TensorType{x().dtype, {}}, "the fill must be a scalar of the same type");
    require_inside(pad.start, size(x(), pad.axis), pad.step, pad.size);
    return like_x(resized(x().shape, pad.axis, pad.size));
  }

  TensorTypes operator()(const op::Concat& concat) const {
    int64_t total = 0;
    for (const TensorType& part : in_) {
      total += size(part, concat.axis);
      require(part.dtype == x().dtype, "types differ");
      require_same_but_along(part, x(), concat.axis);
    }
    return like_x(resized(x().shape, concat.axis, total));
  }

  TensorTypes operator()(const op::Gather& gather) const {
    require_operands(2);
    require_index(gather.axis);
    return like_x(in_[1].shape);
  }

  TensorTypes operator()(const op::Scatter& scatter) const {
    require_operands(3);
    require_index(scatter.axis);
    require(!scatter.adds || x().dtype != DType::boolean, "it takes numbers");
    const bool upcasts = scatter.adds && is_half(in_[2].dtype) && x().dtype == DType::float32;
    require(in_[2].shape == in_[1].shape && (upcasts || in_[2].dtype == x().dtype),
            "each index needs one update");
    return {x()};
  }

  TensorTypes operator()(const op::Reduce& reduce) const {
    const bool is_extreme =
        reduce.reduction == Reduction::max || reduce.reduction == Reduction::min;
    require(is_extreme || x().dtype != DType::boolean, "it takes numbers");
    return like_x(reduced(reduce.axes));
  }

  TensorTypes operator()(const op::ArgReduce& reduce) const {
    require(size(x(), reduce.axis) > 0, "the axis is empty");
    return {{DType::int64, reduced({reduce.axis})}};
  }

  TensorTypes operator()(const op::CumulativeSum& sum) const {
    require_axis(x(), sum.axis);
    require(x().dtype != DType::boolean, "it takes numbers");
    return {x()};
  }

  TensorTypes operator()(const op::ArgSort& sort) const {
    require_axis(x(), sort.axis);
    return {{DType::int64, x().shape}};
  }

  TensorTypes operator()(const op::Largest& largest) const {
    require(x().dtype == DType::float32 && x().rank() == 1 && x().count() <= INT32_MAX,
            "it takes a float32 vector of under 2^31 elements");
    if (largest.count > x().count()) fail(fmt::format("there are not {} elements", largest.count));
    return {{DType::int32, {largest.count}}};
  }

  TensorTypes operator()(const op::MatMul& matmul) const {
    require_operands(2 + (matmul.epilogue.adds_bias ? 1 : 0) +
                     (matmul.epilogue.adds_matrix ? 1 : 0));
    const Shape& a = in_[0].shape;
    const Shape& b = in_[1].shape;
    require(in_[0].dtype == in_[1].dtype, "types differ; cast one operand");
    require(x().dtype != DType::boolean, "it takes numbers");
    require(a.size() >= 2 && a.size() == b.size() && std::equal(a.begin(), a.end() - 2, b.begin()),
            "leading sizes differ");
    require(a.back() == b[b.size() - 2], "inner sizes differ");
    return like_x(resized(a, x().rank() - 1, b.back()));
  }

  TensorTypes operator()(const op::Conv& conv) const {
    require_floats(2);
    return like_x(conv_shape(conv, x().shape, in_[1].shape));
  }

  TensorTypes operator()(const op::ConvInputGrad& grad) const {
    require_floats(2);
    require(conv_shape(grad.conv, grad.input_shape, in_[1].shape) == x().shape, "shapes differ");
    return like_x(grad.input_shape);
  }

  TensorTypes operator()(const op::ConvWeightGrad& grad) const {
    require_floats(2);
    Shape weight = grad.conv.window.size;
    weight.insert(weight.begin(), {size(in_[1], 1), size(x(), 1) / grad.conv.groups});
    require(conv_shape(grad.conv, x().shape, weight) == in_[1].shape, "shapes differ");
    return like_x(weight);
  }

  TensorTypes operator()(const op::Pool& pool) const {
    require_floats(1);
    return pool_types(pool, x().shape);
  }

  TensorTypes operator()(const op::PoolGrad& grad) const {
    require(pool_types(grad.pool, grad.input_shape) == in_, "these are not the pool's results");
    return like_x(grad.input_shape);
  }

  TensorTypes operator()(const op::CallOut& call) const { return call.routine->result_types(in_); }
  TensorTypes operator()(const op::Await& /*await*/) const { return in_; }

  TensorTypes operator()(const op::Composite& composite) const {
    return composite->result_types(*this);
  }

  TensorTypes operator()(const op::Fused& fused) const {
    TensorTypes types;
    for (const auto& [instruction, is_per_row] : fused.results) {
      types.push_back(
          {fused.instructions[instruction].dtype, is_per_row ? fused.row_shape() : fused.shape});
    }
    return types;
  }

  TensorTypes operator()(const op::Chain& chain) const { return chain.body->results; }

  TensorTypes operator()(const op::FusedGroup& group) const {
    TensorTypes types;
    for (const op::Fused& loop : group.loops)
      std::ranges::copy((*this)(loop), std::back_inserter(types));
    return types;
  }

 private:
  void require_inside(int64_t start, int64_t count, int64_t step, int64_t size) const {
    const int64_t last = start + ((count - 1) * step);
    require(
        step != 0 && (count == 0 || (std::min(start, last) >= 0 && std::max(start, last) < size)),
        "the range is out of the axis's bounds");
  }

  void require_index(int axis) const {
    require(is_integer(in_[1].dtype), "the index must be integers");
    require_same_but_along(x(), in_[1], axis);
  }

  Shape windowed(const Window& window, const Shape& input, int64_t channels) const {
    const size_t axes = window.size.size();
    require(axes >= 1 && axes <= 3 && input.size() == axes + 2,
            "the input must be [N, C] and then the window's 1 to 3 axes");
    const auto all_from = [axes](const Shape& values, int64_t least) {
      return values.size() == axes && std::ranges::min(values) >= least;
    };
    require(all_from(window.size, 1) && all_from(window.stride, 1) && all_from(window.dilation, 1),
            "each spatial axis needs a positive window size, stride and dilation");
    require(all_from(window.pad_before, 0) && all_from(window.pad_after, 0),
            "each spatial axis needs a padding of 0 or more");
    Shape shape = window_places(window, spatial_shape(input));
    if (!all_from(shape, 1)) fail(fmt::format("a {} window does not fit", to_string(window.size)));
    shape.insert(shape.begin(), {input[0], channels});
    return shape;
  }

  Shape conv_shape(const op::Conv& conv, const Shape& input, const Shape& weight) const {
    require(weight.size() > 2 && spatial_shape(weight) == conv.window.size,
            "the weight must be [O, C / groups] and then the window");
    Shape shape = windowed(conv.window, input, weight[0]);
    require(conv.groups >= 1 && weight[0] % conv.groups == 0, "groups must divide the outputs");
    require(input[1] == weight[1] * conv.groups, "channel counts differ");
    return shape;
  }

  TensorTypes pool_types(const op::Pool& pool, const Shape& input) const {
    const Shape shape = windowed(pool.window, input, input.size() > 1 ? input[1] : 0);
    if (pool.pooling == Pooling::average) return like_x(shape);
    return {{x().dtype, shape}, {DType::int32, shape}};
  }

  const TensorTypes& in_;
};

}  // namespace

TensorTypes result_types(const Op& op, const TensorTypes& operands) {
  const TypingRules rules(op, operands);
  TensorTypes results = std::visit(rules, op);
  for (const TensorType& type : results) {
    if (type.rank() > kMaxRank) rules.fail(fmt::format("tensors have at most {} axes", kMaxRank));
    element_count(type.shape);
  }
  return results;
}

}  // namespace tutti
