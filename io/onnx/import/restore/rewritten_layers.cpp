#include "io/onnx/import/restore/rewritten_layers.h"

#include <algorithm>

#include "io/onnx/import/restore/restorer.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

using Parameters = std::vector<const Attached*>;

bool is_rewritten_layer(const OnnxNode& node) {
  return node.is({"Conv", "ConvTranspose", "Gemm"}) && node.inputs.size() >= 2 &&
         aten_call_of(node).result.empty();
}

bool is_rewritten_split(const OnnxNode& node, const Provenance& provenance) {
  return node.is({"Split"}) && !node.inputs.empty() &&
         std::ranges::count(provenance.signature, node.inputs[0], &Attached::name) > 0 &&
         aten_call_of(node).result.empty();
}

/// What its call named a node's result. The graph's outputs may have been renamed since.
std::string result_name(const OnnxNode& node, const OnnxGraph& graph,
                        const Provenance& provenance) {
  for (size_t i = 0; i < std::min(graph.outputs.size(), provenance.results.size()); ++i) {
    if (graph.outputs[i].name == node.outputs[0]) return provenance.results[i];
  }
  return node.outputs[0];
}

std::string without_digits(std::string name) {
  std::erase_if(name, [](char letter) { return letter >= '0' && letter <= '9'; });
  return name;
}

/// How many modules deep two names agree: 2 for "a.b.c" and "a.b.d".
int64_t shared_depth(const std::string& first, const std::string& second) {
  const std::string a = first + ".";
  const std::string b = second + ".";
  return std::count(a.begin(), std::ranges::mismatch(a, b).in1, '.');
}

class RewrittenLayerFinder {
 public:
  RewrittenLayerFinder(const OnnxGraph& graph, const Provenance& provenance,
                       const std::set<std::string>& mentioned)
      : graph_(graph), provenance_(provenance), mentioned_(mentioned), index_(graph) {}

  RewrittenLayers run() {
    std::map<std::string, std::vector<const OnnxNode*>> by_weight;
    for (const OnnxNode& node : graph_.nodes) {
      if (is_rewritten_split(node, provenance_)) add_split(node);
      if (!is_rewritten_layer(node)) continue;
      by_weight[node.inputs[1]].push_back(&node);
      found_.hide_batch_norm |= hides_batch_norm(node, graph_, provenance_);
    }
    for (const auto& [weight, layers] : by_weight) {
      const Attached* stored = parameter(weight);
      const Parameters copies = stored != nullptr ? copies_of(*stored) : Parameters();
      for (size_t i = 0; i < layers.size(); ++i) {
        const Attached* own = enclosed_copy(*layers[i], copies);
        // Layers that were cloned run in the order in which they were made.
        if (own == nullptr && copies.size() == layers.size()) own = copies[i];
        if (own != nullptr) add_call(*layers[i], *own);
        if (own == nullptr || index_.readers_of(weight).size() != copies.size())
          found_.doubtful = layers[i];
      }
    }
    return std::move(found_);
  }

 private:
  const Attached* parameter(const std::string& name) const {
    const auto found = std::ranges::find(provenance_.signature, name, &Attached::name);
    return found != provenance_.signature.end() && found->is_parameter ? &*found : nullptr;
  }

  /// The parameters that layers without notes may read as this one. Of equal tensors the exporter
  /// keeps the first, and a clone's name differs only by its number.
  Parameters copies_of(const Attached& stored) const {
    Parameters copies;
    const std::string pattern = without_digits(stored.name);
    for (const Attached& other : provenance_.signature) {
      if (&other > &stored && other.is_parameter && !mentioned_.contains(other.name) &&
          without_digits(other.name) == pattern) {
        copies.push_back(&other);
      }
    }
    const bool has_layer = std::ranges::any_of(index_.readers_of(stored.name), [&](const Use& use) {
      return std::ranges::count(aten_call_of(*use.node).arguments, "%" + stored.placeholder) > 0;
    });
    if (copies.empty() || !has_layer) copies.insert(copies.begin(), &stored);
    return copies;
  }

  /// The one copy that is nearest to the module around the nodes before and after a layer.
  const Attached* enclosed_copy(const OnnxNode& layer, const Parameters& copies) const {
    if (copies.size() < 2) return copies.empty() ? nullptr : copies[0];
    const OnnxNode* maker = index_.maker_of(layer.inputs[0]);
    const Uses& readers = index_.readers_of(layer.outputs[0]);
    if (maker == nullptr || readers.empty()) return nullptr;
    const std::string before = aten_call_of(*maker).module;
    const std::string after = aten_call_of(*readers[0].node).module;
    const auto depth = [&](const Attached* copy) {
      return std::min(shared_depth(copy->name, before), shared_depth(copy->name, after));
    };
    const Attached* nearest = std::ranges::max(copies, {}, depth);
    return std::ranges::count(copies, depth(nearest), depth) == 1 ? nearest : nullptr;
  }

  const Attached* bias_beside(const Attached& weight) const {
    constexpr std::string_view kWeight = "weight";
    if (!weight.name.ends_with(kWeight)) return nullptr;
    return parameter(weight.name.substr(0, weight.name.size() - kWeight.size()) + "bias");
  }

  void add_call(const OnnxNode& layer, const Attached& weight) {
    // `mm` takes its weight as the node does, whether or not that transposes it.
    AtenCall call{.result = result_name(layer, graph_, provenance_),
                  .op = layer.is({"Gemm"}) ? "mm" : "convolution",
                  .arguments = {"%" + layer.inputs[0], "%" + weight.placeholder},
                  .module = owner_of(weight.name)};
    const Attached* bias = bias_beside(weight);
    if (bias != nullptr) {
      call.arguments.push_back("%" + bias->placeholder);
    } else if (layer.inputs.size() > 2) {
      call.arguments.push_back("%" + layer.inputs[2]);
    }
    const bool is_own_result =
        call.result.starts_with("conv") ||
        is_among(without_number(call.result), {"linear", "addmm", "getitem"});
    if (!is_own_result || (bias == nullptr && !hides_batch_norm(layer, graph_, provenance_)))
      found_.doubtful = &layer;
    found_.calls[&layer] = std::move(call);
  }

  /// The parameter has the stored one's last name, in the module that reads the pieces.
  void add_split(const OnnxNode& split) {
    // All that two clones compute from the same input may have been merged along with it.
    found_.doubtful = &split;
    for (const std::string& piece : split.outputs) {
      for (const Use& use : index_.readers_of(piece)) {
        const std::string module = aten_call_of(*use.node).module;
        const Attached* own = parameter(member_of(module, leaf_of(split.inputs[0])));
        if (own == nullptr || mentioned_.contains(own->name)) continue;
        found_.calls[&split] = {.result = split.outputs[0],
                                .op = "split",
                                .arguments = {"%" + own->placeholder},
                                .module = module};
        return;
      }
    }
  }

  const OnnxGraph& graph_;
  const Provenance& provenance_;
  const std::set<std::string>& mentioned_;
  UseIndex index_;
  RewrittenLayers found_;
};

}  // namespace

void separate_splits(OnnxGraph& graph, const Provenance& provenance) {
  std::map<std::string, const OnnxNode*> splits;  // By each of their pieces.
  for (const OnnxNode& node : graph.nodes) {
    if (!is_rewritten_split(node, provenance)) continue;
    for (const std::string& piece : node.outputs) splits[piece] = &node;
  }
  std::map<const OnnxNode*, std::string> first_modules;
  std::map<std::string, OnnxNode> copies;
  for (OnnxNode& reader : graph.nodes) {
    for (std::string& input : reader.inputs) {
      const auto found = splits.find(input);
      if (found == splits.end()) continue;
      const std::string module = aten_call_of(reader).module;
      if (first_modules.emplace(found->second, module).first->second == module) continue;
      const std::string suffix = "/" + module;
      input += suffix;
      OnnxNode copy = *found->second;
      for (std::string& piece : copy.outputs) piece += suffix;
      const std::string name = copy.name = copy.outputs[0];
      copies.emplace(name, std::move(copy));
    }
  }
  for (auto& [name, copy] : copies) graph.nodes.push_back(std::move(copy));
}

RewrittenLayers find_rewritten_layers(const OnnxGraph& graph, const Provenance& provenance,
                                      const std::set<std::string>& mentioned) {
  return RewrittenLayerFinder(graph, provenance, mentioned).run();
}

// A batch norm's call gives a tuple, of which `getitem` takes the first.
bool hides_batch_norm(const OnnxNode& node, const OnnxGraph& graph, const Provenance& provenance) {
  const auto is_mean = [](const Attached& held) { return leaf_of(held.name) == "running_mean"; };
  return is_rewritten_layer(node) && result_name(node, graph, provenance).starts_with("getitem") &&
         std::ranges::any_of(provenance.signature, is_mean);
}

}  // namespace tutti::onnx_import
