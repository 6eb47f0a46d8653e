#include "io/onnx/export/translate.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "core/graph/context.h"
#include "core/graph/routine.h"
#include "core/ops/composites/batch_norm.h"
#include "core/ops/composites/layer_norm.h"
#include "core/ops/composites/recurrence.h"
#include "core/ops/composites/softmax.h"
#include "core/ops/ops.h"
#include "io/onnx/export/idioms.h"
#include "io/onnx/export/recurrent_operator.h"
#include "io/onnx/export/run_time_sizes.h"

namespace tutti {
namespace {

using Names = OnnxBuilder::Names;
using Attributes = OnnxBuilder::Attributes;
using Sizes = std::vector<BatchedSize>;

BatchedSize fixed(int64_t number) { return BatchedSize::fixed(number); }

/// The type to compute in: many operators take no bfloat16, bool, small or unsigned integer.
DType working_type(DType dtype) {
  if (dtype == DType::bfloat16) return DType::float32;
  if (dtype == DType::uint32) return DType::int64;
  return !is_floating(dtype) && size_of(dtype) < 4 ? DType::int32 : dtype;
}

Shape as_shape(const Axes& axes) { return {axes.begin(), axes.end()}; }

Attributes window_attributes(const Window& window) {
  Shape pads = window.pad_before;
  pads.insert(pads.end(), window.pad_after.begin(), window.pad_after.end());
  return {{"kernel_shape", window.size},
          {"strides", window.stride},
          {"dilations", window.dilation},
          {"pads", pads}};
}

Attributes conv_attributes(const op::Conv& conv) {
  Attributes attributes = window_attributes(conv.window);
  attributes["group"] = conv.groups;
  return attributes;
}

/// Gives each node an ONNX value, in order. An idiom reads around the nodes that it covers, and the
/// builder drops those if nothing else needs them.
class Translator {
 public:
  Translator(const BatchedGraph& batched, const Names& inputs, OnnxBuilder& model)
      : batched_(batched), inputs_(inputs), model_(model) {
    for (const Node& reader : graph_.nodes) {
      for (const Value input : reader.inputs) ++uses_[input];
    }
    for (const Value output : graph_.outputs) ++uses_[output];
  }

  Names run() {
    for (index_ = 0; index_ < graph_.size(); ++index_) {
      const ModulePath site(node().site);
      names_[result()] = std::visit([this](const auto& op) { return emit(op); }, node().op);
    }
    return names_[graph_.outputs];
  }

 private:
  // Sources

  std::string emit(const op::Input& input) { return inputs_[input.index]; }

  std::string emit(const op::State& state) {
    model_.state(state.variable);
    return state.variable.name();
  }

  /// One that follows the extent is a count, such as the divisor of a mean over the batch.
  std::string emit(const op::Constant& constant) {
    if (batched_.is_fixed(index_)) return model_.constant(constant.data);
    const BatchedSize count = linear(batched_.fit(index_, [this](const Node& traced) {
      const Scalar value = std::get<op::Constant>(traced.op).data.item();
      if (static_cast<double>(value.integer()) != value.real()) refuse_nonlinear();
      return value.integer();
    }));
    return convert(reshaped(sizes({count}), result()), DType::int64, dtype());
  }

  std::string emit(const op::Iota& /*iota*/) { return range(fixed(0), size(result(), 0), 1); }

  // Arrangement

  std::string emit(const op::Reshape& /*reshape*/) {
    const std::optional<Taken> taken = match_taken(graph_, node());
    return taken ? emit_taken(*taken) : reshaped(operand(0), result());
  }

  std::string emit(const op::Transpose& transpose) {
    return model_.node("Transpose", operands(), {{"perm", as_shape(transpose.order)}});
  }

  std::string emit(const op::Broadcast& /*broadcast*/) {
    // Expand keeps a size where it is given 1, so only the repeated axes need theirs.
    Sizes repeats(rank(), fixed(1));
    for (int axis = 0; axis < rank(); ++axis) {
      if (graph_.type(node().inputs[0]).shape[axis] == 1) repeats[axis] = size(result(), axis);
    }
    return model_.node("Expand", {operand(0), sizes(repeats)});
  }

  std::string emit(const op::Slice& slice) {
    BatchedSize start = start_of<op::Slice>();
    BatchedSize stop = start + (size(result(), slice.axis) - fixed(1)) * slice.step +
                       fixed(slice.step > 0 ? 1 : -1);
    // To ONNX, -1 is the last element and not the place before the first.
    if (stop == fixed(-1)) stop = fixed(std::numeric_limits<int64_t>::min());
    if (node().types[0].shape[slice.axis] == 0) start = stop = {};
    return model_.node("Slice", {operand(0), sizes({start}), sizes({stop}), integers({slice.axis}),
                                 integers({slice.step})});
  }

  std::string emit(const op::Pad& pad) {
    const Value x = node().inputs[0];
    const BatchedSize start = start_of<op::Pad>();
    const BatchedSize stop = start + size(x, pad.axis) * pad.step;
    if (pad.step == 1) {
      Sizes pads(2 * rank());
      pads[pad.axis] = start;
      pads[rank() + pad.axis] = size(result(), pad.axis) - stop;
      return downcast(model_.node("Pad", {upcast(x), sizes(pads), upcast(node().inputs[1])}));
    }
    Shape column(rank(), 1);
    column[pad.axis] = -1;
    const std::string line =
        model_.node("Reshape", {range(start, stop, pad.step), integers(column)});
    const std::string places = model_.node("Expand", {line, shape_of(x)});
    const std::string filled = model_.node("Expand", {operand(1), shape_of(result())});
    return model_.node("ScatterElements", {filled, places, operand(0)}, along(pad.axis));
  }

  std::string emit(const op::Concat& concat) {
    return model_.node("Concat", operands(), along(concat.axis));
  }

  std::string emit(const op::Gather& gather) {
    if (const std::optional<Taken> taken = match_taken(graph_, node())) return emit_taken(*taken);
    return model_.node("GatherElements", {operand(0), indices(node().inputs[1])},
                       along(gather.axis));
  }

  std::string emit_taken(const Taken& taken) {
    return model_.node("Gather", {names_[taken.table], indices(taken.index)}, along(taken.axis));
  }

  std::string emit(const op::Scatter& scatter) {
    const Names arguments = {upcast(node().inputs[0]), indices(node().inputs[1]),
                             upcast(node().inputs[2])};
    Attributes attributes = along(scatter.axis);
    if (scatter.adds) attributes["reduction"] = "add";
    return downcast(model_.node("ScatterElements", arguments, attributes));
  }

  // Arithmetic

  std::string emit(const op::Map& map) {
    if (const std::optional<Biased> biased = match_biased(graph_, uses_, node())) {
      return emit_biased(graph_.producer(biased->product), biased->bias);
    }
    const ScalarOpRow& row = row_of(map.scalar);
    const Values sources = unbroadcast_operands(graph_, node());
    if (map.scalar == ScalarOp::fmod) return compute(row.onnx, sources, {{"fmod", int64_t{1}}});
    switch (row.kind) {
      case ScalarKind::cast:
        return convert(operand(0), graph_.type(node().inputs[0]).dtype, map.result);
      case ScalarKind::any:
      case ScalarKind::logic: return model_.node(row.onnx, names_[sources]);
      case ScalarKind::comparison: return model_.node(row.onnx, upcast(sources));
      case ScalarKind::choice:
        return downcast(
            model_.node(row.onnx, {names_[sources[0]], upcast(sources[1]), upcast(sources[2])}));
      default: return compute(row.onnx, sources);
    }
  }

  std::string emit_biased(const Node& product, Value bias) {
    Values arguments = {product.inputs[0], product.inputs[1], bias};
    if (const auto* conv = std::get_if<op::Conv>(&product.op)) {
      return compute("Conv", arguments, conv_attributes(*conv));
    }
    const Node& weight = graph_.producer(arguments[1]);
    if (weight.op != Op(op::Transpose{{1, 0}})) return compute("Gemm", arguments);
    arguments[1] = weight.inputs[0];
    return compute("Gemm", arguments, {{"transB", int64_t{1}}});
  }

  std::string emit(const op::Reduce& reduce) {
    // To ONNX, no axes means all of them.
    if (reduce.axes.empty()) return operand(0);
    const Shape axes = as_shape(reduce.axes);
    switch (reduce.reduction) {
      case Reduction::product: return compute("ReduceProd", node().inputs, {{"axes", axes}});
      case Reduction::max: return compute("ReduceMax", node().inputs, {{"axes", axes}});
      case Reduction::min: return compute("ReduceMin", node().inputs, {{"axes", axes}});
      default:
        return downcast(model_.node("ReduceSum", {upcast(node().inputs[0]), integers(axes)}));
    }
  }

  std::string emit(const op::ArgReduce& reduce) {
    return model_.node(reduce.reduction == Reduction::max ? "ArgMax" : "ArgMin",
                       upcast(node().inputs), along(reduce.axis));
  }

  std::string emit(const op::CumulativeSum& sum) {
    const std::string axis = model_.constant(Tensor::scalar(sum.axis, DType::int64));
    return downcast(model_.node("CumSum", {upcast(node().inputs[0]), axis}));
  }

  std::string emit(const op::ArgSort& sort) {
    Attributes attributes = along(sort.axis);
    attributes["largest"] = int64_t{sort.descending};
    model_.node("TopK", {upcast(node().inputs[0]), sizes({size(result(), sort.axis)})}, attributes);
    return model_.next_result();
  }

  std::string emit(const op::MatMul& /*matmul*/) {
    return compute("MatMul", unbroadcast_operands(graph_, node()));
  }

  std::string emit(const op::Conv& conv) {
    return compute("Conv", node().inputs, conv_attributes(conv));
  }

  std::string emit(const op::ConvInputGrad& grad) {
    const Window& window = grad.conv.window;
    const Shape& from = graph_.type(node().inputs[0]).shape;
    Shape unreached;  // By the last window, at the end of each axis.
    for (size_t i = 0; i < window.size.size(); ++i) {
      const int64_t reach =
          (from[i + 2] - 1) * window.stride[i] + (window.size[i] - 1) * window.dilation[i] + 1;
      unreached.push_back(grad.input_shape[i + 2] + window.pad_before[i] + window.pad_after[i] -
                          reach);
    }
    Attributes attributes = conv_attributes(grad.conv);
    attributes["output_padding"] = unreached;
    return compute("ConvTranspose", node().inputs, attributes);
  }

  std::string emit(const op::Pool& pool) {
    Attributes attributes = window_attributes(pool.window);
    if (pool.pooling == Pooling::max) {
      require_unused_from(1);
      return compute("MaxPool", node().inputs, attributes);
    }
    if (element_count(pool.window.dilation) == 1) {
      attributes.erase("dilations");
      attributes["count_include_pad"] = int64_t{1};
      return compute("AveragePool", node().inputs, attributes);
    }
    // AveragePool has no dilations before opset 19, so convolve each channel with equal weights.
    const int64_t channels = node().types[0].shape[1];
    Shape shape = {channels, 1};
    shape.insert(shape.end(), pool.window.size.begin(), pool.window.size.end());
    const Tensor weight =
        full({working_type(dtype()), shape}, 1.0 / element_count(pool.window.size));
    attributes["group"] = channels;
    return downcast(
        model_.node("Conv", {upcast(node().inputs[0]), model_.constant(weight)}, attributes));
  }

  /// Those for which `has_onnx_operator` holds. The others have been decomposed.
  std::string emit(const op::Composite& /*composite*/) {
    if (const auto* norm = op_cast<op::BatchNorm>(node().op)) return emit(*norm);
    if (const auto* norm = op_cast<op::LayerNorm>(node().op)) return emit(*norm);
    if (const auto* recurrence = op_cast<op::Recurrence>(node().op)) return emit(*recurrence);
    return emit(*op_cast<op::Softmax>(node().op));
  }

  std::string emit(const op::BatchNorm& norm) {
    return compute("BatchNormalization", node().inputs,
                   {{"epsilon", static_cast<float>(norm.epsilon)}});
  }

  std::string emit(const op::LayerNorm& norm) {
    require_unused_from(1);
    return compute("LayerNormalization", node().inputs,
                   {{"axis", int64_t{norm.axis}}, {"epsilon", static_cast<float>(norm.epsilon)}});
  }

  std::string emit(const op::Recurrence& recurrence) {
    const Names results = add_recurrent_operator(model_, recurrence.cell, node().types[0].shape[2],
                                                 upcast(node().inputs));
    require_unused_from(static_cast<int>(results.size()));
    if (results.size() > 1) names_[Value{index_, 1}] = downcast(results[1]);
    return downcast(results[0]);
  }

  std::string emit(const op::Softmax& softmax) {
    return compute(softmax.logarithm ? "LogSoftmax" : "Softmax", node().inputs,
                   along(softmax.axis));
  }

  std::string emit(const op::CallOut& call) {
    if (!call.routine->is_pure()) refuse_op();
    std::string first = model_.custom_node(call.routine->name(), operands());
    for (int i = 1; i < std::ssize(node().types); ++i)
      names_[Value{index_, i}] = model_.next_result();
    return first;
  }

  template <typename Other>
  [[noreturn]] std::string emit(const Other& /*other*/) {
    refuse_op();
  }

  [[noreturn]] void refuse_op() const {
    refuse(name_of(node().op), "ONNX has no such operator; keep it out of inference");
  }

  // The current node

  const Node& node() const { return graph_.nodes[index_]; }
  Value result() const { return {index_, 0}; }
  DType dtype() const { return node().types[0].dtype; }
  int rank() const { return node().types[0].rank(); }
  std::string operand(int i) const { return names_[node().inputs[i]]; }
  Names operands() const { return names_[node().inputs]; }
  static Attributes along(int axis) { return {{"axis", int64_t{axis}}}; }

  void require_unused_from(int first) const {
    for (int i = first; i < std::ssize(node().types); ++i) {
      if (uses_[Value{index_, i}] > 0)
        refuse(name_of(node().op), "what it keeps for its gradient cannot be exported");
    }
  }

  // Element types

  std::string convert(const std::string& name, DType from, DType to) {
    return from == to ? name : model_.node("Cast", {name}, {{"to", onnx_code(to)}});
  }

  std::string upcast(Value value) {
    const DType from = graph_.type(value).dtype;
    return convert(names_[value], from, working_type(from));
  }

  Names upcast(const Values& values) {
    Names names;
    for (const Value value : values) names.push_back(upcast(value));
    return names;
  }

  std::string downcast(const std::string& name) {
    return convert(name, working_type(dtype()), dtype());
  }

  /// An operator whose operands and result have one type.
  std::string compute(std::string_view op_type, const Values& values,
                      const Attributes& attributes = {}) {
    return downcast(model_.node(op_type, upcast(values), attributes));
  }

  std::string indices(Value index) {
    const DType from = graph_.type(index).dtype;
    return convert(names_[index], from, from == DType::int32 ? from : DType::int64);
  }

  // Sizes

  [[noreturn]] void refuse_nonlinear() const {
    refuse(name_of(node().op),
           "cannot be exported for every batch size or length, since a number in it is not a whole "
           "multiple "
           "of those or their product, plus a constant");
  }

  BatchedSize linear(const std::optional<BatchedSize>& fitted) const {
    if (!fitted) refuse_nonlinear();
    return *fitted;
  }

  BatchedSize size(Value value, int axis) const { return linear(batched_.size(value, axis)); }

  template <typename Kind>
  BatchedSize start_of() const {
    return linear(batched_.fit(index_, [](const Node& n) { return std::get<Kind>(n.op).start; }));
  }

  std::string integers(const std::vector<int64_t>& values) {
    return model_.constant(Tensor::from({std::ssize(values)}, values));
  }

  std::string sizes(const Sizes& values) { return sizes_.vector(values); }

  std::string shape_of(Value value) {
    Sizes shape;
    for (int axis = 0; axis < graph_.type(value).rank(); ++axis) shape.push_back(size(value, axis));
    return sizes(shape);
  }

  /// Gives something the shape of a value. A lone size that is not fixed is left to ONNX.
  std::string reshaped(const std::string& name, Value like) {
    Shape shape = graph_.type(like).shape;
    if (element_count(shape) == 0) {
      return model_.node("Reshape", {name, shape_of(like)}, {{"allowzero", int64_t{1}}});
    }
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (batched_.size(like, axis) != fixed(shape[axis])) shape[axis] = -1;
    }
    const bool is_inferred = std::ranges::count(shape, -1) <= 1;
    return model_.node("Reshape", {name, is_inferred ? integers(shape) : shape_of(like)});
  }

  std::string range(const BatchedSize& start, const BatchedSize& stop, int64_t step) {
    return model_.node("Range",
                       {sizes_.scalar(start), sizes_.scalar(stop), sizes_.scalar(fixed(step))});
  }

  const BatchedGraph& batched_;
  const Graph& graph_ = batched_.graph();
  const Names& inputs_;
  OnnxBuilder& model_;
  ValueMap<int> uses_{graph_};
  ValueMap<std::string> names_{graph_};
  RunTimeSizes sizes_{batched_, inputs_, model_};
  int index_ = 0;
};

}  // namespace

bool has_onnx_operator(const Op& composite) {
  if (const auto* norm = op_cast<op::LayerNorm>(composite)) return norm->is_centred;
  return is<op::BatchNorm, op::Softmax, op::Recurrence>(composite);
}

Names translate(const BatchedGraph& graph, const Names& inputs, OnnxBuilder& model) {
  return Translator(graph, inputs, model).run();
}

}  // namespace tutti
