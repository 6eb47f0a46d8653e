// What cannot be exported. test_export.py judges what can.

#include "io/onnx/export.h"

#include <gmock/gmock.h>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "tests/io/onnx/function_module.h"

namespace tutti {
namespace {

using testing::AllOf;
using testing::HasSubstr;

/// The message with which a function of float32[batch, 3] is refused. No file may be left.
std::string refusal(const Function& function, size_t outputs = 1) {
  const std::string test = testing::UnitTest::GetInstance()->current_test_info()->name();
  const std::filesystem::path path = testing::TempDir() + "tutti-" + test + ".onnx";
  FunctionModule module(function, 1, outputs);
  std::string message;
  try {
    export_onnx(module, {{DType::float32, {3}}}, {}, path);
  } catch (const Error& error) {
    message = error.what();
  }
  EXPECT_FALSE(std::filesystem::remove(path));
  return message;
}

TEST(OnnxExport, RefusesALoopOverTheSamples) {
  const auto loop = [](const Tensors& x) {
    Tensors rows;
    for (int64_t i = 0; i < x[0].size(0); ++i) rows.push_back(select(x[0], 0, i));
    return Tensors{stack(rows)};
  };
  EXPECT_THAT(refusal(loop), HasSubstr("the graph changes with it"));
}

TEST(OnnxExport, RefusesATableThatGrowsWithTheBatch) {
  const auto table = [](const Tensors& x) {
    return Tensors{x[0] + Tensor::from(x[0].shape(), std::vector<float>(x[0].count(), 1))};
  };
  EXPECT_THAT(refusal(table), HasSubstr("the graph changes with it"));
}

TEST(OnnxExport, RefusesANumberThatIsNotLinearInTheBatchSize) {
  const auto half = [](const Tensors& x) { return Tensors{slice(x[0], 0, 0, x[0].size(0) / 2)}; };
  const auto inverse = [](const Tensors& x) { return Tensors{x[0] * (1.0 / x[0].size(0))}; };
  const auto even = [](const Tensors& x) { return Tensors{iota(x[0].size(0) / 2 * 2)}; };
  EXPECT_THAT(refusal(even), HasSubstr("not a whole multiple"));
  EXPECT_THAT(refusal(half), HasSubstr("not a whole multiple"));
  EXPECT_THAT(refusal(inverse), HasSubstr("not a whole multiple"));
}

TEST(OnnxExport, NamesAnOpThatOnnxLacksAndItsModule) {
  const auto noisy = [](const Tensors& x) {
    const ModulePath path("sampler");
    return Tensors{x[0] + uniform(x[0].type())};
  };
  EXPECT_THAT(refusal(noisy), AllOf(HasSubstr("random_bits in 'sampler'"), HasSubstr("ONNX")));
}

TEST(OnnxExport, RefusesInferenceThatChangesState) {
  const Variable calls("calls", {DType::int64, {}});
  const auto counting = [&](const Tensors& x) {
    calls.assign(calls + 1);
    return x;
  };
  EXPECT_THAT(refusal(counting), HasSubstr("assigns to 'calls'"));
}

TEST(OnnxExport, RefusesOutputsWithoutNames) {
  EXPECT_THAT(refusal([](const Tensors& x) { return Tensors{x[0], -x[0]}; }),
              HasSubstr("has 2 outputs, but its output_names() gives 1"));
}

TEST(OnnxExport, RefusesStateThatIsNamedLikeAnOutput) {
  const Variable clash("y0", {DType::float32, {3}});
  EXPECT_THAT(refusal([&](const Tensors& x) { return Tensors{x[0] + clash}; }), HasSubstr("'y0'"));
}

}  // namespace
}  // namespace tutti
