#pragma once

// What exporters record in a file about where its parts came from.

#include "io/onnx/import/model.h"

namespace tutti::onnx_import {

/// The metadata in which `tutti.export_torch` describes its module.
inline constexpr const char* kModuleRecordKey = "tutti.module";

enum class Exporter : uint8_t {
  torchscript,   ///< PyTorch's older one, `dynamo=False`.
  dynamo,        ///< PyTorch's newer one, which records a signature and each node's ATen call.
  export_torch,  ///< That of tutti's Python package, which leaves nothing to infer.
  tensorflow,
  tutti,
  other,
};

enum class Origin : uint8_t {
  parameter,
  buffer,  ///< Or another tensor that the model held and did not train.
  folded,  ///< Computed by the exporter, from no parameter.
};

/// A tensor that the exported module held.
struct Attached {
  std::string placeholder;  ///< What ATen calls know it by, such as "p_fc_weight".
  std::string name;         ///< Its key in the `state_dict`, such as "fc.weight".
  bool is_parameter = false;
  bool is_persistent = false;  ///< Whether the `state_dict` has it.
};

/// All but the first two come from the dynamo exporter alone.
struct Provenance {
  Exporter exporter = Exporter::other;
  /// From 2.14 on, PyTorch's `clamp` has no gradient at a bound.
  bool has_strict_clamps = false;
  std::map<std::string, Origin> origins;  ///< Of initialisers.
  std::vector<Attached> signature;
  Names results;  ///< What the calls that gave the outputs named them.
  /// For each initialiser that constant folding made, all the values that went into it.
  std::map<std::string, Names> folded_from;

  bool is_from_pytorch() const { return exporter <= Exporter::dynamo; }
};

Provenance provenance_of(const OnnxModel& model);

/// The call in PyTorch's FX graph that a node is, or is a part of.
struct AtenCall {
  std::string result;  ///< Such as "linear_3". Empty if the node records no call.
  std::string op;      ///< Such as "linear".
  Names arguments;     ///< As written: "%relu" for a value, "None", "0.1" or "[%a, %b]".
  std::string module;  ///< The innermost one, such as "blocks.0.fc".
  /// Whether it was under `no_grad` or `autocast`. The exporter does not record which.
  bool is_in_context = false;
  Names frames;  ///< Of its stack trace, each with the source's line. Only a `forward` has one.
};

AtenCall aten_call_of(const OnnxNode& node);
/// The items of a list that is written "[a, [b, c]]".
Names items_of(std::string_view list);

/// "layer1.0.conv" for the TorchScript exporter's node "/layer1/layer1.0/conv/Conv".
std::string module_of(const OnnxNode& node);
/// Whether an exporter made the name up, as it does for the results of constant folding.
bool is_anonymous(const std::string& name);

}  // namespace tutti::onnx_import
