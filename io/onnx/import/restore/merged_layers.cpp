#include "io/onnx/import/restore/merged_layers.h"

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

class MergeFinder {
 public:
  MergeFinder(const OnnxGraph& graph, const NotedGraph& noted, const Provenance& provenance)
      : noted_(noted) {
    for (const Attached& tensor : provenance.signature) attached_["%" + tensor.placeholder] = &tensor;
    for (const OnnxNode& node : graph.nodes) note_readings(node);
    for (size_t i = 0; i < std::min(graph.outputs.size(), provenance.results.size()); ++i) {
      const OnnxNode* maker = noted.index.maker_of(graph.outputs[i].name);
      const bool is_copy = maker != nullptr && maker->is({"Identity"});
      readings_[is_copy ? maker->inputs[0] : graph.outputs[i].name].insert(provenance.results[i]);
    }
  }

  std::vector<MergedLayer> run(const Names& unplaced) const {
    std::vector<MergedLayer> found;
    for (const auto& [value, names] : readings_) {
      const OnnxNode* maker = noted_.index.maker_of(value);
      if (maker == nullptr || names.size() < 2) continue;
      std::multiset<std::string> ops;
      for (const std::string& name : names) ops.insert(without_number(name));
      // Names of different ops may be only a tensor and its dropout, which inference leaves out.
      const bool has_twins = std::set(ops.begin(), ops.end()).size() < ops.size();
      const bool is_own_twin =
          ops.count(without_number(value)) > 1 || ops.count(without_number(call_of(*maker).result)) > 1;
      const Names own = is_own_twin ? parameters_of(*maker) : Names();
      for (const std::string& kept : parameters_before(*maker, has_twins)) {
        const auto fits = [&](const std::string& lost) {
          return are_siblings(kept, lost) ||
                 (leaf_of(kept) == leaf_of(lost) && std::ranges::count(own, kept) > 0);
        };
        if (const auto lost = std::ranges::find_if(unplaced, fits); lost != unplaced.end()) {
          found.push_back({value, kept, *lost});
          break;
        }
      }
    }
    return found;
  }

 private:
  const AtenCall& call_of(const OnnxNode& node) const { return noted_.calls.at(&node); }

  /// An input that the call does not name has taken the place of one that is gone.
  void note_readings(const OnnxNode& node) {
    const AtenCall& call = call_of(node);
    Names arguments = values_in(call.arguments);
    for (const std::string& input : node.inputs) {
      const OnnxNode* maker = noted_.index.maker_of(input);
      if (maker == nullptr || call_of(*maker).result == call.result) continue;
      auto read = std::ranges::find_if(arguments, [&](const std::string& argument) {
        return argument == "%" + input || argument == "%" + call_of(*maker).result;
      });
      if (read == arguments.end()) {
        read = std::ranges::find_if(arguments, [&](const std::string& argument) {
          return !noted_.survivors.contains(argument) && !attached_.contains(argument) &&
                 !argument.starts_with("%sym_size");
        });
      }
      if (read == arguments.end()) continue;
      readings_[input].insert(read->substr(1));
      arguments.erase(read);
    }
  }

  Names parameters_of(const OnnxNode& node) const {
    Names names;
    for (const std::string& argument : values_in(call_of(node).arguments)) {
      const auto tensor = attached_.find(argument);
      if (tensor != attached_.end() && tensor->second->is_parameter)
        names.push_back(tensor->second->name);
    }
    return names;
  }

  /// Those that a node's result depends on, the nearest first: all, or of each path's last layer.
  Names parameters_before(const OnnxNode& last, bool takes_all) const {
    Names all;
    std::set<const OnnxNode*> seen{nullptr, &last};
    std::vector<const OnnxNode*> queue{&last};
    for (size_t i = 0; i < queue.size(); ++i) {
      const OnnxNode& node = *queue[i];
      const Names own = parameters_of(node);
      all.insert(all.end(), own.begin(), own.end());
      if (node.is({"Shape", "Size"}) || (!own.empty() && !takes_all)) continue;
      for (const std::string& input : node.inputs) {
        if (const OnnxNode* maker = noted_.index.maker_of(input); seen.insert(maker).second)
          queue.push_back(maker);
      }
    }
    return all;
  }

  const NotedGraph& noted_;
  std::map<std::string, const Attached*> attached_;          ///< By "%placeholder".
  std::map<std::string, std::set<std::string>> readings_;  ///< What calls name each value.
};

}  // namespace

std::vector<MergedLayer> find_merged_layers(const OnnxGraph& graph, const NotedGraph& noted,
                                            const Provenance& provenance, const Names& unplaced) {
  if (unplaced.empty()) return {};
  return MergeFinder(graph, noted, provenance).run(unplaced);
}

}  // namespace tutti::onnx_import
