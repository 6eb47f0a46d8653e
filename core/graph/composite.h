#pragma once

// A composite is an op that is defined by simpler ops, such as attention or layer norm. A back end
// may have a fused kernel for it, and the compiler decomposes it for any other. One descriptor in
// core/ops/composites/ says all that the compiler and autograd need to know of it.

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include "core/graph/tensor.h"
#include "core/graph/type_check.h"

#pragma GCC visibility push(default)  // For the CUDA module.
namespace tutti {

/// What a gradient rule is given: an op's operands `x`, its results `y`, and their gradients `dy`,
/// of which some may be undefined.
struct BackwardPass {
  const Tensors& x;
  const Tensors& y;
  const Tensors& dy;
  /// Gives the operands' gradients by differentiating the op's decomposition.
  std::function<Tensors()> differentiate_decomposition;

  Tensor dy_or_zeros(size_t result) const;
  /// Whether any result from this one on has a gradient. Those that an op saves for its backward
  /// kernel get one only in a second derivative.
  bool has_dy_from(int64_t result) const;
  /// The operands of a fused gradient op: the given gradients, then `y`, then `x`.
  Tensors with_forward_pass(Tensors gradients) const;
};

/// How an op runs under mixed precision.
enum class Autocast : uint8_t {
  float32,     ///< Its operands are upcast.
  half,        ///< It is mostly matmuls, and its operands are downcast.
  decomposed,  ///< It is decomposed first, so that only its matmuls are downcast.
};

/// The interface of a composite. Derive through `DescriptorOf`.
class CompositeDescriptor {
 public:
  virtual ~CompositeDescriptor() = default;

  virtual std::string name() const = 0;
  virtual TensorTypes result_types(const TypeCheck& in) const = 0;
  /// Its definition: the fallback on every back end, and the oracle of its kernels' tests.
  virtual Tensors decompose(const Tensors& in) const = 0;
  /// The gradient of each operand, in differentiable ops.
  virtual Tensors gradient(const BackwardPass& pass) const {
    return pass.differentiate_decomposition();
  }
  /// The floating-point operations of its matmuls.
  virtual int64_t flops(const TensorTypes& /*operands*/) const { return 0; }
  virtual Autocast autocast() const { return Autocast::float32; }
  /// Whether a result stays float32 although the op runs in 16 bits.
  virtual bool keeps_float32(int /*result*/) const { return false; }
  /// The axes of its first operand along which it combines elements.
  virtual Axes combined_axes(int rank) const { return all_axes(rank); }
  /// Whether its definition takes 16-bit operands as they are. Otherwise they are upcast first.
  virtual bool decomposes_in_half() const { return false; }
  /// The site of the `RandomBits` in its definition. A library's kernel may draw other words.
  virtual std::optional<uint64_t> random_site() const { return std::nullopt; }
  virtual bool equals(const CompositeDescriptor& other) const = 0;
};

/// Supplies the name from `Derived::kName`, and equality from the tuple `Derived::attributes()`.
template <typename Derived>
class DescriptorOf : public CompositeDescriptor {
 public:
  std::string name() const override { return std::string(Derived::kName); }
  bool equals(const CompositeDescriptor& other) const final {
    const auto* same = dynamic_cast<const Derived*>(&other);
    return same != nullptr && same->attributes() == static_cast<const Derived&>(*this).attributes();
  }

 private:
  DescriptorOf() = default;
  friend Derived;
};

/// The axes from `first` on, of a tensor of the given rank.
Axes axes_from(int first, int rank);

/// For a fused gradient op, whose operands are the gradients of the first `gradients` results of
/// `forward`, all its `results`, and then its own operands: checks them, and returns the last kind.
TensorTypes forward_operands(const TypeCheck& in, const CompositeDescriptor& forward,
                             int64_t gradients, int64_t results);

namespace op {

/// A descriptor as a node's op.
class Composite {
 public:
  template <std::derived_from<CompositeDescriptor> Descriptor>
  Composite(Descriptor descriptor)
      : descriptor_(std::make_shared<Descriptor>(std::move(descriptor))) {}

  const CompositeDescriptor& operator*() const { return *descriptor_; }
  const CompositeDescriptor* operator->() const { return descriptor_.get(); }
  bool operator==(const Composite& other) const { return descriptor_->equals(*other); }

 private:
  std::shared_ptr<const CompositeDescriptor> descriptor_;
};

}  // namespace op

}  // namespace tutti
#pragma GCC visibility pop
