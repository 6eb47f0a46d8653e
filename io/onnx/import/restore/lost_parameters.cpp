#include "io/onnx/import/restore/lost_parameters.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>
#include <numeric>

#include "io/onnx/import/restore/call_arguments.h"

namespace tutti::onnx_import {
namespace {

/// Whether two names differ in one part alone, as heads.0.norm.bias and heads.1.norm.bias do.
bool are_siblings(const std::string& first, const std::string& second) {
  const auto parts_of = [](const std::string& name) {
    Names parts;
    return boost::algorithm::split(parts, name, [](char letter) { return letter == '.'; });
  };
  const Names a = parts_of(first);
  const Names b = parts_of(second);
  return a.size() == b.size() && std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus(),
                                                    std::not_equal_to()) == 1;
}

bool is_arithmetic(const std::string& result) {
  return is_among(without_number(result),
                  {"add", "sub", "mul", "div", "pow", "addcmul", "addcdiv"});
}

/// Whether its name is none of those that unused layers and learnt vectors have.
bool may_be_number(const std::string& parameter) {
  const auto words = {"weight", "bias", "mask", "token", "emb", "proj", "logit", "table"};
  return std::ranges::none_of(words, [leaf = leaf_of(parameter)](const char* word) {
    return leaf.find(word) != std::string::npos;
  });
}

/// The module that calls a parameter's own, past any list that holds that.
std::string caller_of(const std::string& parameter) {
  std::string module = owner_of(parameter);
  while (!module.empty() && leaf_of(module).find_first_not_of("0123456789") == std::string::npos)
    module = owner_of(module);
  return owner_of(module);
}

bool lies_within(const std::string& module, const std::string& outer) {
  return outer.empty() || module == outer || module.starts_with(outer + ".");
}

}  // namespace

LostParameters::LostParameters(const OnnxGraph& graph, const NotedGraph& noted,
                               const Provenance& provenance)
    : graph_(graph), noted_(noted) {
  for (const Attached& tensor : provenance.signature) attached_["%" + tensor.placeholder] = &tensor;
  for (const Port& input : graph.inputs) varying_.insert(input.name);
  std::map<std::string, std::vector<const OnnxNode*>> calls;
  for (const OnnxNode& node : graph.nodes) {
    const auto varies = [&](const std::string& name) { return varying_.contains(name); };
    if (!node.is({"Shape", "Size"}) &&
        (std::ranges::any_of(node.inputs, varies) || !parameters_of(node).empty()))
      varying_.insert(node.outputs.begin(), node.outputs.end());
    if (!call_of(&node).result.empty()) calls[call_of(&node).result].push_back(&node);
  }
  for (const auto& [result, nodes] : calls) note_readings(nodes);
  for (size_t i = 0; i < std::min(graph.outputs.size(), provenance.results.size()); ++i) {
    const OnnxNode* maker = noted.index.maker_of(graph.outputs[i].name);
    if (maker == nullptr) continue;
    // An output keeps its name, whichever call makes it now.
    const bool is_lost =
        !call_of(maker).result.empty() && call_of(maker).result != provenance.results[i];
    readings_[maker->is({"Identity"}) ? maker->inputs[0] : graph.outputs[i].name].push_back(
        {provenance.results[i], &graph.nodes.back(), is_lost});
  }
}

// An input that the call does not name has taken the place of one that is gone.
void LostParameters::note_readings(const std::vector<const OnnxNode*>& nodes) {
  const AtenCall& call = call_of(nodes[0]);
  Names unread = values_in(call.arguments);
  Names inputs;
  for (const OnnxNode* node : nodes) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      const std::string& input = node->inputs[i];
      const std::string& result = call_of(noted_.index.maker_of(input)).result;
      if (!varying_.contains(input) || result == call.result) continue;
      inputs.push_back(input);
      auto read = std::ranges::find(unread, argument_for(*node, i, call));
      if (read == unread.end()) read = std::ranges::find(unread, "%" + input);
      if (read == unread.end()) read = std::ranges::find(unread, "%" + result);
      if (read == unread.end())
        read = std::ranges::find_if(unread, [&](const auto& name) { return is_lost(name); });
      if (read == unread.end()) continue;
      readings_[input].push_back({read->substr(1), node, is_lost(*read)});
      unread.erase(read);
    }
  }
  // Equal operands of a stack share the node that gives them their new axis.
  if (!call.op.ends_with("stack")) return;
  for (const std::string& argument : unread) {
    for (const std::string& input : is_lost(argument) ? inputs : Names())
      readings_[input].push_back({argument.substr(1), nodes.back(), true});
  }
}

std::vector<Obstacle> LostParameters::find(const Names& unplaced) const {
  std::vector<Obstacle> obstacles;
  for (const auto& [value, readings] : readings_) {
    const OnnxNode* maker = noted_.index.maker_of(value);
    std::optional<std::string> problem = find_dropped(value, readings, unplaced);
    if (!problem && maker != nullptr) problem = find_merged(*maker, readings, unplaced);
    if (!problem) continue;
    obstacles.push_back({maker != nullptr ? value : readings[0].node->outputs[0],
                         {},
                         fmt::format("the exporter {}; {}", *problem, kExportUnoptimised)});
  }
  return obstacles;
}

std::optional<std::string> LostParameters::find_dropped(const std::string& value,
                                                        const Readings& readings,
                                                        const Names& unplaced) const {
  for (const Reading& reading : readings) {
    // An input may only have been renamed.
    const OnnxNode* maker = noted_.index.maker_of(value);
    if (!reading.is_lost || (maker == nullptr && !is_arithmetic(reading.name))) continue;
    // A lost dropout or view hides the name of the call before it.
    const auto fits = [&](const std::string& parameter) {
      const bool is_table = parameter.ends_with("embeddings.weight");
      return ((is_arithmetic(reading.name) && !is_table) || may_be_number(parameter)) &&
             (lies_within(call_of(reading.node).module, caller_of(parameter)) ||
              lies_within(call_of(maker).module, caller_of(parameter)));
    };
    if (const auto lost = std::ranges::find_if(unplaced, fits); lost != unplaced.end())
      return fmt::format("seems to have optimised the parameter '{}' away", *lost);
  }
  return std::nullopt;
}

std::optional<std::string> LostParameters::find_merged(const OnnxNode& maker,
                                                       const Readings& readings,
                                                       const Names& unplaced) const {
  std::set<std::string> names;
  for (const Reading& reading : readings) names.insert(reading.name);
  if (names.size() < 2) return std::nullopt;
  std::multiset<std::string> ops;
  for (const std::string& name : names) ops.insert(without_number(name));
  const std::string& result = call_of(&maker).result;
  const bool is_twin =
      ops.count(without_number(maker.outputs[0])) > 1 || ops.count(without_number(result)) > 1;
  const auto is_number = [&](const Stored& stored) {
    return std::ranges::count(maker.inputs, stored.name) > 0 && stored.data().count() == 1;
  };
  if (const Names own = parameters_of(maker);
      is_arithmetic(result) && !own.empty() && std::ranges::any_of(graph_.initializers, is_number))
    return fmt::format("may have merged '{}' with a number that it only starts equal to", own[0]);

  // Names of different ops may be only a tensor and its dropout, which inference leaves out.
  const bool repeats_an_op = std::set(ops.begin(), ops.end()).size() < ops.size();
  const OnnxNode* last = std::ranges::max(readings, {}, &Reading::node).node;
  for (const OnnxNode* layer : layers_before(maker, repeats_an_op)) {
    for (const std::string& kept : parameters_of(*layer)) {
      const auto lost = std::ranges::find_if(unplaced, [&](const std::string& name) {
        return are_siblings(kept, name) ||
               (is_twin && layer == &maker && leaf_of(kept) == leaf_of(name));
      });
      if (lost == unplaced.end() || !may_have_twin(*layer, last)) continue;
      return fmt::format(
          "seems to have merged the layer of '{}' with one that starts equal, since the file lacks "
          "parameters such as '{}'",
          kept, *lost);
    }
  }
  return std::nullopt;
}

const AtenCall& LostParameters::call_of(const OnnxNode* node) const {
  return noted_call(node, noted_);
}

bool LostParameters::is_lost(const std::string& argument) const {
  return !noted_.survivors.contains(argument) && !attached_.contains(argument) &&
         !argument.starts_with("%sym_size");
}

Names LostParameters::parameters_of(const OnnxNode& node) const {
  Names names;
  for (const std::string& argument : values_in(call_of(&node).arguments)) {
    const auto tensor = attached_.find(argument);
    if (tensor != attached_.end() && tensor->second->is_parameter)
      names.push_back(tensor->second->name);
  }
  return names;
}

std::vector<const OnnxNode*> LostParameters::layers_before(const OnnxNode& last,
                                                           bool takes_all) const {
  std::vector<const OnnxNode*> layers;
  std::set<const OnnxNode*> seen{nullptr, &last};
  std::vector<const OnnxNode*> queue{&last};
  for (size_t i = 0; i < queue.size(); ++i) {
    const OnnxNode* node = queue[i];
    const bool is_layer = !parameters_of(*node).empty();
    if (is_layer) layers.push_back(node);
    if (node->is({"Shape", "Size"}) || (is_layer && !takes_all)) continue;
    for (const std::string& input : node->inputs) {
      if (const OnnxNode* maker = noted_.index.maker_of(input); seen.insert(maker).second)
        queue.push_back(maker);
    }
  }
  return layers;
}

// Calls are named linear, linear_1 and so on in the order in which they ran. Those under no_grad
// or autocast are numbered apart.
bool LostParameters::may_have_twin(const OnnxNode& layer, const OnnxNode* before) const {
  const std::string op = without_number(call_of(&layer).result);
  std::set<std::string> results;
  const OnnxNode* latest = &layer;
  for (const OnnxNode& node : graph_.nodes) {
    if (call_of(&node).is_in_context) return true;
    if (without_number(call_of(&node).result) != op) continue;
    results.insert(call_of(&node).result);
    latest = &node;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!results.contains(i == 0 ? op : fmt::format("{}_{}", op, i))) return true;
  }
  return latest < before;
}

}  // namespace tutti::onnx_import
