// `tutti.export_torch` folds and merges nothing, and records in the file's metadata what ONNX has
// no way to say about a module. python/tutti/export/record.py writes the record.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/base/error.h"
#include "io/data/dataset/setting_json.h"
#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {
namespace {

Setting parse_module_record(const std::string& json) {
  Setting record = parse_setting(json, kModuleRecordKey);
  if (record["version"].integer() != 1) {
    throw InputError(fmt::format("a newer export_torch wrote it, in version {}; upgrade tutti",
                                 record["version"].text()));
  }
  return record;
}

std::map<std::string, Shape> limits_in(const Setting& record) {
  std::map<std::string, Shape> largest;
  for (const std::string& input : record["largest"].keys())
    largest[input] = record["largest"][input].integers();
  return largest;
}

}  // namespace

std::map<std::string, Shape> recorded_limits(const OnnxModel& model) {
  const auto record = model.metadata.find(kModuleRecordKey);
  if (record == model.metadata.end()) return {};
  return limits_in(parse_module_record(record->second));
}

// Beyond these sizes the source model takes another path than the one that was traced.
void require_within(const std::map<std::string, Shape>& largest, const Port& port,
                    const Tensor& x) {
  const auto found = largest.find(port.name);
  if (found == largest.end()) return;
  const Shape& sizes = found->second;
  for (size_t axis = 0; axis < std::min(sizes.size(), x.shape().size()); ++axis) {
    if (sizes[axis] == 0 || x.shape()[axis] <= sizes[axis]) continue;
    throw InputError(
        fmt::format("the input '{}' is {}, and its export holds only for sizes up to {} on axis "
                    "{}; shorten it, or export with such an example",
                    port.name, to_string(x.type()), sizes[axis], axis));
  }
}

void restore_module_record(Restorer& restorer, const std::string& json) {
  const Setting record = parse_module_record(json);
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
  result.largest = limits_in(record);

  const Names listed = texts_of(record["detached"]);
  const std::set<std::string> detached(listed.begin(), listed.end());
  const Setting* recorded = record.find("clamps");
  const Names clamps = recorded != nullptr ? texts_of(*recorded) : Names();
  for (OnnxNode& node : restorer.graph().nodes) {
    node.stops_gradient = node.is({"Identity"}) && detached.contains(node.outputs.at(0));
    if (recorded == nullptr || !node.is({"Clip", "Max", "Min"})) continue;
    const bool is_clamp = std::ranges::count(clamps, node.outputs.at(0)) > 0;
    if (is_clamp || node.is({"Clip"})) node.passes_at_bound = is_clamp;
  }
}

}  // namespace tutti::onnx_import
