#include "core/ops/algebra.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Tensor gemm(NodeView& node) {
  const auto matrix = [&](size_t input, std::string_view flag) {
    return node.flag(flag) ? transpose(node.ranked(input, 2)) : node.ranked(input, 2);
  };
  const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : x * factor; };
  const Tensor product =
      scaled(matmul(matrix(0, "transA"), matrix(1, "transB")), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  return node.has(2) ? product + broadcast_to(scaled(node[2], beta), product.shape()) : product;
}

}  // namespace

Operators products() {
  return {
      {"Gemm", gemm},
      {"MatMul", [](NodeView& node) { return matmul(node[0], node[1]); }},
      {"Einsum",
       [](NodeView& node) {
         return einsum(node.attribute<std::string>("equation"), node.tensors());
       }},
  };
}

}  // namespace tutti::onnx_import
