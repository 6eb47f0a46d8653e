#include "io/onnx/import/restore/adapters.h"

#include <algorithm>
#include <regex>
#include <set>

namespace tutti::onnx_import {
namespace {

/// PEFT keeps what trains under the adapter's name, which is "default" unless one is given.
bool is_adapter(const std::string& name) {
  static const std::regex part(
      R"(\.(default|modules_to_save|(lora|ia3|lokr|hada|vera|trainable_tokens)_\w+)(\.|$))");
  return std::regex_search(name, part) && name.find(".ranknum.") == std::string::npos;
}

}  // namespace

void freeze_base_of_adapters(const OnnxGraph& graph, const std::vector<Role>& roles,
                             const Names& head, Restoration& restoration) {
  const auto has = [](const Role& role, std::string_view part) {
    return role.name.find(part) != std::string::npos;
  };
  const auto adapter = std::ranges::find_if(roles, is_adapter, &Role::name);
  const auto is_from_peft = [&](const Role& role) {
    return has(role, "base_layer.") || has(role, "base_model.model.");
  };
  if (restoration.exporter == Exporter::export_torch || adapter == roles.end() ||
      std::ranges::none_of(roles, is_from_peft))
    return;
  std::set<std::string> wrappers;  // The modules that `get_peft_model` gave, each with its dot.
  for (const Role& role : roles) {
    const size_t end = role.name.find("base_model.model.");
    if (end != std::string::npos && is_adapter(role.name))
      wrappers.insert(role.name.substr(0, end));
  }
  const std::set<std::string> held(restoration.held.begin(), restoration.held.end());
  Names open;
  for (const Role& role : roles) {
    if (role.kind != Role::Kind::weight || is_adapter(role.name) ||
        std::ranges::count(head, role.name) > 0)
      continue;
    const auto holds = [&](const std::string& wrapper) { return role.name.starts_with(wrapper); };
    // What the exporter has computed may come from an adapter.
    const bool is_own = held.contains(role.name) || restoration.exporter == Exporter::other ||
                        std::ranges::any_of(restoration.parts, [&](const auto& part) {
                          return part.second == role.name && !is_adapter(part.first);
                        });
    if (is_own && (has(role, "base_layer.") || std::ranges::any_of(wrappers, holds))) {
      restoration.frozen.push_back(role.name);
    } else if (wrappers.empty() || !is_own) {
      open.push_back(role.name);
    }
  }
  if (open.empty()) return;
  restoration.obstacles.push_back(
      {graph.initializers[adapter->initializer].name, std::move(open),
       "it has PEFT's adapters, and the file does not tell which other weights were frozen; export "
       "it with tutti.export_torch"});
}

}  // namespace tutti::onnx_import
