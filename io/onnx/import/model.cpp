#include "io/onnx/import/model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <queue>
#include <ranges>
#include <set>

#include "core/base/error.h"
#include "core/base/overloaded.h"
#include "io/files/checksum.h"
#include "io/files/tensor_file.h"

namespace tutti::onnx_import {
namespace {

constexpr int kNoNode = -1;

Names reads_of(const OnnxNode& node) {
  Names names = node.inputs;
  names.insert(names.end(), node.captures.begin(), node.captures.end());
  std::erase(names, "");
  return names;
}

/// The node that makes each value of a graph.
std::map<std::string, int> makers_of(const OnnxGraph& graph) {
  std::map<std::string, int> makers;
  const auto define = [&](const std::string& name, int node) {
    if (!name.empty() && !makers.emplace(name, node).second) {
      throw InputError(fmt::format("the value '{}' is defined twice", name));
    }
  };
  for (const Port& input : graph.inputs) define(input.name, kNoNode);
  for (const Stored& stored : graph.initializers) define(stored.name, kNoNode);
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) define(name, i);
  }
  return makers;
}

std::string tensor_digest(const LazyTensor& data) {
  Checksum sum;
  write_elements(data, [&](std::string_view bytes) { sum.add(bytes); });
  return fmt::format("{} {}", to_string(data.type()), sum.value());
}

std::string digest(const Attribute& attribute) {
  return std::visit(Overloaded{[](const Tensor& data) { return tensor_digest(data); },
                               [](const std::shared_ptr<const OnnxGraph>& graph) {
                                 return std::to_string(fingerprint(*graph));
                               },
                               [](const Unsupported& other) { return other.what; },
                               [](const auto& plain) { return fmt::format("{}", plain); }},
                    attribute);
}

}  // namespace

bool is_among(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::ranges::find(words, word) != words.end();
}

std::string OnnxNode::label() const {
  return name.empty() ? fmt::format("{}:{}", type, outputs.empty() ? "" : outputs[0]) : name;
}

DType Port::dtype() const {
  if (const auto* other = std::get_if<Unsupported>(&type)) {
    throw InputError(fmt::format("'{}' is {}, which is not supported as an input or an output",
                                 name, other->what));
  }
  return std::get<DType>(type);
}

bool Port::admits(const Shape& given) const {
  const auto fits = [](const Dimension& declared, int64_t size) {
    return !std::holds_alternative<int64_t>(declared) || std::get<int64_t>(declared) == size;
  };
  return !shape || std::ranges::equal(*shape, given, fits);
}

std::string to_string(const Port& port) {
  if (const auto* other = std::get_if<Unsupported>(&port.type)) return other->what;
  if (!port.shape) return fmt::format("{}[...]", name_of(port.dtype()));
  Names sizes;
  for (const Port::Dimension& size : *port.shape) {
    sizes.push_back(std::visit([](const auto& value) { return fmt::format("{}", value); }, size));
    if (sizes.back().empty()) sizes.back() = "?";
  }
  return fmt::format("{}[{}]", name_of(port.dtype()), fmt::join(sizes, ", "));
}

const LazyTensor& Stored::data() const {
  if (const auto* other = std::get_if<Unsupported>(&content)) {
    throw InputError(fmt::format("'{}' is {}, which is not supported", name, other->what));
  }
  return std::get<LazyTensor>(content);
}

Names sort_nodes(OnnxGraph& graph) {
  const std::map<std::string, int> makers = makers_of(graph);
  std::set<std::string> free;
  std::vector<std::vector<int>> readers(graph.nodes.size());
  std::vector<int> waits(graph.nodes.size());
  // Taking the first of the ready nodes leaves a sorted graph as it is.
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int i = 0; i < std::ssize(graph.nodes); ++i) {
    for (const std::string& name : reads_of(graph.nodes[i])) {
      const auto maker = makers.find(name);
      if (maker == makers.end()) {
        free.insert(name);
      } else if (maker->second != kNoNode) {
        readers[maker->second].push_back(i);
        ++waits[i];
      }
    }
    if (waits[i] == 0) ready.push(i);
  }
  std::vector<OnnxNode> sorted;
  while (!ready.empty()) {
    const int next = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[next]));
    for (const int reader : readers[next]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  if (const auto stuck = std::ranges::find_if(waits, std::identity()); stuck != waits.end()) {
    throw InputError(fmt::format("the graph has a cycle, on which the node '{}' depends",
                                 graph.nodes[stuck - waits.begin()].label()));
  }
  graph.nodes = std::move(sorted);
  for (const Port& output : graph.outputs) {
    if (!makers.contains(output.name)) free.insert(output.name);
  }
  return {free.begin(), free.end()};
}

void prune_nodes(OnnxGraph& graph) {
  std::set<std::string> needed;
  for (const Port& output : graph.outputs) needed.insert(output.name);
  const auto is_needed = [&](const std::string& name) { return needed.contains(name); };
  std::vector<OnnxNode> kept;
  for (OnnxNode& node : graph.nodes | std::views::reverse) {
    if (std::ranges::none_of(node.outputs, is_needed)) continue;
    for (std::string& name : reads_of(node)) needed.insert(std::move(name));
    kept.push_back(std::move(node));
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
}

std::map<std::string, int> read_counts(const OnnxGraph& graph) {
  std::map<std::string, int> counts;
  for (const OnnxNode& node : graph.nodes) {
    for (const std::string& name : reads_of(node)) ++counts[name];
  }
  for (const Port& output : graph.outputs) ++counts[output.name];
  return counts;
}

std::string unused_name(const OnnxGraph& graph, const std::string& stem) {
  const std::map<std::string, int> makers = makers_of(graph);
  std::string name = stem;
  for (int i = 1; makers.contains(name); ++i) name = fmt::format("{}_{}", stem, i);
  return name;
}

uint64_t fingerprint(const OnnxGraph& graph) {
  std::string text;
  for (const std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) text += fmt::format("{} {}\n", port.name, to_string(port));
  }
  for (const Stored& stored : graph.initializers) {
    if (const auto* data = std::get_if<LazyTensor>(&stored.content))
      text += fmt::format("{} {}\n", stored.name, tensor_digest(*data));
  }
  for (const OnnxNode& node : graph.nodes) {
    text += fmt::format("{} {} {} {}\n", node.name, node.type, node.inputs, node.outputs);
    for (const auto& [name, value] : node.attributes)
      text += fmt::format("{} {}\n", name, digest(value));
  }
  return checksum(text);
}

}  // namespace tutti::onnx_import
