#include "io/onnx/import/provenance.h"

#include <algorithm>
#include <sstream>

#include "io/onnx/protobuf.h"

namespace tutti::onnx_import {
namespace {

/// `ValueInfoProto.metadata_props`, which is newer than Debian's ONNX classes.
std::map<std::string, std::string> notes_on(const onnx::ValueInfoProto& value) {
  constexpr int kField = 4;
  std::map<std::string, std::string> notes;
  for (const std::string& bytes : field_of(value, kField)) {
    if (onnx::StringStringEntryProto note; note.ParseFromString(bytes))
      notes[note.key()] = note.value();
  }
  return notes;
}

}  // namespace

Provenance provenance_of(const OnnxModel& model) {
  onnx::ModelProto proto;
  reparse(model.source, proto);
  Provenance result{.is_from_pytorch = proto.producer_name() == "pytorch"};
  for (const onnx::ValueInfoProto& value : proto.graph().value_info()) {
    std::map<std::string, std::string> notes = notes_on(value);
    const std::string& kind = notes["pkg.torch.export.graph_signature.InputSpec.kind"];
    if (kind == "PARAMETER") {
      result.origins[value.name()] = Origin::parameter;
    } else if (kind == "BUFFER" || kind == "CONSTANT_TENSOR") {
      result.origins[value.name()] = Origin::buffer;
    }
  }
  // A parameter that was folded away has no note of its own, but the signature still names it.
  onnx::GraphProto& graph = *proto.mutable_graph();
  const auto values = std::move(*graph.mutable_value_info());
  graph.clear_value_info();
  const std::string signature = graph.SerializeAsString();
  if (signature.find("PARAMETER target=") == std::string::npos) return result;
  for (const onnx::ValueInfoProto& value : values) {
    std::istringstream list(notes_on(value)["pkg.onnxscript.optimizer.folded_from"]);
    Names sources;
    for (std::string skipped, name;
         std::getline(list, skipped, '\'') && std::getline(list, name, '\'');) {
      sources.push_back(name);
    }
    const auto is_parameter = [&](const std::string& name) {
      return signature.find("PARAMETER target='" + name + "'") != std::string::npos ||
             signature.find("\n" + name + ": PARAMETER") != std::string::npos;
    };
    if (!sources.empty() && std::ranges::none_of(sources, is_parameter))
      result.origins.emplace(value.name(), Origin::folded);
  }
  return result;
}

}  // namespace tutti::onnx_import
