#include "core/backends/cuda/attention.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/base/error.h"
#include "core/graph/trace.h"
#include "core/ops/composites/attention.h"
#include "core/ops/ops.h"

namespace tutti::cuda {
namespace {

using Role = Attention::Role;

/// So many 16-bit floats make the 16 bytes that cuDNN loads at a time.
constexpr int64_t kElementsInALoad = 8;

bool is_whole_loads(int64_t elements) { return elements % kElementsInALoad == 0; }

/// An `Attention` without its operands' layouts, as a node.
struct LoweredAttention final : DescriptorOf<LoweredAttention> {
  static constexpr std::string_view kName = "attention";
  LoweredAttention(Attention given, int64_t operations)
      : form(std::move(given)), total_flops(operations) {}
  const Attention& attributes() const { return form; }

  std::string name() const override { return form.is_gradient ? "attention_grad" : "attention"; }
  TensorTypes result_types(const TypeCheck& /*in*/) const override {
    TensorTypes types;
    for (const Attention::Heads& output : form.outputs)
      types.push_back({output.dtype, output.shape});
    return types;
  }
  Tensors decompose(const Tensors& /*in*/) const override {
    throw Error("only cuDNN runs a lowered attention");
  }
  int64_t flops(const TensorTypes& /*operands*/) const override { return total_flops; }

  Attention form;
  int64_t total_flops;
};

const op::Attention& forward_of(const Op& op) {
  const auto* grad = op_cast<op::AttentionGrad>(op);
  return grad != nullptr ? grad->attention : *op_cast<op::Attention>(op);
}

size_t position_of_queries(const Op& op) {
  return is<op::AttentionGrad>(op) ? op::AttentionGrad::kFirstForwardOperand : 0;
}

/// cuDNN does not promise zeros for a query whose scores are all minus infinity. So a bias stops at
/// this floor, by which such a query is then known.
double lowest_bias(DType dtype) { return dtype == DType::float16 ? -65504 : -1e30; }

class Lowering {
 public:
  Lowering(const Op& op, const Tensors& operands)
      : op_(op),
        rules_(forward_of(op).rules),
        all_(operands),
        in_(rules_, std::span(operands).subspan(position_of_queries(op))),
        form_{is<op::AttentionGrad>(op), rules_.is_causal, rules_.window, rules_.scale,
              rules_.dropout} {}

  Tensors run(Masking masking) && {
    if (form_.is_gradient) {
      add(Role::dy, all_[0]);
      add(Role::y, all_[1]);
      add(Role::statistics, all_[2]);
    }
    add(Role::queries, in_.queries);
    add(Role::keys, in_.keys);
    add(Role::values, in_.values);
    if (masking == Masking::as_bias) move_masks_into_bias();
    if (in_.bias.defined()) add(Role::bias, maximum(in_.bias, lowest_bias(in_.bias.dtype())));
    if (in_.offsets.defined()) add_lengths_of_cache();
    if (in_.boundaries.defined()) add_documents();
    if (rules_.dropout > 0) add_seed();

    const TensorTypes types = types_of(all_);
    const std::array roles = form_.is_gradient ? std::array{Role::queries, Role::keys, Role::values}
                                               : std::array{Role::y, Role::statistics, Role::y};
    for (const auto& [dtype, shape] : result_types(op_, types))
      form_.outputs.push_back({roles.at(form_.outputs.size()), dtype, shape});
    Tensors results =
        perform(LoweredAttention(form_, std::get<op::Composite>(op_)->flops(types)), operands_);
    if (form_.is_gradient || !in_.bias.defined()) return results;
    // With these zeros, the gradient finds no probability for any key either.
    const Tensor sees_none = results[1] < 0.99 * lowest_bias(in_.bias.dtype());
    return {where(sees_none, 0, results[0]), where(sees_none, 0, results[1])};
  }

 private:
  void add(Role role, const Tensor& x) {
    operands_.push_back(x);
    form_.inputs.push_back({role, x.dtype(), x.shape()});
  }

  void move_masks_into_bias() {
    const Tensor visible = op::visible_keys(rules_, in_);
    Tensor bias = in_.bias.defined() ? in_.bias : zeros({in_.queries.dtype(), {1, 1, 1, 1}});
    if (visible.defined()) bias = where(visible, bias, -HUGE_VAL);
    in_.bias =
        broadcast_to(bias, {bias.size(0), bias.size(1), in_.queries.size(2), in_.keys.size(2)});
    form_.is_causal = rules_.is_causal && !rules_.has_offsets;
    form_.window = 0;
    in_.offsets = in_.boundaries = {};
  }

  void add_lengths_of_cache() {
    const int64_t queries = in_.queries.size(2);
    add(Role::query_lengths, full(in_.offsets.type(), queries));
    add(Role::key_lengths, minimum(in_.offsets + queries, in_.keys.size(2)));
  }

  void add_documents() {
    const Tensor& starts = in_.boundaries;
    const Tensor lengths =
        slice(starts, 0, 1, starts.count()) - slice(starts, 0, 0, starts.count() - 1);
    add(Role::query_lengths, lengths);
    add(Role::key_lengths, lengths);
    const int64_t heads = in_.queries.size(1);
    const int64_t groups = in_.keys.size(1);
    add(Role::query_starts, starts * (heads * in_.queries.size(3)));
    add(Role::key_starts, starts * (groups * in_.keys.size(3)));
    add(Role::value_starts, starts * (groups * in_.values.size(3)));
    add(Role::y_starts, starts * (heads * in_.values.size(3)));
    add(Role::statistic_starts, starts * heads);
  }

  /// Each site, step and first sample gets a stream of its own. The factors are odd and large, so
  /// that no two sums meet in a run.
  void add_seed() {
    const Tensors& key = in_.random_key;
    const auto number = [](uint64_t bits) {
      return Tensor::scalar(static_cast<int64_t>(bits), DType::int64);
    };
    add(Role::seed, key[0] + (key[1] * number(0x9E3779B97F4A7C15)) +
                        (select(flatten(unsqueeze(key[2], 0)), 0, 0) * number(0xD1B54A32D192ED03)) +
                        number(rules_.dropout_site));
    add(Role::offset, number(0));
  }

  const Op& op_;
  op::AttentionRules rules_;
  const Tensors& all_;
  op::AttentionOperands<Tensor> in_;
  Attention form_;
  Tensors operands_;
};

bool is_projection(Role role) {
  return role == Role::queries || role == Role::keys || role == Role::values;
}

/// A position's heads are adjacent, so that joining them is a view.
Layout usual_layout(const Attention& form, const Attention::Heads& heads) {
  const bool has_heads = is_projection(heads.role) || heads.role == Role::y ||
                         heads.role == Role::dy ||
                         (heads.role == Role::statistics && form.is_ragged());
  return has_heads ? dense_layout(heads.shape, {0, 2, 1, 3}) : row_major(heads.shape);
}

bool has_aligned_rows(const Operand& operand) {
  const auto& [strides, offset] = operand.layout;
  for (int axis = 0; axis < 3; ++axis) {
    if (operand.type.shape[axis] > 1 && (strides[axis] <= 0 || !is_whole_loads(strides[axis])))
      return false;
  }
  return strides[3] == 1 && is_whole_loads(offset);
}

const Attention& form_of(const Call& call) { return op_cast<LoweredAttention>(call.op)->form; }

}  // namespace

std::optional<size_t> Attention::find(Role role) const {
  const auto found = std::ranges::find(inputs, role, &Heads::role);
  return found != inputs.end() ? std::optional<size_t>(found - inputs.begin()) : std::nullopt;
}

bool is_attention(const Call& call) {
  if (!is<op::Attention, op::AttentionGrad>(call.op) || forward_of(call.op).rules.dropout >= 1)
    return false;
  return std::ranges::all_of(std::span(call.inputs).subspan(position_of_queries(call.op), 3),
                             [](const Operand& operand) {
                               return is_half(operand.type.dtype) && operand.type.count() > 0 &&
                                      is_whole_loads(operand.type.shape[3]);
                             });
}

Tensors lower_attention(const Op& op, const Tensors& operands, Masking masking) {
  return Lowering(op, operands).run(masking);
}

std::vector<Call> lowered_calls(const Call& call, Masking masking) {
  const op::Attention& forward = forward_of(call.op);
  TensorTypes types;
  for (const Operand& input : std::span(call.inputs).subspan(position_of_queries(call.op)))
    types.push_back(input.type);
  const Graph both = trace(
      [&](Tensors operands) {
        const Tensors results = lower_attention(forward, operands, masking);
        operands.insert(operands.begin(), {results[0], results[0], results[1]});
        return lower_attention(op::AttentionGrad(forward), operands, masking);
      },
      types);
  std::vector<Call> calls;
  for (const Node& node : both.nodes) {
    const auto* lowered = op_cast<LoweredAttention>(node.op);
    if (lowered != nullptr &&
        (forward.rules.dropout > 0 || lowered->form.is_gradient == is<op::AttentionGrad>(call.op)))
      calls.push_back(both.call(node));
  }
  return calls;
}

bool is_lowered_attention(const Call& call) { return is<LoweredAttention>(call.op); }

void choose_attention_layouts(Call& call, bool keeps_views) {
  const Attention& form = form_of(call);
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const bool stays = keeps_views && !form.is_ragged() && is_projection(form.inputs[i].role) &&
                       has_aligned_rows(call.inputs[i]);
    if (!stays) call.inputs[i].layout = usual_layout(form, form.inputs[i]);
  }
  for (size_t i = 0; i < call.outputs.size(); ++i)
    call.outputs[i].layout = usual_layout(form, form.outputs[i]);
}

bool may_write_views(const Call& call) {
  return is_lowered_attention(call) && form_of(call).is_gradient && !form_of(call).is_ragged() &&
         std::ranges::all_of(call.outputs, has_aligned_rows);
}

Attention attention_for(const Call& call) {
  Attention attention = form_of(call);
  const auto lay_out = [&](Attention::Heads& heads, const Layout& layout) {
    // cuDNN checks the strides of axes of size 1 too, which mean nothing to us.
    heads.strides = usual_layout(attention, heads).strides;
    for (size_t axis = 0; axis < heads.shape.size(); ++axis) {
      if (heads.shape[axis] > 1) heads.strides[axis] = layout.strides[axis];
    }
  };
  for (size_t i = 0; i < call.inputs.size(); ++i)
    lay_out(attention.inputs[i], call.inputs[i].layout);
  for (size_t i = 0; i < call.outputs.size(); ++i)
    lay_out(attention.outputs[i], call.outputs[i].layout);
  return attention;
}

bool can_be_captured(const Attention& attention, size_t cudnn_version) {
  const int64_t keys = attention.input(Role::keys).shape[2];
  return !attention.is_gradient || keys % 128 == 0 || cudnn_version > 91500;
}

int64_t score_bytes(const Attention& attention) {
  const Shape& queries = attention.input(Role::queries).shape;
  return queries[0] * queries[1] * queries[2] * attention.input(Role::keys).shape[2] *
         int64_t{sizeof(float)};
}

std::string to_string(const Attention& attention) {
  const Attention::Heads& queries = attention.input(Role::queries);
  return fmt::format("{}{} attention of {} to {}{}{}",
                     attention.is_gradient ? "the gradient of " : "", name_of(queries.dtype),
                     tutti::to_string(queries.shape),
                     tutti::to_string(attention.input(Role::keys).shape),
                     attention.find(Role::bias) ? ", with a bias" : "",
                     attention.find(Role::key_lengths) ? ", with lengths" : "");
}

}  // namespace tutti::cuda
