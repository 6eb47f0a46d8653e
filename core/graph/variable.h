#pragma once

// Mutable state: parameters, buffers and optimiser state. Tensors themselves are never changed by
// ops.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <optional>
#include "core/graph/lazy_tensor.h"

#pragma GCC visibility push(default)
namespace tutti {

/// How the ranks' copies of a variable relate, and so what a checkpoint stores and what becomes of
/// them when the number of ranks changes.
enum class Sharing : uint8_t {
  replicated,   ///< Equal on all ranks.
  averaged,     ///< Each rank has its own, and their mean stands for all: batch-norm statistics.
  per_replica,  ///< The same for each group of ranks, whose first rank stands for the group.
};

/// Which axis of a matmul's or a convolution's weight runs over the layer's outputs.
enum class WeightLayout : uint8_t { none, outputs_first, inputs_first };

/// The range of a whole tensor's elements that a shard starts with. The rest of it is padding.
struct ShardRange {
  TensorType whole;
  int64_t first = 0;
  int64_t count = 0;
};

class Storage;

/// A handle on named state that outlives a program: a weight, a running mean, a momentum.
///
/// During a trace, reads and assignments are recorded and the data is left alone. The compiled
/// program reads the data each time it runs, and writes the last assigned value over it.
///
/// A variable has no memory until its data is first needed, so tracing and compiling take none.
class Variable {
 public:
  Variable() = default;
  /// Starts as zeros.
  Variable(std::string name, TensorType type, Backend& backend = cpu_backend(),
           Sharing sharing = Sharing::replicated);

  /// New zeros on the same device that are sharded as this variable is.
  Variable like(std::string name, Sharing sharing) const;

  bool defined() const { return body_ != nullptr; }
  const std::string& name() const;
  void rename(std::string name) const;
  const TensorType& type() const;
  Backend& backend() const;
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

  /// Frees the memory, and takes the value from a source of the same shape when it is next needed.
  void load(LazyTensor source) const;
  /// The value, without giving the variable memory. A source comes back in its own element type.
  LazyTensor lazy() const;
  bool has_memory() const;
  /// Exchanges values with a variable of the same type and device, without copying.
  void swap_data(const Variable& other) const;
  /// Fills the memory of all that is stored, and lets go of the source.
  void materialize() const;

  /// If not null, the variable has no data of its own, and programs rebuild it where they read it.
  const Storage* storage() const;
  void set_storage(std::shared_ptr<const Storage> storage) const;
  /// The variables that hold the data on this rank: this one, or those of its storage.
  std::vector<Variable> stored() const;
  /// Of a variable that is one rank's shard of a tensor.
  const std::optional<ShardRange>& shard_range() const;
  void set_shard_range(std::optional<ShardRange> range) const;

  /// Compares identities, as `std::less` does. `<` and its kin compare values, as for tensors.
  bool operator==(const Variable&) const = default;

 private:
  friend struct std::less<Variable>;
  struct Body;
  Body& body() const;

  std::shared_ptr<Body> body_;
};
using Variables = std::vector<Variable>;

/// `Variable::stored` of each in turn.
Variables stored_of(const Variables& variables);

}  // namespace tutti
#pragma GCC visibility pop

template <>
struct std::less<tutti::Variable> {
  bool operator()(const tutti::Variable& a, const tutti::Variable& b) const {
    return a.body_ < b.body_;
  }
};
