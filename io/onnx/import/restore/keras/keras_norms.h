#pragma once

// Finds Keras's layer, group and RMS norms, and puts back the scales of ones and the shifts of
// zeros that tf2onnx drops from untrained ones.

#include <map>
#include <optional>

#include "io/onnx/import/restore/call_scopes.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {

class KerasNorms {
 public:
  /// Both must outlive this.
  KerasNorms(Restorer& restorer, const CallScopes& calls);

  bool has(const std::string& scope) const { return norms_.contains(scope); }
  /// Whether any scale or shift has moved.
  bool have_learnt() const;
  /// Takes whether all of the model's layers are untrained, or any. Adds the name of each norm's
  /// new parameter to `restored`.
  void restore(bool is_all_fresh, bool is_some_fresh, Names& restored);

 private:
  /// The nodes in the scope of a layer norm, a group norm or an RMS norm.
  struct NormCall {
    bool is_centred = false;
    int calls = 0;
    std::vector<LazyTensor> weights;
    OnnxNode* last_product = nullptr;
    /// Keras 2's layer norm is a batch norm of [1, rows, features, 1], for each call.
    std::vector<OnnxNode*> fused;
  };

  std::string add(const std::string& scope, const char* leaf, const TensorType& type, double value);
  std::optional<int64_t> features_of_fused_norm(const OnnxNode& norm) const;
  void restore_fused_norm(const std::string& scope, OnnxNode& node, Names& restored);
  void restore_norm(const std::string& scope, const NormCall& norm, bool is_model_fresh,
                    Names& restored);
  void refuse_norm(const std::string& scope, const OnnxNode& node);

  Restorer& restorer_;
  const CallScopes& calls_;
  UseIndex index_;
  std::map<std::string, NormCall> norms_;  ///< By scope.
};

}  // namespace tutti::onnx_import
