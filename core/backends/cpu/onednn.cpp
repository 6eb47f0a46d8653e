// What is left to oneDNN: matmuls and convolutions of bfloat16 tensors. This is the one file
// that knows how its versions 2 and 3 differ.

#include <unordered_map>
#include <utility>

#include <oneapi/dnnl/dnnl.hpp>

#include "core/backends/cpu/kernels.h"

namespace tutti::cpu {
namespace {

using dnnl::memory;

const dnnl::engine& engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

/// Describes a primitive. `arguments` are those between the engine and the hint in version 3, and
/// `hint` is the forward primitive of a backward one.
template <typename Primitive, typename... Arguments, typename... Hint>
typename Primitive::primitive_desc describe(const dnnl::engine& engine,
                                            const std::tuple<Arguments...>& arguments,
                                            const Hint&... hint) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return std::apply(
      [&](const auto&... each) -> typename Primitive::primitive_desc {
#if DNNL_VERSION_MAJOR >= 3
        return {engine, each..., hint..., attributes};
#else
        return {typename Primitive::desc(each...), attributes, engine, hint...};
#endif
      },
      arguments);
}

memory::data_type type_of(const Operand& operand) {
  return operand.type.dtype == DType::bfloat16 ? memory::data_type::bf16 : memory::data_type::f32;
}

memory::desc image(const Operand& operand) {
  return {operand.type.shape, type_of(operand), channels_last(operand.type.shape).strides};
}

/// oneDNN gives the groups an axis of their own.
Shape grouped(Shape weight, int64_t groups) {
  if (groups == 1) return weight;
  weight[0] /= groups;
  weight.insert(weight.begin(), groups);
  return weight;
}

/// Runs a oneDNN primitive on a call's operands. The weight passes through the workspace, in the
/// blocked layout that the primitive chose, so nothing else ever sees that layout.
class Primitive {
 public:
  /// `roles` are oneDNN's names for the two operands and the result.
  Primitive(const dnnl::primitive_desc& description, const std::array<int, 3>& roles,
            const memory::desc& weight)
      : primitive_(description), roles_(roles), stream_(engine()) {
    for (const int role : {roles[0], roles[1], roles[2], DNNL_ARG_SCRATCHPAD}) {
      arguments_[role] =
          memory(description.query_md(dnnl::query::exec_arg_md, role), engine(), DNNL_MEMORY_NONE);
    }
    plain_ = memory(weight, engine(), DNNL_MEMORY_NONE);
    blocked_ = arguments_[roles[weight_operand()]];
    const memory& from = computes_weight() ? blocked_ : plain_;
    const memory& to = computes_weight() ? plain_ : blocked_;
    reorder_ = dnnl::reorder(from, to);
    reorder_arguments_ = {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}};
    scratchpad_offset_ =
        round_up(static_cast<int64_t>(blocked_.get_desc().get_size()), kBlockAlignment);
  }

  size_t workspace_bytes() const {
    return scratchpad_offset_ + arguments_.at(DNNL_ARG_SCRATCHPAD).get_desc().get_size();
  }

  void operator()(const Launch& launch) {
    std::array operands{launch.inputs[0], launch.inputs[1], launch.outputs[0]};
    plain_.set_data_handle(std::exchange(operands[weight_operand()], launch.workspace));
    for (size_t i = 0; i < operands.size(); ++i) arguments_[roles_[i]].set_data_handle(operands[i]);
    arguments_[DNNL_ARG_SCRATCHPAD].set_data_handle(launch.workspace + scratchpad_offset_);

    if (!computes_weight()) reorder_.execute(stream_, reorder_arguments_);
    primitive_.execute(stream_, arguments_);
    if (computes_weight()) reorder_.execute(stream_, reorder_arguments_);
    stream_.wait();
  }

 private:
  bool computes_weight() const { return roles_[2] == DNNL_ARG_DIFF_WEIGHTS; }
  size_t weight_operand() const { return computes_weight() ? 2 : 1; }

  dnnl::primitive primitive_;
  std::array<int, 3> roles_;
  dnnl::stream stream_;
  std::unordered_map<int, memory> arguments_;
  memory plain_;
  memory blocked_;
  dnnl::primitive reorder_;
  std::unordered_map<int, memory> reorder_arguments_;
  size_t scratchpad_offset_;
};

Primitive make_convolution(const Call& call, const op::Conv& conv, const Operand& x,
                           const Operand& weight, const Operand& y) {
  const Window& window = conv.window;
  Shape gaps = window.dilation;
  for (int64_t& gap : gaps) --gap;
  const Shape weight_shape = grouped(weight.type.shape, conv.groups);
  const memory::desc plain(weight_shape, type_of(weight), row_major(weight_shape).strides);
  const auto problem =
      std::tuple(dnnl::algorithm::convolution_direct, image(x),
                 memory::desc(weight_shape, type_of(weight), memory::format_tag::any), image(y),
                 window.stride, gaps, window.pad_before, window.pad_after);

  const auto forward = describe<dnnl::convolution_forward>(
      engine(), std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), problem));
  if (is<op::Conv>(call.op))
    return {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, plain};
  if (is<op::ConvInputGrad>(call.op)) {
    return {describe<dnnl::convolution_backward_data>(engine(), problem, forward),
            {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
            plain};
  }
  return {describe<dnnl::convolution_backward_weights>(engine(), problem, forward),
          {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS},
          plain};
}

Primitive make_convolution(const Call& call) {
  const Operand& first = call.inputs[0];
  const Operand& second = call.inputs[1];
  const Operand& result = call.outputs[0];
  if (const auto* grad = std::get_if<op::ConvInputGrad>(&call.op)) {
    return make_convolution(call, grad->conv, result, second, first);
  }
  if (const auto* grad = std::get_if<op::ConvWeightGrad>(&call.op)) {
    return make_convolution(call, grad->conv, first, result, second);
  }
  return make_convolution(call, std::get<op::Conv>(call.op), first, second, result);
}

/// Its operands are row-major, but for the order of their last two axes.
Kernel bind_onednn_matmul(const Call& call) {
  std::array<memory::desc, 3> matrices;
  for (size_t i = 0; i < matrices.size(); ++i) {
    const Operand& operand = i < 2 ? call.inputs[i] : call.outputs[0];
    matrices[i] = {operand.type.shape, type_of(operand), operand.layout.strides};
  }
  const auto description =
      describe<dnnl::matmul>(engine(), std::tuple(matrices[0], matrices[1], matrices[2]));
  constexpr std::array kRoles{DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD};
  std::unordered_map<int, memory> arguments;
  for (const int role : kRoles)
    arguments[role] =
        memory(description.query_md(dnnl::query::exec_arg_md, role), engine(), DNNL_MEMORY_NONE);
  return {[=, product = dnnl::matmul(description),
           stream = dnnl::stream(engine())](const Launch& launch) mutable {
            const std::array data{launch.inputs[0], launch.inputs[1], launch.outputs[0],
                                  launch.workspace};
            for (size_t i = 0; i < data.size(); ++i) arguments[kRoles[i]].set_data_handle(data[i]);
            product.execute(stream, arguments);
            stream.wait();
          },
          description.scratchpad_desc().get_size(), "onednn"};
}

}  // namespace

bool multiplies_bfloat16() {
  // An instruction set's number has the bits of those that it includes.
  const auto wanted = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & wanted) == wanted;
}

Kernel bind_onednn(const Call& call) {
  if (is<op::MatMul>(call.op)) return bind_onednn_matmul(call);
  Primitive convolution = make_convolution(call);
  const size_t workspace_bytes = convolution.workspace_bytes();
  return {std::move(convolution), workspace_bytes, "onednn"};
}

}  // namespace tutti::cpu
