#pragma once

// The edits that the passes for each exporter share.

#include <set>

#include "io/onnx/import/restore/restore.h"

namespace tutti::onnx_import {

/// One input of one node.
struct Edge {
  OnnxNode& node;
  size_t input;

  /// A copy, since binding the input changes the name.
  std::string value() const { return node.inputs[input]; }
};

/// Points inputs at new tensors. The graph's own nodes stay in place until `finish`.
class Restorer {
 public:
  Restorer(OnnxModel& model, Restoration& result);

  OnnxGraph& graph() const { return model_.graph; }
  Restoration& result() const { return result_; }
  /// The data of a float initialiser, or else an undefined tensor.
  LazyTensor data_of(const std::string& name) const;
  /// Every input that reads a float initialiser, but for those of `Shape` and the like.
  std::vector<Edge> stored_edges() const;
  /// What the graph's nodes read by now, with those that are yet to be added.
  std::set<std::string> values_read() const;

  /// The initialiser of that name if it holds this data, or else a new one of about that name.
  std::string store(const std::string& name, const LazyTensor& data,
                    std::optional<Finding> finding);
  /// Gives the input a tensor that no other key shares.
  void separate(const Edge& edge, const std::string& key, std::optional<Finding> finding);

  // Each of these makes the input's value come from a parameter of the given name, which is ...

  /// ... the tensor itself.
  void bind(const Edge& edge, const std::string& name, Finding finding = Finding::parameter);
  /// ... its transpose.
  void bind_transposed(const Edge& edge, const std::string& name,
                       Finding finding = Finding::parameter);
  /// ... its elements in another shape.
  void bind_reshaped(const Edge& edge, const std::string& name, const Shape& shape,
                     Finding finding = Finding::parameter);
  /// ... its first entry along axis 0. Returns false unless that undoes all of its repetition.
  bool bind_expanded(const Edge& edge, const std::string& name);
  /// ... the distinct vectors among those that it consists of, as rows looked up in a table.
  /// Returns the table's name.
  std::string bind_gathered(const Edge& edge, const std::string& name,
                            Finding finding = Finding::parameter);
  /// Makes the inputs' values, transposed, consecutive ranges of one parameter's first axis.
  void bind_stacked(const std::vector<Edge>& edges, const std::string& name);
  /// Gives an RNN, GRU or LSTM PyTorch's tensors for one layer, such as PREFIXweight_ih_l0.
  void bind_recurrent(const Edge& edge, const std::string& prefix, int layer);
  /// Gives one that has Keras's single bias only that to train. ONNX's second one stays zero.
  void bind_single_bias(const Edge& edge);

  /// Gives the input a tensor with other values, which may have the old one's name.
  void replace(const Edge& edge, const std::string& name, const LazyTensor& data,
               Finding finding = Finding::parameter);
  /// Takes a node's last input away.
  void drop(const Edge& edge);

  /// Puts a node straight after another, to take its result and these further inputs.
  void append(OnnxNode& node, const std::string& type, Names inputs,
              decltype(OnnxNode::attributes) attributes = {});
  void stop_gradient(const Edge& edge);
  /// A float32 that is no weight.
  std::string number(double value);
  std::string integers(const Shape& values, const Shape& shape);
  std::string integers(const Shape& values) { return integers(values, {std::ssize(values)}); }
  /// The result of such a node, which is added unless it is there already.
  std::string derive(const std::string& type, Names inputs,
                     decltype(OnnxNode::attributes) attributes = {});

  void finish();

 private:
  std::string unused(const std::string& stem);
  void rebind(const Edge& edge, const std::string& value);

  OnnxModel& model_;
  Restoration& result_;
  std::map<std::string, LazyTensor> data_;
  std::set<std::string> names_;
  std::set<std::string> dropped_;  ///< The initialisers that go, unless something still reads them.
  std::vector<OnnxNode> added_;
  std::map<std::string, std::string> derived_;   ///< By what was asked of `derive`.
  std::map<std::string, std::string> replaced_;  ///< The first stand-in for each initialiser.
  std::map<std::string, std::map<std::string, std::string>> copies_;  ///< By initialiser and key.
};

/// How many output channels a `Conv`, `ConvTranspose` or `Gemm` with such a weight has.
int64_t outputs_of(const OnnxNode& layer, const Shape& weight);

/// "a.b" and "c" for "a.b.c"
std::string owner_of(const std::string& name);
std::string leaf_of(const std::string& name);
/// "a.b", or "b" if the module is the root.
std::string member_of(const std::string& module, const std::string& leaf);
/// "linear" for "linear_12": both of PyTorch's exporters number repeated names so.
std::string without_number(const std::string& name);

void restore_dynamo(Restorer& restorer, const Provenance& provenance);
void restore_module_record(Restorer& restorer, const std::string& json);
void restore_tensorflow(Restorer& restorer);
void restore_torchscript(Restorer& restorer);

}  // namespace tutti::onnx_import
