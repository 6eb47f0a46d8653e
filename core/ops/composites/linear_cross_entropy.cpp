#include "core/ops/composites/linear_cross_entropy.h"

#include <cmath>

#include "core/graph/trace.h"
#include "core/ops/composites/cross_entropy.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

/// Tensor cores need rows of a multiple of 16 bytes, and are fastest at multiples of this size.
constexpr int64_t kPaddedClasses = 64;
/// Each chunk rounds a 16-bit dweight once more.
constexpr int64_t kMostChunks = 16;

DType summed_type(DType dtype) { return is_half(dtype) ? DType::float32 : dtype; }

Tensor with_zero_rows(const Tensor& x, int64_t rows) {
  Shape rest = x.shape();
  rest[0] = rows - x.size(0);
  return rest[0] > 0 ? concat({x, zeros({x.dtype(), rest})}, 0) : x;
}

}  // namespace

TensorTypes op::LinearCrossEntropy::result_types(const TypeCheck& in) const {
  const auto& [dtype, shape] = in.x();
  in.require(is_floating(dtype) && shape.size() == 2, "it takes a matrix of floats");
  const TensorType weight{dtype, {classes, shape[1]}};
  const TensorType of_rows{summed_type(dtype), {shape[0], 1}};
  TensorTypes expected{in.x(), {DType::int64, of_rows.shape}};
  if (has_bias) expected.push_back({dtype, {classes}});
  if (gradients.any()) expected.push_back(of_rows);
  std::ranges::copy(format ? encoded_types(*format, weight.shape) : TensorTypes{weight},
                    std::back_inserter(expected));
  in.require(in.operands() == expected, "the operands do not fit together");

  TensorTypes results{of_rows};
  if (gradients.of_x) results.push_back(in.x());
  if (gradients.of_weight) results.push_back(weight);
  if (gradients.of_bias) results.push_back({of_rows.dtype, {classes}});
  return results;
}

Tensors op::LinearCrossEntropy::decompose(const Tensors& in) const {
  const auto [dtype, shape] = in[0].type();
  const DType wide = summed_type(dtype);
  const int64_t padded = is_half(dtype) ? round_up(classes, kPaddedClasses) : classes;
  const Tensors parts(in.begin() + static_cast<int64_t>(weight_operand()), in.end());
  const Tensor weight = with_zero_rows(
      format
          ? cast(reshape(decode(*format, parts, 0, classes * shape[1]), {classes, shape[1]}), dtype)
          : parts[0],
      padded);
  const Tensor bias = has_bias ? with_zero_rows(in[2], padded) : Tensor();
  const int64_t chunks =
      std::clamp<int64_t>(ceil_div(shape[0] * padded, chunk_elements), 1, kMostChunks);
  const int64_t chunk_rows = std::max<int64_t>(round_up(ceil_div(shape[0], chunks), 8), 1);

  Tensors losses;
  Tensors dx;
  Tensor dweight;
  Tensor dbias;
  const auto accumulate = [](Tensor& total, const Tensor& term) {
    total = total.defined() ? term + total : term;
  };
  for (int64_t first = 0; first == 0 || first < shape[0]; first += chunk_rows) {
    const auto chunk = [&](const Tensor& all) { return slice(all, 0, first, first + chunk_rows); };
    const Tensor x = chunk(in[0]);
    const Tensor labels = chunk(in[1]);
    const Tensor product = linear(x, weight, bias);
    Tensor logits = cast(product, wide);
    if (padded > classes) logits = where(iota(padded) < classes, logits, -HUGE_VAL);

    const Tensor of_label = gather(slice(product, 1, 0, classes), 1, maximum(labels, 0));
    const Tensor peak = max(logits, {1}, KeepAxes::yes);
    const Tensor log_total = log(sum(exp(logits - peak), {1}, KeepAxes::yes));
    losses.push_back(where(labels < 0, 0, log_total - (cast(of_label, wide) - peak)));
    if (!gradients.any()) continue;

    const Tensor dlogits = cast(CrossEntropyGrad().decompose(
                                    {chunk(in[dy_operand()]), logits, labels, log_total + peak})[0],
                                dtype);
    if (gradients.of_bias) accumulate(dbias, sum(cast(dlogits, wide), {0}));
    if (gradients.of_weight) accumulate(dweight, matmul(transpose(dlogits), x));
    if (gradients.of_x) dx.push_back(matmul(dlogits, weight));
  }
  const auto joined = [](const Tensors& all) { return all.size() > 1 ? concat(all, 0) : all[0]; };
  Tensors results{joined(losses)};
  if (gradients.of_x) results.push_back(joined(dx));
  if (gradients.of_weight) results.push_back(slice(dweight, 0, 0, classes));
  if (gradients.of_bias) results.push_back(slice(dbias, 0, 0, classes));
  return results;
}

int64_t op::LinearCrossEntropy::flops(const TensorTypes& operands) const {
  const int64_t matmuls = 1 + (gradients.of_x ? 1 : 0) + (gradients.of_weight ? 1 : 0);
  return 2 * matmuls * operands[0].count() * classes;
}

}  // namespace tutti
