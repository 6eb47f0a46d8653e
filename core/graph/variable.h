#pragma once

// Mutable state: parameters, buffers and optimiser state. Tensors themselves are never changed by
// ops.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/graph/tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// How the ranks' copies of a variable relate, and so what a checkpoint stores and what becomes of
/// them when the number of ranks changes.
enum class Sharing : uint8_t {
  replicated,   ///< Equal on all ranks.
  averaged,     ///< Each rank has its own, and their mean stands for all: batch-norm statistics.
  per_replica,  ///< The same for each group of ranks, whose first rank stands for the group.
  sharded,      ///< Each rank holds an equal range of one vector, in the order of the ranks.
};

/// Which axis of a matmul's or a convolution's weight runs over the layer's outputs.
enum class WeightLayout : uint8_t { none, outputs_first, inputs_first };

/// A handle on named state that outlives a program: a weight, a running mean, a momentum.
///
/// During a trace, reads and assignments are recorded and the data is left alone. The compiled
/// program reads the data each time it runs, and writes the last assigned value over it.
class Variable {
 public:
  Variable() = default;
  /// Starts as zeros.
  Variable(std::string name, TensorType type, Backend& backend = cpu_backend(),
           Sharing sharing = Sharing::replicated);

  bool defined() const { return body_ != nullptr; }
  const std::string& name() const;
  void rename(std::string name) const;
  const TensorType& type() const { return data().type(); }
  Sharing sharing() const;
  void set_sharing(Sharing sharing) const;
  /// Whether training is to leave the variable as it is.
  bool is_frozen() const;
  void set_frozen(bool frozen) const;
  /// Whether training exchanges and updates only the rows that a step has looked up. The model must
  /// then read the variable through `take` along axis 0 alone.
  bool has_sparse_gradient() const;
  void set_sparse_gradient(bool sparse) const;
  /// Only a weight that has one can get a LoRA adapter.
  WeightLayout weight_layout() const;
  void set_weight_layout(WeightLayout layout) const;

  /// The current value. Outside a trace this is `data()`, which a later assignment overwrites.
  Tensor value() const;
  operator Tensor() const { return value(); }
  void assign(const Tensor& value) const;
  /// Whether `assign` has been called outside a trace.
  bool was_assigned() const;

  /// The row-major memory that holds the variable, whether or not a trace is open.
  const Tensor& data() const;
  void move_to(Backend& backend) const;

  /// Compares identities, as `std::less` does. `<` and its kin compare values, as for tensors.
  bool operator==(const Variable&) const = default;

 private:
  friend struct std::less<Variable>;
  struct Body;
  Body& body() const;

  std::shared_ptr<Body> body_;
};
using Variables = std::vector<Variable>;

}  // namespace tutti
#pragma GCC visibility pop

template <>
struct std::less<tutti::Variable> {
  bool operator()(const tutti::Variable& a, const tutti::Variable& b) const {
    return a.body_ < b.body_;
  }
};
