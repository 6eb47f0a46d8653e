#pragma once

// An ONNX model as plain data, so that only reading and writing need protobuf.

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/graph/lazy_tensor.h"

namespace tutti::onnx_import {

inline constexpr int kNewestOpset = 29;

using Names = std::vector<std::string>;
struct OnnxGraph;

bool is_among(std::string_view word, std::initializer_list<std::string_view> words);

/// Stands for something that tutti cannot hold, such as "a tensor of type STRING".
struct Unsupported {
  std::string what;
};

using Attribute = std::variant<int64_t, double, std::string, Shape, std::vector<double>, Names,
                               Tensor, std::shared_ptr<const OnnxGraph>, Unsupported>;

struct OnnxNode {
  std::string type;
  Names inputs;  ///< An empty name leaves an input or an output out.
  Names outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  std::string name;
  std::string domain;  ///< Empty for ONNX's own.
  Names captures;      ///< What its subgraphs read from around them.
  std::string source;  ///< Its protobuf, which keeps all that is not understood here.

  // ONNX has no way to say these, since they concern only training.
  bool stops_gradient = false;           ///< Of an `Identity` that stands for `detach`.
  std::optional<int64_t> padding_index;  ///< The row to which a `Gather` sends no gradient.
  /// Whether a `Clip`, `Max` or `Min` gives its first input all or none of the gradient where that
  /// equals a bound. Empty if it is not known, or for `maximum`, which gives half. A `Selu` that
  /// passes has the slope of its positive side at 0.
  std::optional<bool> passes_at_bound;
  double dropout = 0;        ///< Of the probabilities in an `Attention`.
  bool picks_first = false;  ///< Whether the first of equal extremes gets all of the gradient.
  bool is_unbiased = true;   ///< Whether the running variance of a `BatchNormalization` is.

  /// Its name, or else its type and first output.
  std::string label() const;
  bool is(std::initializer_list<std::string_view> types) const { return is_among(type, types); }
  /// The attribute of that name and type, or else the fallback.
  template <typename T>
  T attribute(std::string_view key, const T& fallback) const {
    const auto found = attributes.find(key);
    const T* value = found != attributes.end() ? std::get_if<T>(&found->second) : nullptr;
    return value != nullptr ? *value : fallback;
  }
};

/// An input or an output of a graph.
struct Port {
  /// A size, or the name of one that varies. An empty name says nothing.
  using Dimension = std::variant<int64_t, std::string>;

  std::string name;
  std::variant<DType, Unsupported> type;
  std::optional<std::vector<Dimension>> shape;
  std::string source;

  /// Throws an `InputError` unless this is a tensor of a type that tutti has.
  DType dtype() const;
  bool admits(const Shape& given) const;
};

/// "float32[batch, 3, 224, 224]"
std::string to_string(const Port& port);

struct Stored {
  std::string name;
  /// A large tensor stays in its file until it is read.
  std::variant<LazyTensor, Unsupported> content;

  /// These throw an `InputError` if there is none.
  const LazyTensor& data() const;
  Tensor tensor() const { return data().load(); }
};

struct OnnxGraph {
  std::vector<Port> inputs;  ///< Without those that are also initialisers.
  std::vector<Port> outputs;
  std::vector<Stored> initializers;
  std::vector<OnnxNode> nodes;  ///< Each comes after those that it reads.
};

struct OnnxModel {
  OnnxGraph graph;  ///< Calls of the model's own functions are replaced by their bodies.
  int opset = 0;
  std::map<std::string, std::string> metadata;
  std::string source;  ///< The model's protobuf, without its nodes and initialisers.
};

/// Every fault is an `InputError` that names the file.
OnnxModel read_model(const std::filesystem::path& path);
/// External data must be in the folder of `path`, or below it.
OnnxModel parse_model(std::string_view bytes, const std::filesystem::path& path);
/// Reads a file that holds one TensorProto.
Tensor read_tensor(const std::filesystem::path& path);

/// Writes what was read, with the edits made since, and without the exporter's stack traces.
void write_model(const OnnxModel& model, const std::filesystem::path& path);

/// The type of ONNX's number for it. Throws an `InputError` that names one that tutti lacks.
DType dtype_of_code(int64_t code);

/// Orders the nodes, and returns the names that the graph reads but does not define. Throws an
/// `InputError` for a cycle or a name that is defined twice.
Names sort_nodes(OnnxGraph& graph);
/// Removes the nodes that no output needs.
void prune_nodes(OnnxGraph& graph);
/// How many times each name is read, by nodes and as an output.
std::map<std::string, int> read_counts(const OnnxGraph& graph);
/// `stem`, or else the first name made from it that the graph does not define.
std::string unused_name(const OnnxGraph& graph, const std::string& stem);
/// Changes with any node, port or element, but not with how a file stores them.
uint64_t fingerprint(const OnnxGraph& graph);

}  // namespace tutti::onnx_import
