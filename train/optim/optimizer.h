#pragma once

// The interface of an optimiser, and the registry of them: SGD, Adam, AdamW, RMSprop, Adagrad,
// LARS, LAMB and Muon.

#include "core/graph/tensor.h"
#include "core/options/registry.h"

#pragma GCC visibility push(default)
namespace tutti {

/// An update rule. It is a pure function of tensors, which the compiler turns into one pass over
/// each weight; the training step owns the state. Its settings must include `lr`.
class Optimizer {
 public:
  struct Progress {
    Tensor learning_rate;  ///< A float32 scalar.
    Tensor update_number;  ///< A float64 scalar, from 1. Skipped steps do not count.
  };

  virtual ~Optimizer() = default;

  /// The names of the tensors that it keeps for each weight. They start as zeros of its shape.
  virtual std::vector<std::string> slot_names() const = 0;
  /// Returns the new weight, and replaces each slot by its new value.
  virtual Tensor update(const Tensor& weight, const Tensor& gradient, Tensors& slots,
                        const Progress& progress) const = 0;

  /// Whether it treats each element alone. It is then given any part of a weight, such as a shard
  /// or some rows, in the place of the whole.
  virtual bool is_elementwise() const { return true; }
  /// For a weight that this rule does not suit, the settings of the optimiser that is to take it.
  virtual std::optional<Setting> stand_in(const Shape& /*weight*/) const { return std::nullopt; }
  /// Whether `update` is `weight - learning_rate * direction(...)`, and that is linear in the
  /// gradient and the slots. The ranks' own directions then add up to that of their sum.
  virtual bool is_linear() const { return false; }
  /// Replaces the slots as `update` does. Only a linear optimiser need offer it.
  virtual Tensor direction(const Tensor& weight, const Tensor& gradient, Tensors& slots) const;
};

/// The choices for `optimizer`. Each computes what PyTorch's does, with the same defaults.
Registry<Optimizer>& optimizers();

}  // namespace tutti
#pragma GCC visibility pop
