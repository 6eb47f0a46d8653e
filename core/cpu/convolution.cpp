#include <unordered_map>
#include <utility>

#include "core/cpu/kernels.h"
#include "core/cpu/onednn.h"

namespace tutti::cpu {
namespace {

using dnnl::memory;

const dnnl::engine& engine() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

memory::desc strided(const Shape& shape, const Layout& layout) {
  return {shape, memory::data_type::f32, layout.strides};
}

memory::desc image(const Operand& operand) {
  return strided(operand.type.shape, channels_last(operand.type.shape));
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
class Convolution {
 public:
  /// `roles` are oneDNN's names for the two operands and the result.
  Convolution(const dnnl::primitive_desc& description, const std::array<int, 3>& roles,
              const Shape& weight)
      : primitive_(description), roles_(roles), stream_(engine()) {
    for (const int role : {roles[0], roles[1], roles[2], DNNL_ARG_SCRATCHPAD}) {
      arguments_[role] =
          memory(description.query_md(dnnl::query::exec_arg_md, role), engine(), DNNL_MEMORY_NONE);
    }
    plain_ = memory(strided(weight, row_major(weight)), engine(), DNNL_MEMORY_NONE);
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

Convolution make_convolution(const Call& call, const op::Conv& conv, const Operand& x,
                             const Operand& weight, const Operand& y) {
  const Window& window = conv.window;
  Shape gaps = window.dilation;
  for (int64_t& gap : gaps) --gap;
  const Shape weight_shape = grouped(weight.type.shape, conv.groups);
  const auto problem =
      std::tuple(dnnl::algorithm::convolution_direct, image(x),
                 memory::desc(weight_shape, memory::data_type::f32, memory::format_tag::any),
                 image(y), window.stride, gaps, window.pad_before, window.pad_after);

  const auto forward = describe<dnnl::convolution_forward>(
      engine(), std::tuple_cat(std::tuple(dnnl::prop_kind::forward_training), problem));
  if (is<op::Conv>(call.op))
    return {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, weight_shape};
  if (is<op::ConvInputGrad>(call.op)) {
    return {describe<dnnl::convolution_backward_data>(engine(), problem, forward),
            {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC},
            weight_shape};
  }
  return {describe<dnnl::convolution_backward_weights>(engine(), problem, forward),
          {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS},
          weight_shape};
}

Convolution make_convolution(const Call& call) {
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

}  // namespace

Kernel bind_convolution(const Call& call) {
  if (Kernel winograd = bind_winograd(call); winograd.launch) return winograd;
  Convolution convolution = make_convolution(call);
  const size_t workspace_bytes = convolution.workspace_bytes();
  return {std::move(convolution), workspace_bytes};
}

}  // namespace tutti::cpu
