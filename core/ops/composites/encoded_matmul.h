#pragma once

// A matmul with a frozen weight that is stored in fewer bits, and is never decoded whole. The
// compiler makes it, from the matmuls of forward and backward alike.

#include "core/graph/composite.h"
#include "core/ops/quantization.h"

namespace tutti::op {

/// (x [M, K], the weight's parts) -> x W, or x W^T. The weight is decoded to the type of x.
struct EncodedMatMul final : DescriptorOf<EncodedMatMul> {
  static constexpr std::string_view kName = "encoded_matmul";
  EncodedMatMul(WeightFormat stored_as, Shape weight_shape, bool is_transposed)
      : format(stored_as), weight(std::move(weight_shape)), transposes(is_transposed) {}
  auto attributes() const { return std::tie(format, weight, transposes); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  int64_t flops(const TensorTypes& operands) const override {
    return 2 * operands[0].shape[0] * element_count(weight);
  }

  WeightFormat format;
  Shape weight;
  bool transposes;
};

}  // namespace tutti::op
