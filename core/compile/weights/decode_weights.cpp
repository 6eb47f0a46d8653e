#include <algorithm>
#include "core/compile/passes.h"
#include "core/compile/weights/weight_reads.h"
#include "core/graph/trace.h"
#include "core/ops/composites/encoded_matmul.h"
#include "core/ops/composites/linear_cross_entropy.h"
#include "core/ops/ops.h"

namespace tutti {
namespace {

Tensors parts_of(const WeightRead& read) {
  const Variables& parts = read.variable.storage()->parts();
  return {parts.begin(), parts.end()};
}

/// A 16-bit weight that is read in its own type needs no decoding.
bool is_usable_as_stored(const WeightRead& read) {
  const Variables& parts = read.variable.storage()->parts();
  return parts.size() == 1 && parts[0].type().dtype == read.dtype();
}

/// Nothing unless the right operand of a matmul is the whole weight or its transpose.
Tensor as_encoded_matmul(const Node& node, const Tensors& operands, const WeightRead& read,
                         const Backend& backend) {
  const Shape& shape = read.variable.type().shape;
  if (!is<op::MatMul>(node.op) || read.operand != 1 || shape.size() != 2) return {};
  bool transposes = false;
  for (const Op& step : read.steps) {
    if (!is<op::Transpose, op::Map>(step)) return {};
    transposes ^= step == Op(op::Transpose{{1, 0}});
  }
  const op::EncodedMatMul matmul(EncodedStorage::of(read.variable)->format(), shape, transposes);
  Tensors own = parts_of(read);
  own.insert(own.begin(), operands[0]);
  Call call{matmul, {}, {{node.types[0], row_major(node.types[0].shape)}}};
  for (const Tensor& operand : own)
    call.inputs.push_back({operand.type(), row_major(operand.shape())});
  Tensor product = backend.supports(call) ? perform(matmul, own)[0] : matmul.decompose(own)[0];
  for (const Tensor& addend : std::span(operands).subspan(2)) product = product + addend;
  return product;
}

/// Nothing unless the output layer takes the whole weight as it is.
Tensors as_encoded_output_layer(const Node& node, Tensors operands, const WeightRead& read) {
  const auto* plain = op_cast<op::LinearCrossEntropy>(node.op);
  if (plain == nullptr || read.operand != plain->weight_operand() || !read.steps.empty()) return {};
  op::LinearCrossEntropy encoded = *plain;
  encoded.format = EncodedStorage::of(read.variable)->format();
  operands.pop_back();
  std::ranges::copy(parts_of(read), std::back_inserter(operands));
  return perform(encoded, operands);
}

/// A lookup in a 16-bit table upcasts only the rows that it takes.
Tensor as_lookup(const Node& node, const Tensors& operands, const WeightRead& read) {
  Tensors table = parts_of(read);
  if (!is<op::Gather>(node.op) || read.operand != 0 || table.size() > 1 ||
      !std::ranges::all_of(read.steps, is_view)) {
    return {};
  }
  for (const Op& view : read.steps) table = perform(view, table);
  return cast(perform(node.op, {table[0], operands[1]})[0], node.types[0].dtype);
}

Tensor decoded(const WeightRead& read) {
  if (is_usable_as_stored(read)) return parts_of(read)[0];
  const TensorType& type = read.variable.type();
  return reshape(
      decode(EncodedStorage::of(read.variable)->format(), parts_of(read), 0, type.count()),
      type.shape);
}

}  // namespace

Graph decode_weights(Graph graph, const Backend& backend) {
  const std::vector<WeightRead> reads = find_weight_reads(graph, EncodedStorage::of);
  if (reads.empty()) return graph;
  return rewrite_weight_reads(graph, reads, [&](const Node& node, Tensors operands, auto own) {
    for (const WeightRead& read : own) operands[read.operand] = read.operand_from(decoded(read));
    for (const WeightRead& read : own) {
      if (is_usable_as_stored(read)) continue;
      if (Tensors all = as_encoded_output_layer(node, operands, read); !all.empty()) return all;
      Tensor result = as_encoded_matmul(node, operands, read, backend);
      if (!result.defined()) result = as_lookup(node, operands, read);
      if (result.defined()) return Tensors{result};
    }
    return perform(node.op, operands);
  });
}

}  // namespace tutti
