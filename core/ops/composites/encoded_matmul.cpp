#include "core/ops/composites/encoded_matmul.h"

#include <algorithm>

#include "core/ops/ops.h"

namespace tutti::op {

TensorTypes EncodedMatMul::result_types(const TypeCheck& in) const {
  in.require(weight.size() == 2 && in.x().rank() == 2 && is_floating(in.x().dtype) &&
                 in.x().shape[1] == weight[transposes ? 1 : 0],
             "x must be a matrix of floats that fits the weight");
  in.require(std::ranges::equal(std::span(in.operands()).subspan(1), encoded_types(format, weight)),
             "the parts must be those of the weight");
  return in.like_x({in.x().shape[0], weight[transposes ? 0 : 1]});
}

// A block of the weight's rows at a time, which is large enough to keep a GPU's matmul busy.
Tensors EncodedMatMul::decompose(const Tensors& in) const {
  constexpr int64_t kMostElements = int64_t{1} << 24;
  const Tensor& x = in[0];
  const auto [rows, columns] = std::pair(weight[0], weight[1]);
  const int64_t height = round_up(ceil_div(rows, ceil_div(rows * columns, kMostElements)), 64);
  Tensors products;
  for (int64_t row = 0; row < rows; row += height) {
    const int64_t count = std::min(height, rows - row);
    const Tensor elements =
        decode(format, {in.begin() + 1, in.end()}, row * columns, count * columns);
    const Tensor block = reshape(cast(elements, x.dtype()), {count, columns});
    if (transposes) {
      products.push_back(matmul(x, transpose(block)));
    } else if (const Tensor term = matmul(slice(x, 1, row, row + count), block); row == 0) {
      products = {term};
    } else {
      products[0] = cast(products[0], DType::float32) + cast(term, DType::float32);
    }
  }
  return {cast(products.size() == 1 ? products[0] : concat(products, 1), x.dtype())};
}

}  // namespace tutti::op
