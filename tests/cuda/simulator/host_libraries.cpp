#include "tests/cuda/simulator/host_libraries.h"

#include <cblas.h>

#include "core/error.h"

namespace tutti::cuda {
namespace {

void require_aligned(const std::byte* address, size_t alignment) {
  if (reinterpret_cast<uintptr_t>(address) % alignment != 0) {
    throw Error("a library was promised more alignment than an operand has");
  }
}

std::vector<double> read(DType dtype, const std::byte* first, int64_t count) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = Scalar::load(dtype, first + (i * size_of(dtype))).real();
  return values;
}

}  // namespace

void run_on_host(const Gemm& gemm, const Launch& launch) {
  const size_t size = size_of(gemm.dtype);
  const auto [a, b, c] = std::tuple(gemm.a, gemm.b, gemm.c);
  const auto number = [](int64_t count) { return static_cast<int>(count); };
  const auto transposition = [](const Gemm::Matrix& x) {
    return x.is_transposed ? CblasTrans : CblasNoTrans;
  };
  const int64_t k = a.is_transposed ? a.rows : a.columns;
  if (c.is_transposed || c.rows != (a.is_transposed ? a.columns : a.rows) ||
      c.columns != (b.is_transposed ? b.rows : b.columns) ||
      k != (b.is_transposed ? b.columns : b.rows)) {
    throw Error("the matrices of a product do not fit together");
  }
  std::vector<double> bias(c.rows);
  if (gemm.adds_bias) {
    require_aligned(launch.inputs[2], kOperandAlignment);
    bias = read(gemm.dtype, launch.inputs[2], c.rows);
  }

  for (int64_t item = 0; item < gemm.batch; ++item) {
    const auto start = [&](std::byte* first, const Gemm::Matrix& x) {
      require_aligned(first + (item * x.batch_stride * size), x.alignment);
      return first + (item * x.batch_stride * size);
    };
    const auto values = [&](std::byte* first, const Gemm::Matrix& x) {
      return read(gemm.dtype, start(first, x), ((x.columns - 1) * x.leading) + x.rows);
    };
    std::vector<double> product(c.columns * c.leading);
    cblas_dgemm(CblasColMajor, transposition(a), transposition(b), number(c.rows),
                number(c.columns), number(k), 1, values(launch.inputs[1], a).data(),
                number(a.leading), values(launch.inputs[0], b).data(), number(b.leading), 0,
                product.data(), number(c.leading));
    for_each_index({c.columns, c.rows}, [&](const Shape& index) {
      const int64_t at = (index[0] * c.leading) + index[1];
      Scalar(product[at] + bias[index[1]])
          .store(gemm.dtype, start(launch.outputs[0], c) + (at * size));
    });
  }
}

void run_on_host(const Convolution& convolution, const Launch& launch) {
  using Result = Convolution::Result;
  const auto& [result, dtype, x, weight, y, stride, dilation, pad_before, pad_after] = convolution;
  // Which of x, weight and y the two inputs and the output are.
  const std::array<int, 3> roles = result == Result::y    ? std::array{0, 1, 2}
                                   : result == Result::dx ? std::array{2, 1, 0}
                                                          : std::array{0, 2, 1};
  const std::array shapes{x, weight, y};
  const std::array layouts{channels_last(x), channels_last(weight), channels_last(y)};
  for (const std::byte* operand : {launch.inputs[0], launch.inputs[1], launch.outputs[0]}) {
    require_aligned(operand, kOperandAlignment);
  }
  const std::vector<double> first = read(dtype, launch.inputs[0], element_count(shapes[roles[0]]));
  const std::vector<double> second = read(dtype, launch.inputs[1], element_count(shapes[roles[1]]));
  std::vector<double> sums(element_count(shapes[roles[2]]));

  const int64_t filters_in_group = weight[0] / (x[1] / weight[1]);
  Shape filter = weight;
  filter[0] = 1;
  Shape in_x(x.size());
  for_each_index(y, [&](const Shape& in_y) {
    for_each_index(filter, [&](const Shape& tap) {
      in_x[0] = in_y[0];
      in_x[1] = (in_y[1] / filters_in_group * weight[1]) + tap[1];
      for (size_t d = 2; d < x.size(); ++d) {
        in_x[d] = (in_y[d] * stride[d - 2]) + (tap[d] * dilation[d - 2]) - pad_before[d - 2];
        if (in_x[d] < 0 || in_x[d] >= x[d]) return;
      }
      const std::array at{offset_of(in_x, layouts[0].strides),
                          offset_of(tap, layouts[1].strides) + (in_y[1] * layouts[1].strides[0]),
                          offset_of(in_y, layouts[2].strides)};
      sums[at[roles[2]]] += first[at[roles[0]]] * second[at[roles[1]]];
    });
  });
  for (size_t i = 0; i < sums.size(); ++i)
    Scalar(sums[i]).store(dtype, launch.outputs[0] + (i * size_of(dtype)));
}

}  // namespace tutti::cuda
