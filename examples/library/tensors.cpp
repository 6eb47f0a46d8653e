// Level 1: tensors and `grad`, used directly.

#include <tutti/tutti.h>

#include <iostream>

using namespace tutti;

namespace {

/// Ops on data run at once.
void algebra() {
  const Tensor a = Tensor::from<float>({2, 3}, {1, 2, 3, 4, 5, 6});
  std::cout << "a a^T: " << matmul(a, transpose(a)) << '\n';
  std::cout << "squared lengths: " << einsum("ij,ij->i", {a, a}) << '\n';
}

/// `grad` works inside a compiled function, and its results can be differentiated again.
void derivatives() {
  Compiled of_cube([](const Tensors& x) {
    const Tensor slope = grad(sum(pow(x[0], 3)), x)[0];
    return Tensors{slope, grad(sum(slope), x)[0]};
  });
  const Tensors& results = of_cube({Tensor::from<float>({3}, {1, 2, 3})});
  std::cout << "slope: " << results[0] << "\ncurvature: " << results[1] << '\n';
}

/// A raw kernel, with a backward in ops.
void custom_function() {
  const auto halve = [](const Tensors& operands, const Tensors& results) {
    std::ranges::transform(operands[0].elements<const float>(),
                           results[0].elements<float>().begin(), [](float x) { return x / 2; });
  };
  const CustomFunction half{
      .name = "half",
      .forward = [=](const Tensors& x) { return host_call("Half", x, types_of(x), halve); },
      .backward = [](const Tensors&, const Tensors&,
                     const Tensors& dy) { return Tensors{dy[0] / 2}; }};
  const Mismatch mismatch = check_gradient(half, {Tensor::from<float>({2}, {1, -3})});
  std::cout << "gradient check: " << mismatch.value_or("passed") << '\n';
}

/// Variables are state that a compiled function updates.
void least_squares() {
  const Tensor x = normal({DType::float32, {64, 2}});
  const Tensor y = matmul(x, Tensor::from<float>({2}, {2, -3}));
  const Variable w("w", {DType::float32, {2}});
  Compiled step([&](const Tensors& batch) {
    const Tensor loss = mean(square(matmul(batch[0], w) - batch[1]));
    w -= 0.1 * grad(loss, {w})[0];
    return Tensors{loss};
  });
  for (int i = 0; i < 200; ++i) step({x, y});
  std::cout << "fitted: " << round(w * 1000) / 1000 << '\n';
}

}  // namespace

int main() {
  algebra();
  derivatives();
  custom_function();
  least_squares();
}
