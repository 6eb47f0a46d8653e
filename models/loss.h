#pragma once

#include <optional>

#include "core/options/registry.h"
#include "core/tensor.h"

namespace tutti {

/// A mean that is not divided yet, so that it can be added up over micro-batches and ranks first.
/// Both are float32 scalars.
struct WeightedSum {
  Tensor sum;
  Tensor weight;
};

/// A batch as a loss sees it.
struct Prediction {
  Tensors outputs;
  Tensors targets;
  Tensor weights;  ///< float32[N]: how much each sample counts.
};

/// A prediction of classes, with one row for each target.
struct Classification {
  Tensor logits;   ///< [rows, classes]
  Tensor labels;   ///< int64[rows]; 0 where the target is ignored.
  Tensor weights;  ///< float32[rows]; 0 where the target is ignored.
  std::optional<int64_t> ignored_label;
};

class Loss {
 public:
  virtual ~Loss() = default;

  /// Throws an `Error` with a remedy if the outputs and the targets do not fit each other.
  virtual WeightedSum compute(const Prediction& prediction) const = 0;
  /// If this loss classifies, what accuracy is measured on and labels are checked against.
  virtual std::optional<Classification> classification(const Prediction& /*prediction*/) const {
    return std::nullopt;
  }
};

/// The choices for `loss`.
Registry<Loss>& losses();

}  // namespace tutti
