#pragma once

// tf2onnx names a node after the layers within which it was called, as in
// "model/encoder/dense/MatMul". It numbers the scope of a layer's second call as it would that of a
// second layer, so only a weight that both read tells the two apart.

#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

class CallScopes {
 public:
  explicit CallScopes(const Restorer& restorer);

  /// A node's or a scope's name, as it is in the first call of each layer around it.
  std::string in_first_call(const std::string& name) const;

 private:
  void note_calls(const std::string& first, const std::string& later);

  std::map<std::string, std::string> first_calls_;  ///< By the scopes of later ones.
};

}  // namespace tutti::onnx_import
