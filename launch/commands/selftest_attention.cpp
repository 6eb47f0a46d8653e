// The op cases' few tokens fit in one tile of a fused attention kernel. These span several, and
// end in the middle of one.

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "autograd/grad.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "launch/commands/selftest_checks.h"

namespace tutti {
namespace {

constexpr int64_t kTokens = 300;
/// Rounding alone leaves an error of about 0.4% of a result's norm.
constexpr double kAttentionTolerance = 0.02;

struct AttentionCase {
  std::string_view name;
  AttentionOptions options;
  int64_t samples = 2;
  int64_t groups = 4;
  int64_t queries = kTokens;
  int64_t width = 64;
};

std::vector<AttentionCase> attention_cases() {
  const auto whole = [](const std::vector<int64_t>& numbers) {
    return Tensor::from({std::ssize(numbers)}, numbers);
  };
  const Tensor positions = reshape(iota(kTokens), {1, 1, 1, kTokens});
  const Tensor lengths = reshape(whole({kTokens, 130}), {2, 1, 1, 1});
  const Tensor documents = whole({0, 70, 71, 200, kTokens, kTokens});
  return {{"no mask", {}},
          {"a causal mask", {.is_causal = true}},
          {.name = "grouped queries", .options{.is_causal = true}, .groups = 2, .width = 128},
          {"padding", {.mask = positions < lengths}},
          {"left padding", {.mask = positions >= kTokens - lengths, .is_causal = true}},
          {"a window", {.is_causal = true, .window = 100}},
          {"documents", {.is_causal = true, .boundaries = documents}, 1, 2},
          {"documents in a window", {.is_causal = true, .window = 50, .boundaries = documents}, 1},
          {"a prompt in a cache", {.is_causal = true, .offsets = whole({0, 150})}, 2, 2, 140},
          {"a token in a cache", {.is_causal = true, .offsets = whole({7, 250})}, 2, 2, 1}};
}

/// Queries, keys, values and the result's gradient.
Tensors operands_of(const AttentionCase& row) {
  const RandomKey key(1);
  const TensorType queries{DType::bfloat16, {row.samples, 4, row.queries, row.width}};
  const TensorType keys{DType::bfloat16, {row.samples, row.groups, kTokens, row.width}};
  return {normal(queries), normal(keys), normal(keys), normal(queries)};
}

/// The result and the three gradients, in float32 on the host. On a GPU they are a replay's.
Tensors attend(const AttentionOptions& options, const Tensors& operands, DType dtype,
               Backend& backend) {
  Compiled compiled(
      [&](Tensors x) {
        const TrainingMode training;
        const RandomKey key(2);
        for (Tensor& each : x) each = cast(each, dtype);
        Tensors results{attention(x[0], x[1], x[2], options)};
        std::ranges::move(grad(results, {x[3]}, {x[0], x[1], x[2]}), std::back_inserter(results));
        for (Tensor& each : results) each = cast(each, DType::float32);
        return results;
      },
      backend);
  compiled(operands);
  Tensors results = compiled(operands);
  for (Tensor& each : results) each = each.to(cpu_backend());
  return results;
}

double inner_product(const Tensor& a, const Tensor& b) {
  return sum(cast(a, DType::float64) * cast(b, DType::float64)).item().real();
}

double norm_of(const Tensor& x) { return std::sqrt(inner_product(x, x)); }

void check_case(const AttentionCase& row, Backend& backend, Faults& faults) {
  constexpr std::array kResults{"the result", "the queries' gradient", "the keys' gradient",
                                "the values' gradient"};
  const Tensors operands = operands_of(row);
  const Tensors actual = attend(row.options, operands, DType::bfloat16, backend);
  const Tensors expected = attend(row.options, operands, DType::float32, cpu_backend());
  for (size_t i = 0; i < kResults.size(); ++i) {
    const double error = norm_of(actual[i] - expected[i]) / norm_of(expected[i]);
    if (error <= kAttentionTolerance) continue;
    faults.push_back(
        fmt::format("with {}, {} is off by {:.1f}%", row.name, kResults.at(i), 100 * error));
  }
}

/// A device may draw other masks than the CPU. But the result is linear in the values, so with the
/// result as its own gradient, <y, y> is <dvalues, values> if both directions drop alike.
void check_dropout(Backend& backend, Faults& faults) {
  const AttentionOptions options{.is_causal = true, .dropout = 0.5};
  Tensors operands = operands_of({});
  const Tensor whole = attend({.is_causal = true}, operands, DType::bfloat16, backend)[0];
  const Tensor y = attend(options, operands, DType::bfloat16, backend)[0];
  if (!(norm_of(y - whole) > norm_of(whole) / 2)) faults.emplace_back("dropout drops too little");
  operands[3] = cast(y, DType::bfloat16);
  const Tensor dvalues = attend(options, operands, DType::bfloat16, backend)[3];
  const double ratio = inner_product(dvalues, operands[2]) / inner_product(y, y);
  if (!(std::abs(ratio - 1) <= kAttentionTolerance))
    faults.emplace_back("with dropout, the gradient drops other keys than the result");
}

}  // namespace

Faults check_attention(Backend& backend) {
  Faults faults;
  for (const AttentionCase& row : attention_cases()) check_case(row, backend, faults);
  check_dropout(backend, faults);
  return faults;
}

}  // namespace tutti
