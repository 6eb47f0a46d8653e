#pragma once

// Checked access to an ONNX node's inputs and attributes, for the lowerings in operators/.

#include <initializer_list>
#include <set>
#include <string_view>

#include "io/onnx/import/interpreter.h"

namespace tutti::onnx_import {

/// A node as its operator's lowering sees it. It notes which inputs and attributes are read, so
/// that one which a lowering does not know of is refused and never ignored.
///
/// Integers are limited to 32 bits unless a function says otherwise, so that a product of two is
/// safe.
class NodeView {
 public:
  NodeView(const OnnxNode& node, const Scope& scope, Interpreter& interpreter);

  const OnnxNode& node() const { return node_; }
  int opset() const { return interpreter_.opset(); }
  Interpreter& interpreter() const { return interpreter_; }
  [[noreturn]] void fail(std::string_view problem) const;
  void require(bool holds, std::string_view rule) const;
  /// Refuses a count of things that the host would have to make one by one.
  int64_t modest(int64_t count) const;
  /// Throws if anything was left unread, or if the node has outputs beyond the `made` ones.
  void require_all_used(size_t made) const;

  // Inputs and outputs

  size_t input_count() const { return node_.inputs.size(); }
  size_t output_count() const { return node_.outputs.size(); }
  bool has(size_t input) const { return input < input_count() && !node_.inputs[input].empty(); }
  bool wants(size_t output) const {
    return output < output_count() && !node_.outputs[output].empty();
  }
  OnnxValue value(size_t input);
  Tensor operator[](size_t input);
  /// Undefined if it is left out.
  Tensor optional(size_t input) { return has(input) ? (*this)[input] : Tensor(); }
  /// An input of the given rank.
  Tensor ranked(size_t input, int rank);
  /// All of them, of which there is at least one.
  Tensors tensors();
  Tensors sequence(size_t input);
  /// The variable that an input is, if any.
  Variable variable(size_t input) const;

  // Inputs whose values decide the shape of the computation

  bool is_constant(const Tensor& tensor) const { return !interpreter_.folder().varies(tensor); }
  /// The data of a tensor. `what` names it in the refusal if it is not known while tracing.
  Tensor known(const Tensor& tensor, std::string_view what) const;
  Tensor known(size_t input);
  Shape integers(size_t input);
  int64_t integer(size_t input);
  std::vector<double> reals(size_t input);
  double real(size_t input);

  // Attributes

  bool has(std::string_view name) const { return node_.attributes.contains(name); }
  /// Of any size. It is required if there is no `fallback`.
  template <typename T>
  T attribute(std::string_view name, std::optional<T> fallback = {});
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback = false);
  double real(std::string_view name, double fallback) { return attribute<double>(name, fallback); }
  Shape integers(std::string_view name, std::optional<Shape> fallback = {});
  /// One of the words, of which the first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> words);
  /// The type to compute in for a type that the attribute names.
  DType dtype(std::string_view name, std::optional<DType> fallback = {});
  Tensor tensor(std::string_view name);
  /// An axis of x, from 0.
  int axis(std::string_view name, std::optional<int64_t> fallback, const Tensor& x);
  /// Marks an attribute that cannot change any result that tutti gives.
  void accept(std::string_view name) { find(name); }

  /// Integers of any size that are the attribute `name` before an opset, and an input from it on.
  std::optional<Shape> moved_integers(std::string_view name, size_t input, int since);
  /// Distinct axes of a tensor of the given rank, from 0 and in the order given.
  Axes axes(const Shape& given, int rank) const;
  Shape narrow(Shape numbers) const;

  /// Runs the subgraph in an attribute.
  OnnxValues run(std::string_view name, const OnnxValues& inputs);

 private:
  const Attribute* find(std::string_view name);
  Shape wide_integers(size_t input);

  const OnnxNode& node_;
  const Scope& scope_;
  Interpreter& interpreter_;
  std::vector<bool> is_input_read_;
  std::set<const Attribute*> read_;
};

}  // namespace tutti::onnx_import
