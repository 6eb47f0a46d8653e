#include "models/layers/linear.h"

#include <fmt/core.h>

#include "core/graph/context.h"
#include "core/ops/csr.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// [first, second / groups, window...]
Shape grouped_weight(int64_t first, int64_t second, Shape window, int64_t groups) {
  if (groups < 1 || first % groups != 0 || second % groups != 0) {
    refuse("conv",
           fmt::format("{} groups do not divide both {} and {} channels", groups, second, first));
  }
  if (window.empty() || window.size() > 3) {
    refuse("conv", fmt::format("a window has 1 to 3 sizes, unlike {}", to_string(window)));
  }
  window.insert(window.begin(), {first, second / groups});
  return window;
}

Initializer without_row(const Initializer& initializer, std::optional<int64_t> row) {
  if (!row) return initializer;
  return [initializer, row = *row](const TensorType& type) {
    return where(unsqueeze(equal(iota(type.shape[0]), row), 1), 0, initializer(type));
  };
}

}  // namespace

Affine::Affine(const Shape& weight, const Shape& bias, Bias has_bias, const Initial& initial,
               WeightLayout layout) {
  const auto or_default = [&](const Initializer& given) {
    return given ? given : init::by_fan_in(element_count({weight.begin() + 1, weight.end()}));
  };
  weight_ = parameter("weight", weight, or_default(initial.weight));
  weight_.set_weight_layout(layout);
  if (has_bias == Bias::yes) bias_ = parameter("bias", bias, or_default(initial.bias));
}

Linear::Linear(int64_t inputs, int64_t outputs, Bias bias, const Initial& initial)
    : Affine({outputs, inputs}, {outputs}, bias, initial, WeightLayout::outputs_first) {}

Tensor Linear::forward(const Tensor& x) { return linear(x, weight(), bias()); }

Conv::Conv(int64_t inputs, int64_t outputs, const Shape& window, ConvOptions options, Bias bias,
           const Initial& initial)
    : Affine(grouped_weight(outputs, inputs, window, options.groups), {outputs}, bias, initial,
             WeightLayout::outputs_first),
      options_(std::move(options)) {}

Tensor Conv::forward(const Tensor& x) { return conv(x, weight(), bias(), options_); }

ConvTranspose::ConvTranspose(int64_t inputs, int64_t outputs, const Shape& window,
                             ConvOptions options, Bias bias, const Initial& initial,
                             Shape output_padding)
    : Affine(grouped_weight(inputs, outputs, window, options.groups), {outputs}, bias, initial,
             WeightLayout::outputs_first),
      options_(std::move(options)),
      output_padding_(std::move(output_padding)) {}

Tensor ConvTranspose::forward(const Tensor& x) {
  return conv_transpose(x, weight(), bias(), options_, output_padding_);
}

Embedding::Embedding(int64_t vocabulary, int64_t width, const Initializer& initializer,
                     std::optional<int64_t> padding, Gradient gradient)
    : Affine({vocabulary, width}, {}, Bias::no, {without_row(initializer, padding)}),
      padding_(padding) {
  set_gradient(gradient);
  if (padding && (*padding < 0 || *padding >= vocabulary)) {
    refuse("embedding", fmt::format("the padding {} is not among {} tokens", *padding, vocabulary));
  }
}

Tensor Embedding::forward(const Tensor& tokens) {
  if (!is_integer(tokens.dtype())) {
    refuse("embedding", "it takes integer tokens, not " + to_string(tokens.type()));
  }
  Tensor rows = take(weight(), 0, tokens);
  if (!padding_) return rows;
  return where(unsqueeze(equal(cast(tokens, DType::int64), *padding_), -1), stop_gradient(rows),
               rows);
}

SparseLinear::SparseLinear(int64_t inputs, int64_t outputs, Bias bias, Gradient gradient,
                           const Initial& initial)
    : Affine({inputs, outputs}, {outputs}, bias,
             {initial.weight ? initial.weight : init::by_fan_in(inputs),
              initial.bias ? initial.bias : init::by_fan_in(inputs)}) {
  set_gradient(gradient);
}

Tensors SparseLinear::forward_all(const Tensors& inputs) {
  if (inputs.size() != 2)
    refuse("sparse_linear",
           fmt::format("it takes indices and values, not {} inputs", inputs.size()));
  const Tensor table = weight();
  const Tensor y = matmul(Csr::from_padded(inputs[0], inputs[1], table.size(0)), table);
  return {bias().defined() ? y + bias() : y};
}

PositionEmbedding::PositionEmbedding(int64_t context, int64_t width, const Initializer& initializer)
    : Affine({context, width}, {}, Bias::no, {initializer}) {}

Tensor PositionEmbedding::forward(const Tensor& x) {
  const Tensor table = weight();
  if (x.rank() != 3 || x.size(1) > table.size(0)) {
    refuse("positions", fmt::format("it takes [N, L, width] with L up to the context of {}, not {}",
                                    table.size(0), to_string(x.shape())));
  }
  return x + slice(table, 0, 0, x.size(1));
}

PRelu::PRelu(int64_t slopes, double first_slope)
    : Affine({slopes}, {}, Bias::no, {init::constant(first_slope)}) {}

Tensor PRelu::forward(const Tensor& x) {
  const Tensor slopes = weight();
  return prelu(x, slopes.count() == 1 ? slopes : per_channel(slopes, x));
}

}  // namespace tutti
