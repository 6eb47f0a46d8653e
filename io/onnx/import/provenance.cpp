#include "io/onnx/import/provenance.h"

#include <algorithm>
#include <boost/algorithm/string/finder.hpp>
#include <boost/algorithm/string/iter_find.hpp>
#include <charconv>
#include <set>
#include <sstream>

#include "io/onnx/format/protobuf.h"

namespace tutti::onnx_import {
namespace {

// The numbers of `metadata_props`, which are newer than Debian's ONNX classes.
constexpr int kValueNotes = 4;
constexpr int kNodeNotes = 9;
constexpr int kGraphNotes = 16;

constexpr const char* kStackTrace = "pkg.torch.onnx.stack_trace";
/// What stands for a stack trace that showed `AtenCall::is_in_context`.
constexpr const char* kInContext = "tutti.in_context";

using Notes = std::map<std::string, std::string>;

Notes notes_on(const google::protobuf::MessageLite& message, int field) {
  Notes notes;
  for (const std::string& bytes : field_of(message, field)) {
    if (onnx::StringStringEntryProto note; note.ParseFromString(bytes))
      notes[note.key()] = note.value();
  }
  return notes;
}

/// The body of a block under `no_grad` or `autocast` is traced again from generated code.
bool shows_context(const std::string& trace) {
  return trace.starts_with("File \"<eval_with_key>") &&
         trace.find("= torch.ops.aten.") != std::string::npos;
}

/// What follows the first `open` up to the next `close`, or nothing.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  const size_t start = text.find(open);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + open.size());
  return text.substr(0, text.find(close));
}

/// The strings of a Python list.
Names quoted_in(const std::string& list) {
  std::istringstream text(list);
  Names words;
  for (std::string skipped, word;
       std::getline(text, skipped, '\'') && std::getline(text, word, '\'');) {
    words.push_back(word);
  }
  return words;
}

/// Reads lines such as "p_fc_weight: PARAMETER target='fc.weight'".
std::vector<Attached> signature_in(const Notes& notes) {
  std::vector<Attached> signature;
  for (const auto& [key, text] : notes) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      const std::string_view kind = between(line, ": ", " target='");
      if (!is_among(kind, {"PARAMETER", "BUFFER", "CONSTANT_TENSOR"})) continue;
      signature.push_back({line.substr(0, line.find(':')),
                           std::string(between(line, "target='", "'")), kind == "PARAMETER",
                           kind == "PARAMETER" || line.ends_with("persistent=True")});
    }
  }
  return signature;
}

/// Reads lines such as "div: USER_OUTPUT".
Names results_in(const Notes& notes) {
  Names results;
  for (const auto& [key, text] : notes) {
    std::istringstream lines(text);
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with(": USER_OUTPUT")) results.push_back(line.substr(0, line.find(':')));
    }
  }
  return results;
}

/// 2 and 10 for "2.10.0+cpu".
std::pair<int, int> release_of(const std::string& version) {
  std::pair<int, int> release;
  const char* end = version.data() + version.size();
  const char* dot = std::from_chars(version.data(), end, release.first).ptr;
  if (dot != end) std::from_chars(dot + 1, end, release.second);
  return release;
}

Exporter exporter_named(const std::string& producer) {
  if (producer == "pytorch") return Exporter::torchscript;
  if (producer == "tutti") return Exporter::tutti;
  return is_among(producer, {"tf2onnx", "keras2onnx"}) ? Exporter::tensorflow : Exporter::other;
}

}  // namespace

Provenance provenance_of(const OnnxModel& model) {
  onnx::ModelProto proto;
  reparse(model.source, proto);
  const bool is_strict = proto.producer_name() == "pytorch" &&
                         release_of(proto.producer_version()) >= std::pair(2, 14);
  if (model.metadata.contains(kModuleRecordKey)) return {Exporter::export_torch, is_strict};
  Provenance result{.exporter = exporter_named(proto.producer_name()),
                    .has_strict_clamps = is_strict,
                    .signature = signature_in(notes_on(proto.graph(), kGraphNotes)),
                    .results = results_in(notes_on(proto.graph(), kGraphNotes))};
  if (!result.signature.empty()) result.exporter = Exporter::dynamo;
  std::set<std::string> parameters;
  for (const Attached& tensor : result.signature) {
    if (tensor.is_parameter) parameters.insert({tensor.name, tensor.placeholder});
  }
  const auto is_parameter = [&](const std::string& name) { return parameters.contains(name); };
  for (const onnx::ValueInfoProto& value : proto.graph().value_info()) {
    Notes notes = notes_on(value, kValueNotes);
    const std::string& kind = notes["pkg.torch.export.graph_signature.InputSpec.kind"];
    const Names sources = quoted_in(notes["pkg.onnxscript.optimizer.folded_from"]);
    if (!sources.empty()) result.folded_from[value.name()] = sources;
    if (kind == "PARAMETER") {
      result.origins[value.name()] = Origin::parameter;
    } else if (kind == "BUFFER" || kind == "CONSTANT_TENSOR") {
      result.origins[value.name()] = Origin::buffer;
    } else if (!parameters.empty() && !sources.empty() &&
               std::ranges::none_of(sources, is_parameter)) {
      result.origins[value.name()] = Origin::folded;
    }
  }
  return result;
}

Names items_of(std::string_view list) {
  Names items(1);
  int depth = 0;
  for (const char letter : list) {
    const bool opens = letter == '[' || letter == '(';
    if ((letter == ']' || letter == ')') && --depth == 0) break;
    if (letter == ',' && depth == 1) {
      items.emplace_back();
    } else if (letter != ' ' && depth > 0) {
      items.back() += letter;
    }
    if (opens) ++depth;
  }
  if (items.back().empty()) items.pop_back();
  return items;
}

// A note reads "%add_1 : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args =
// (%x, %p_bias), kwargs = {})".
AtenCall aten_call_of(const OnnxNode& node) {
  onnx::NodeProto proto;
  reparse(node.source, proto);
  Notes notes = notes_on(proto, kNodeNotes);
  const std::string& text = notes["pkg.torch.onnx.fx_node"];
  const Names scopes = quoted_in(notes["pkg.torch.onnx.name_scopes"]);
  const std::string& stack = notes[kStackTrace];
  Names frames;
  return {.result = std::string(between(text, "%", " ")),
          .op = std::string(between(text, "torch.ops.aten.", ".")),
          .arguments = items_of(between(text, "(args = ", ", kwargs")),
          .module = scopes.size() > 1 ? scopes.end()[-2] : "",
          .is_in_context = notes.contains(kInContext) || shows_context(stack),
          .frames = boost::algorithm::iter_split(frames, stack,
                                                 boost::algorithm::first_finder("File \""))};
}

std::string module_of(const OnnxNode& node) {
  if (!node.name.starts_with('/')) return "";
  std::istringstream steps(node.name.substr(1, node.name.rfind('/')));
  std::string path;
  std::string outer;
  for (std::string step; std::getline(steps, step, '/'); outer = step) {
    path += step.starts_with(outer + ".") ? step.substr(outer.size())
                                          : (path.empty() ? "" : ".") + step;
  }
  return path;
}

bool is_anonymous(const std::string& name) {
  return name.starts_with("onnx::") || name.starts_with("val_") ||
         name.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace tutti::onnx_import

namespace tutti {

// PyTorch's older exporter writes its stack traces as doc strings, and the newer one as notes.
void remove_source_traces(onnx::GraphProto& graph) {
  using onnx_import::kNodeNotes;
  // tf2onnx goes on with the path of the saved model.
  if (graph.doc_string().starts_with("converted from ")) graph.clear_doc_string();
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    node.clear_doc_string();
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) remove_source_traces(*attribute.mutable_g());
    }
    std::vector<std::string> notes = field_of(node, kNodeNotes);
    if (notes.empty()) continue;
    for (std::string& bytes : notes) {
      onnx::StringStringEntryProto note;
      if (!note.ParseFromString(bytes) || !note.key().ends_with("stack_trace")) continue;
      const bool is_in_context = onnx_import::shows_context(note.value());
      note.set_key(onnx_import::kInContext);
      note.set_value("1");
      bytes = is_in_context ? note.SerializeAsString() : "";
    }
    std::erase(notes, "");
    replace_field(node, kNodeNotes, notes);
  }
}

}  // namespace tutti
