#include "io/onnx/import/restore/keras/keras_layers.h"

#include <algorithm>

#include "core/ops/ops.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

/// A node's name up to the end of the first match, or else nothing.
std::string scope_of(const OnnxNode& node, const std::regex& layer) {
  constexpr size_t kLongestName = 1000;
  std::smatch found;
  if (node.name.size() > kLongestName || !std::regex_search(node.name, found, layer)) return "";
  return found.prefix().str() + found.str();
}

}  // namespace

bool is_named(const OnnxNode& node, const std::regex& pattern) {
  return !scope_of(node, pattern).empty();
}

std::string own_scope(const OnnxNode& node) {
  static const std::regex inner(
      "/(Tensordot|(weighted_)?moments|batchnorm|convolution|conv_transpose|Conv1D|einsum)(_[0-9]+)"
      "?/");
  std::string name = scope_of(node, inner);
  if (name.empty()) name = node.name;
  if (name.ends_with('/')) name.pop_back();
  return name.substr(0, name.rfind('/') + 1);
}

bool is_layers_scope(const std::string& scope, const std::string& hint) {
  static const std::regex lambda("(^|/)lambda(_[0-9]+)*/$");
  static const std::regex variable("ReadVariableOp|conv[123]d|_normalization");
  return std::ranges::count(scope, '/') > 1 ? !is_named({.name = scope}, lambda)
                                            : is_named({.name = hint}, variable) && !scope.empty();
}

bool is_learnt(const LazyTensor& vector) { return vector.count() > 1 && !is_uniform(vector); }

std::string store_filled(Restorer& restorer, const std::string& name, const TensorType& type,
                         double value) {
  return restorer.store(name, full(type, value).clone(), Finding::parameter);
}

}  // namespace tutti::onnx_import
