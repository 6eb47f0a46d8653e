#pragma once

// A language model's output layer and its cross-entropy as one op (fused linear cross-entropy). It
// takes a chunk of rows at a time, so the logits of a whole batch are never stored. The compiler
// makes it, in core/compile/fuse_output_layers.cpp.

#include <span>

#include "core/graph/composite.h"
#include "core/ops/quantization.h"

namespace tutti::op {

/// (x [N, C], int64 labels [N, 1], perhaps a bias [V], with any gradient dy [N, 1], and last the
/// weight [V, C]) -> (losses [N, 1], then the wanted ones of dx, dweight and dbias).
///
/// The losses are those of `CrossEntropy`. For 16-bit x, they, dy and dbias are float32.
struct LinearCrossEntropy final : DescriptorOf<LinearCrossEntropy> {
  static constexpr std::string_view kName = "linear_cross_entropy";
  struct Gradients {
    bool of_x = false;
    bool of_weight = false;
    bool of_bias = false;

    bool any() const { return of_x || of_weight || of_bias; }
    bool operator==(const Gradients&) const = default;
  };

  LinearCrossEntropy(int64_t vocabulary, bool adds_bias, Gradients wanted)
      : classes(vocabulary), has_bias(adds_bias), gradients(wanted) {}
  auto attributes() const { return std::tie(classes, has_bias, gradients, format, chunk_elements); }

  TensorTypes result_types(const TypeCheck& in) const override;
  Tensors decompose(const Tensors& in) const override;
  int64_t flops(const TensorTypes& operands) const override;
  bool decomposes_in_half() const override { return true; }

  size_t dy_operand() const { return has_bias ? 3 : 2; }
  size_t weight_operand() const { return dy_operand() + (gradients.any() ? 1 : 0); }

  int64_t classes;
  bool has_bias;
  Gradients gradients;
  /// If set, the weight comes as the parts that `encoded_types` lists.
  std::optional<WeightFormat> format;
  /// The most logits at a time. A kernel may take fewer.
  int64_t chunk_elements = int64_t{1} << 28;
};

}  // namespace tutti::op
