#pragma once

// Which nodes compute with a stored tensor, and as what. That is most of what a file says about
// whether the tensor is a weight.

#include <unordered_map>

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

struct Use {
  const OnnxNode* node;
  size_t input;
  bool is_transposed = false;

  bool is(std::initializer_list<std::string_view> types) const { return node->is(types); }
  bool is_norm() const { return node->type.ends_with("Normalization") && input > 0; }
  bool is_statistic() const { return is({"BatchNormalization"}) && input >= 3; }
  bool is_layer() const { return is({"Conv", "ConvTranspose", "Gemm", "MatMul"}); }
  bool is_recurrent() const { return is({"RNN", "GRU", "LSTM"}); }
  /// Whether the operator has no gradient at all.
  bool is_inert() const;
  /// Whether it is inert, or takes this input as a setting, as Clip does its bounds.
  bool is_setting() const;
  /// Of a matmul's operand: whether the stored matrix is [outputs, inputs].
  bool lies_outputs_first() const;
};
using Uses = std::vector<Use>;

/// The edges of a graph, which must outlive this and keep its nodes in place.
class UseIndex {
 public:
  explicit UseIndex(const OnnxGraph& graph);

  const Uses& readers_of(const std::string& name) const;
  const OnnxNode* maker_of(const std::string& name) const;
  /// All the nodes that compute with a value, behind those that only rearrange it, nearest first.
  Uses uses_of(const std::string& name);

  /// The use of the weight that goes with a layer's bias, if this is one.
  std::optional<Use> weight_beside(const Use& bias) const;
  /// Whether any of these is as the weight or the bias of a layer.
  bool is_in_layer(const Uses& uses) const;
  /// How many inputs each output of a layer sums, or 0 if that is not plain.
  int64_t fan_in(Use weight) const;

 private:
  std::unordered_map<std::string, Uses> readers_;
  std::unordered_map<std::string, const OnnxNode*> makers_;
  std::unordered_map<std::string, Shape> shapes_;
  int64_t followed_ = 0;
};

/// Whether it has several elements and all are equal, as biases and the scales of norms start.
bool is_uniform(const LazyTensor& data);
/// Whether it has so few magnitudes, or as a matrix so many zeros, that it was neither drawn nor
/// learnt freely. One that is uniform is not.
bool looks_designed(const LazyTensor& data);
/// Whether two tensors have the same type and elements.
bool are_equal(const LazyTensor& a, const LazyTensor& b);
/// Whether it has two axes or more, and both zeros and ones but nothing else.
bool is_zeros_and_ones(const LazyTensor& data);
/// The least and the greatest of one or more elements.
std::pair<double, double> bounds_of(const LazyTensor& data);
/// Of a matrix.
LazyTensor transpose_of(const LazyTensor& data);

}  // namespace tutti::onnx_import
