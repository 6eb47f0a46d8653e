#pragma once

// Writes ONNX files for the exporter, which thus needs no protobuf classes.

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/graph/tensor.h"
#include "core/graph/variable.h"

namespace tutti {

/// ONNX's number for an element type, as in the `to` of a Cast.
int64_t onnx_code(DType dtype);

/// Assembles an ONNX model of opset 17, in which values are known by name.
class OnnxBuilder {
 public:
  using Names = std::vector<std::string>;
  using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, Names>;
  using Attributes = std::map<std::string, Attribute>;
  /// A size, or the name of one that is known only at run time. An empty name says nothing.
  using Dimension = std::variant<int64_t, std::string>;

  /// A dry run reads no variable, so it is quick, and cannot be saved.
  enum class Purpose : bool { file, dry_run };

  explicit OnnxBuilder(Purpose purpose = Purpose::file);
  ~OnnxBuilder();

  // The caller chooses these names. They throw if one is taken.
  void input(const std::string& name, DType dtype, const std::vector<Dimension>& shape);
  void state(const Variable& variable);
  void output(const std::string& name, const std::string& value, DType dtype,
              const std::vector<Dimension>& shape);

  // These return a new value's name. Those of nodes start with the current `ModulePath`.
  std::string constant(const Tensor& data);
  std::string node(std::string_view op_type, const Names& inputs,
                   const Attributes& attributes = {});
  /// A node of the domain "tutti", for which a runtime needs the user's own kernel.
  std::string custom_node(std::string_view op_type, const Names& inputs);
  /// Gives the latest node one more result.
  std::string next_result();

  /// Writes the file, without the nodes and initialisers that no output needs.
  void save(const std::map<std::string, std::string>& metadata, const std::filesystem::path& path);

 private:
  void initializer(const std::string& name, const LazyTensor& data);

  struct Body;
  Purpose purpose_;
  std::unique_ptr<Body> body_;
};

}  // namespace tutti
