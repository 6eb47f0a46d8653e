#include "autograd/cases/op_cases.h"

#include <gtest/gtest.h>

#include <set>

#include "core/backends/cpu/simd/threads.h"

namespace tutti {
namespace {

constexpr std::array kFloatTypes{DType::float64, DType::float32, DType::float16, DType::bfloat16};

/// Runs a check on each row, and reports every row that fails or throws.
void expect_of_each_row(const std::function<Mismatch(const OpCase&)>& check) {
  for (const OpCase& row : op_cases()) {
    SCOPED_TRACE(row.name);
    EXPECT_NO_THROW(EXPECT_EQ(check(row).value_or(""), ""));
  }
}

void expect_right_results(Backend& backend, DType dtype, const CompileOptions& options = {}) {
  SCOPED_TRACE(name_of(dtype));
  expect_of_each_row([&](const OpCase& row) { return check_values(row, backend, dtype, options); });
  expect_of_each_row([&](const OpCase& row) {
    return row.has_gradient() ? check_backward(row, backend, dtype, options) : std::nullopt;
  });
}

TEST(OpCases, ReferenceKernelsMatchPlainLoops) {
  for (const DType dtype : kFloatTypes) expect_right_results(reference_backend(), dtype);
}

TEST(OpCases, CpuKernelsMatchPlainLoops) {
  set_thread_count(1);
  for (const DType dtype : kFloatTypes) expect_right_results(cpu_backend(), dtype);
}

TEST(OpCases, CpuKernelsMatchPlainLoopsOnThreeThreads) {
  set_thread_count(3);
  expect_right_results(cpu_backend(), DType::float32);
}

TEST(OpCases, CpuKernelsMatchPlainLoopsWithoutOptimisation) {
  expect_right_results(cpu_backend(), DType::float32, {false, false, false, false, false, false});
}

TEST(OpCases, OpsOnDataRunAtOnce) {
  expect_of_each_row([](const OpCase& row) {
    const Tensors arguments = row.make_arguments(DType::float64);
    return compare(row.op(arguments), row.expected_result(arguments), 1e-4);
  });
}

TEST(OpCases, GradientsMatchFiniteDifferences) {
  expect_of_each_row([](const OpCase& row) {
    if (!row.has_gradient()) return Mismatch();
    return check_gradient(row.function(), row.make_arguments(DType::float64));
  });
}

TEST(OpCases, SecondDerivativesMatchFiniteDifferences) {
  // Squaring the result makes the first gradient depend on the arguments even for a linear op, so
  // the rules of the ops that only gradients use are checked too.
  expect_of_each_row([](const OpCase& row) {
    // A product's rule is piecewise in which factors are zero.
    if (!row.has_gradient() || row.name == "product_with_a_zero") return Mismatch();
    const auto squared = [&](const Tensors& x) {
      const Tensor y = row.op(x);
      return is_floating(y.dtype()) ? perform(op::Map{ScalarOp::multiply, y.dtype()}, {y, y})
                                    : Tensors{y};
    };
    return check_gradient(weighted_gradient(squared), row.make_arguments(DType::float64), 1e-5);
  });
}

TEST(OpCases, CoverEveryOp) {
  std::set<std::string> met;
  std::set<size_t> kinds;
  for (const OpCase& row : op_cases()) {
    const Function function =
        row.has_gradient() ? weighted_gradient(row.function()) : row.function();
    for (const Node& node : trace(function, types_of(row.make_arguments(DType::float32))).nodes) {
      met.insert(name_of(node.op));
      kinds.insert(node.op.index());
    }
  }
#define TUTTI_ROW(name, ...) EXPECT_TRUE(met.erase(#name)) << #name;
  TUTTI_SCALAR_OPS(TUTTI_ROW)
#undef TUTTI_ROW
  for (const char* composite :
       {"attention", "attention_grad", "batch_norm", "cross_entropy", "cross_entropy_grad",
        "layer_norm", "layer_norm_grad", "linear_cross_entropy", "moments", "recurrence",
        "recurrence_grad", "softmax"})
    EXPECT_TRUE(met.contains(composite)) << composite;
  // Variables, call-outs, awaits, fused loops, their groups and chains have tests of their own.
  EXPECT_EQ(kinds.size(), std::variant_size_v<Op> - 6);
}

}  // namespace
}  // namespace tutti
