#pragma once

// Makes a model compute xW + (xA)B wherever it would compute xW, without its code knowing. The
// backward pass then never forms a gradient of the size of W.

#include <map>
#include <optional>
#include "core/graph/trace.h"

namespace tutti {

/// The trainable part of one weight.
struct LowRankUpdate {
  Variable down;  ///< A, as [rank, inputs].
  Variable up;    ///< B, as [outputs, rank].
  double scale;

  /// The weight with the update added.
  Tensor merged_into(const Tensor& weight, WeightLayout layout) const;
  LazyTensor merged_into(const LazyTensor& weight, WeightLayout layout) const;
};
using LowRankUpdates = std::map<Variable, LowRankUpdate>;

/// A read of an adapted weight gives the merged one, which suits any use of it. Matmuls and
/// convolutions take the factors instead, so that the merged weight is mostly dead code.
class LowRankHook final : public TraceHook {
 public:
  explicit LowRankHook(const LowRankUpdates& updates) : updates_(updates) {}

  Tensor on_read(const Variable& variable, const Tensor& value) override;
  Tensors on_op(Op op, const Tensors& operands) override;

 private:
  /// A value that equals base + left x right, reshaped as `base` is.
  struct Factored {
    Tensor base;
    Tensor left;
    Tensor right;
  };

  const Factored* factors_of(const Tensor& x) const;
  void remember(const Tensor& x, Factored factors);
  /// The factors of a cast, a transpose or a slice of a factored value.
  static std::optional<Factored> carried_through(const Op& op, const Factored& x);

  const LowRankUpdates& updates_;
  std::map<int, Factored> factored_;  ///< By node.
};

}  // namespace tutti
