#include "core/runtime/debugging.h"

#include <gmock/gmock.h>

#include <cmath>

#include "autograd/grad.h"
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "tests/failure.h"

namespace tutti {
namespace {

TEST(Printing, NestsAndAlignsAsNumpyDoes) {
  EXPECT_EQ(to_string(transpose(Tensor::from<float>({2, 2}, {1, -2.5, NAN, 1e-9}))),
            "float32[2, 2]\n[[    1,   nan],\n [ -2.5, 1e-09]]");
  EXPECT_EQ(to_string(reshape(iota(4) > 1, {2, 1, 2})),
            "bool[2, 1, 2]\n[[[false, false]],\n\n [[ true,  true]]]");
  EXPECT_EQ(to_string(iota(1001)), "int64[1001] [   0,    1,    2, ...,  998,  999, 1000]");
  EXPECT_EQ(to_string(Tensor::scalar(UINT64_MAX, DType::uint64)), "uint64[] 18446744073709551615");
  EXPECT_EQ(to_string(zeros({DType::int8, {3, 0}})), "int8[3, 0] []");
  EXPECT_EQ(to_string(Tensor()), "undefined");
}

TEST(Printing, HappensAtEachRunOfATracedFunction) {
  Compiled doubled([](const Tensors& x) {
    EXPECT_EQ(to_string(x[0]), "traced int64[2]");
    print("twice", x[0] * 2);
    return x;
  });
  testing::internal::CaptureStderr();
  doubled({iota(2)});
  doubled({iota(2) + 3});
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "twice: int64[2] [0, 2]\ntwice: int64[2] [6, 8]\n");
}

std::string nan_found_in(const Function& function, const std::vector<float>& point) {
  Compiled checked(with_nan_check(function));
  return failure_of<Error>([&] { checked({Tensor::from({std::ssize(point)}, point)}); });
}

TEST(NanCheck, NamesTheOpThatMadeItAndNotThoseThatPassItOn) {
  const auto function = [](const Tensors& x) {
    const ModulePath path("head");
    return Tensors{sum(exp(log(x[0] - 1)))};
  };
  EXPECT_EQ(nan_found_in(function, {2, 0}),
            "log in 'head': it made the first NaN: (float32[2]) -> float32[2]");
  EXPECT_EQ(nan_found_in(function, {2, NAN}), "input: argument 0, float32[2], holds a NaN");
  EXPECT_EQ(nan_found_in(function, {2, 1}), "nothing was thrown");
}

TEST(NanCheck, LooksIntoTheBackwardPass) {
  const auto slope_of_length = [](const Tensors& x) {
    const ModulePath path("norm");
    return grad(sqrt(sum(square(x[0]))), x);
  };
  EXPECT_THAT(nan_found_in(slope_of_length, {0, 0}),
              testing::ContainsRegex("^multiply in 'norm.*backward.*': it made the first NaN"));
}

TEST(NanCheck, PassesOverOneThatIsDiscarded) {
  const auto guarded = [](const Tensors& x) {
    return Tensors{sqrt(where(x[0] > 0, x[0] / x[0], x[0]))};
  };
  EXPECT_EQ(nan_found_in(guarded, {0, 1}), "nothing was thrown");
  EXPECT_THAT(nan_found_in(guarded, {0, -1}), testing::StartsWith("sqrt:"));
}

}  // namespace
}  // namespace tutti
