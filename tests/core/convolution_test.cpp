// Convolutions with enough channels for the CPU's own kernels, which the op cases are too small
// for.

#include <gtest/gtest.h>

#include "autograd/gradient_check.h"
#include "core/context.h"
#include "core/cpu/threads.h"
#include "core/ops.h"
#include "core/program.h"

namespace tutti {
namespace {

void expect_reference_results(const Shape& image, int64_t filters, const Shape& padding) {
  SCOPED_TRACE(to_string(image));
  const RandomKey key(1);
  const Tensors arguments{uniform({DType::float32, image}, -1, 1),
                          uniform({DType::float32, {filters, image[1], 3, 3}}, -1, 1)};
  const Function forward = [&](const Tensors& x) {
    return Tensors{conv(x[0], x[1], {}, {.padding = padding})};
  };
  for (const Function& function : {forward, weighted_gradient(forward)}) {
    const Tensors expected = Compiled(function, reference_backend())(arguments);
    for (const int threads : {1, 3}) {
      set_thread_count(threads);
      const Tensors actual = Compiled(function)(arguments);
      for (size_t i = 0; i < actual.size(); ++i)
        EXPECT_EQ(compare(actual[i], expected[i], 5e-5).value_or(""), "");
    }
  }
}

TEST(Convolution, WideLayersMatchTheReferenceAtEveryEdge) {
  expect_reference_results({3, 32, 14, 14}, 64, {1});
  expect_reference_results({5, 16, 7, 9}, 48, {0, 1});
  expect_reference_results({2, 64, 3, 4}, 16, {2, 3});
  expect_reference_results({1, 32, 1, 1}, 32, {1});
}

}  // namespace
}  // namespace tutti
