// `tutti.export_torch` folds and merges nothing, and records in the file's metadata what ONNX has
// no way to say about a module. python/tutti/export/record.py writes the record.

#include <fmt/core.h>

#include <set>

#include "core/base/error.h"
#include "io/data/dataset/setting_json.h"
#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {

void restore_module_record(Restorer& restorer, const std::string& json) {
  const Setting record = parse_setting(json, kModuleRecordKey);
  if (record["version"].integer() != 1) {
    throw InputError(fmt::format("a newer export_torch wrote it, in version {}; upgrade tutti",
                                 record["version"].text()));
  }
  Restoration& result = restorer.result();
  for (const std::string& name : texts_of(record["parameters"]))
    result.findings[name] = Finding::parameter;
  for (const std::string& name : texts_of(record["buffers"]))
    result.findings[name] = Finding::constant;
  result.frozen = texts_of(record["frozen"]);
  result.held = texts_of(record["state_dict"]);
  for (const std::string& name : record["aliases"].keys())
    result.aliases[name] = texts_of(record["aliases"][name]);
  for (const std::string& name : record["counters"].keys())
    result.counters[name] = record["counters"][name].integer();
  for (const std::string& input : record["largest"].keys())
    result.largest[input] = record["largest"][input].integers();

  const Names listed = texts_of(record["detached"]);
  const std::set<std::string> detached(listed.begin(), listed.end());
  for (OnnxNode& node : restorer.graph().nodes)
    node.stops_gradient = node.is({"Identity"}) && detached.contains(node.outputs.at(0));
}

}  // namespace tutti::onnx_import
