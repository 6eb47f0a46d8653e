#include "io/onnx/import/restore/restorer.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/ops/ops.h"
#include "io/onnx/import/restore/copies.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

constexpr int kSliceTakesInputs = 10;

/// The distinct vectors of a tensor along one axis, and which of them stands at each place.
struct Table {
  int axis = 0;
  Shape firsts;
  Shape indices;
};

Table table_along(const Tensor& data, int axis) {
  const Tensor rows = move_axis(data, axis, -1).clone();
  const size_t width = rows.size(-1) * size_of(rows.dtype());
  const std::string_view bytes(reinterpret_cast<const char*>(rows.data()), rows.type().bytes());
  std::unordered_map<std::string_view, int64_t> known;
  Table table{axis};
  for (size_t start = 0; start < bytes.size(); start += width) {
    const auto [entry, is_new] = known.emplace(bytes.substr(start, width), known.size());
    if (is_new) table.firsts.push_back(std::ssize(table.indices));
    table.indices.push_back(entry->second);
  }
  return table;
}

/// For each of ONNX's gates, its place among PyTorch's.
Shape gate_order(const OnnxNode& node) {
  if (node.type == "LSTM") return {0, 3, 1, 2};
  return node.type == "GRU" ? Shape{1, 0, 2} : Shape{0};
}

}  // namespace

int64_t outputs_of(const OnnxNode& layer, const Shape& weight) {
  const bool is_flipped = layer.is({"ConvTranspose"}) ||
                          (layer.is({"Gemm"}) && layer.attribute("transB", int64_t{0}) == 0);
  return is_flipped ? weight[1] * layer.attribute("group", int64_t{1}) : weight[0];
}

std::string owner_of(const std::string& name) {
  const size_t dot = name.rfind('.');
  return dot == std::string::npos ? "" : name.substr(0, dot);
}

std::string leaf_of(const std::string& name) { return name.substr(name.rfind('.') + 1); }

std::string member_of(const std::string& module, const std::string& leaf) {
  return module.empty() ? leaf : module + "." + leaf;
}

std::string without_number(const std::string& name) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool is_numbered = last != std::string::npos && last + 1 < name.size() && name[last] == '_';
  return is_numbered ? name.substr(0, last) : name;
}

Restorer::Restorer(OnnxModel& model, Restoration& result) : model_(model), result_(result) {
  for (const Port& input : graph().inputs) names_.insert(input.name);
  for (const OnnxNode& node : graph().nodes)
    names_.insert(node.outputs.begin(), node.outputs.end());
  for (const Stored& stored : graph().initializers) {
    names_.insert(stored.name);
    const auto* data = std::get_if<LazyTensor>(&stored.content);
    if (data != nullptr && is_floating(data->dtype()) && data->count() > 0)
      data_[stored.name] = *data;
  }
}

LazyTensor Restorer::data_of(const std::string& name) const {
  const auto found = data_.find(name);
  return found != data_.end() ? found->second : LazyTensor();
}

std::vector<Edge> Restorer::stored_edges() const {
  std::vector<Edge> edges;
  for (OnnxNode& node : graph().nodes) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool reads_type = node.is({"Shape", "Size"}) || (node.is({"CastLike"}) && i == 1);
      if (!reads_type && data_.contains(node.inputs[i])) edges.push_back({node, i});
    }
  }
  return edges;
}

std::set<std::string> Restorer::values_read() const {
  std::set<std::string> names;
  for (const auto& [name, count] : read_counts(graph())) names.insert(name);
  for (const OnnxNode& node : added_) names.insert(node.inputs.begin(), node.inputs.end());
  return names;
}

std::string Restorer::unused(const std::string& stem) {
  std::string name = stem;
  for (size_t i = 1; !names_.insert(name).second; i = std::max(i + 1, added_.size()))
    name = fmt::format("{}_{}", stem, i);
  return name;
}

std::string Restorer::store(const std::string& name, const LazyTensor& data,
                            std::optional<Finding> finding) {
  const LazyTensor known = data_of(name);
  const bool is_new = !known.defined() || !are_equal(known, data);
  std::string stored = is_new ? unused(name) : name;
  if (is_new) graph().initializers.push_back({stored, data_[stored] = data});
  if (finding) result_.findings[stored] = *finding;
  return stored;
}

void Restorer::separate(const Edge& edge, const std::string& key, std::optional<Finding> finding) {
  std::string& copy = copies_[edge.value()][key];
  if (copy.empty()) {
    copy = unused(key);
    graph().initializers.push_back({copy, data_[copy] = data_of(edge.value())});
    if (finding) result_.findings[copy] = *finding;
  }
  edge.node.inputs[edge.input] = copy;
}

std::string Restorer::integers(const Shape& values, const Shape& shape) {
  std::string& name = derived_[fmt::format("{} {}", values, shape)];
  if (name.empty()) {
    name = unused("/tutti/integers");
    graph().initializers.push_back({name, Tensor::from(shape, values)});
  }
  return name;
}

std::string Restorer::number(double value) {
  const std::string name = unused("/tutti/number");
  added_.push_back({.type = "Constant",
                    .outputs = {name},
                    .attributes = {{"value_float", value}},
                    .name = name});
  return name;
}

std::string Restorer::derive(const std::string& type, Names inputs,
                             decltype(OnnxNode::attributes) attributes) {
  OnnxNode node{type, std::move(inputs), {}, std::move(attributes)};
  std::string& name =
      derived_[fmt::format("{} {} {}", type, node.inputs, node.attribute("perm", Shape()))];
  if (name.empty()) {
    name = node.name = unused("/tutti/" + type);
    node.outputs = {name};
    added_.push_back(std::move(node));
  }
  return name;
}

void Restorer::rebind(const Edge& edge, const std::string& value) {
  replaced_.emplace(edge.value(), value);
  edge.node.inputs[edge.input] = value;
}

void Restorer::bind(const Edge& edge, const std::string& name, Finding finding) {
  const std::string stored = store(name, data_of(edge.value()), finding);
  if (stored == edge.value()) return;
  if (is_anonymous(edge.value())) return rebind(edge, derive("Identity", {stored}));
  edge.node.inputs[edge.input] = stored;
}

void Restorer::bind_transposed(const Edge& edge, const std::string& name, Finding finding) {
  const LazyTensor data = data_of(edge.value());
  if (data.rank() != 2) return bind(edge, name, finding);
  rebind(edge, derive("Transpose", {store(name, transpose_of(data), finding)}));
}

void Restorer::bind_reshaped(const Edge& edge, const std::string& name, const Shape& shape,
                             Finding finding) {
  const Tensor data = data_of(edge.value()).load();
  if (data.shape() == shape) return bind(edge, name, finding);
  rebind(edge,
         derive("Reshape", {store(name, reshape(data, shape), finding), integers(data.shape())}));
}

bool Restorer::bind_expanded(const Edge& edge, const std::string& name) {
  const Tensor data = data_of(edge.value()).load();
  if (data.rank() < 2 && data.count() > 1) return false;
  const Tensor first = data.rank() > 1 ? slice(data, 0, 0, 1).clone() : data;
  if (!are_equal(broadcast_to(first, data.shape()), data) ||
      (!is_uniform(first) && has_copies(first)))
    return false;
  if (first.shape() == data.shape()) {
    bind(edge, name);
  } else {
    rebind(edge,
           derive("Expand", {store(name, first, Finding::parameter), integers(data.shape())}));
  }
  return true;
}

std::string Restorer::bind_gathered(const Edge& edge, const std::string& name, Finding finding) {
  const Tensor data = data_of(edge.value()).load();
  const auto elements = [&](const Table& table) {
    return std::ssize(table.firsts) * data.size(table.axis);
  };
  std::optional<Table> best;
  for (int axis = data.rank() - 1; axis >= 0; --axis) {
    if (data.size(axis) == 1) continue;
    if (Table table = table_along(data, axis); !best || elements(table) < elements(*best))
      best = std::move(table);
  }
  if (!best || elements(*best) == data.count()) {
    std::string whole = store(name, data, finding);
    bind(edge, whole, finding);
    return whole;
  }
  Shape places = data.shape();
  places.erase(places.begin() + best->axis);
  const Tensor rows = reshape(move_axis(data, best->axis, -1), {-1, data.size(best->axis)});
  const Tensor table = take(rows, 0, Tensor::from({std::ssize(best->firsts)}, best->firsts));
  Shape order(places.size());
  std::iota(order.begin(), order.end(), 0);
  order.insert(order.begin() + best->axis, std::ssize(places));
  std::string stored = store(name, table, finding);
  const std::string looked_up = derive("Gather", {stored, integers(best->indices, places)});
  rebind(edge, derive("Transpose", {looked_up}, {{"perm", order}}));
  return stored;
}

void Restorer::bind_stacked(const std::vector<Edge>& edges, const std::string& name) {
  if (model_.opset < kSliceTakesInputs) return;
  Tensors parts;
  for (const Edge& edge : edges) {
    const LazyTensor data = data_of(edge.value());
    parts.push_back((data.rank() == 2 ? transpose_of(data) : data).load());
  }
  const std::string stored = store(name, concat(parts), Finding::parameter);
  int64_t first = 0;
  for (size_t i = 0; i < edges.size(); ++i) {
    const int64_t end = first + parts[i].size(0);
    const std::string rows = derive("Slice", {stored, integers({first}), integers({end})});
    rebind(edges[i], parts[i].rank() == 2 ? derive("Transpose", {rows}) : rows);
    first = end;
  }
}

// ONNX stacks the directions, orders the gates in its own way, and joins the two biases.
void Restorer::bind_recurrent(const Edge& edge, const std::string& prefix, int layer) {
  const Tensor data = data_of(edge.value()).load();
  const Shape order = gate_order(edge.node);
  const int64_t units = edge.node.attribute("hidden_size", int64_t{0});
  const int64_t rows = std::ssize(order) * units;
  const Names parts = edge.input == 3 ? Names{"bias_ih", "bias_hh"}
                                      : Names{edge.input == 1 ? "weight_ih" : "weight_hh"};
  if (model_.opset < kSliceTakesInputs || data.rank() < 2 || data.size(0) > 2 ||
      data.size(1) != rows * std::ssize(parts)) {
    return bind(edge, fmt::format("{}{}_l{}.folded", prefix, parts[0], layer));
  }
  Names gates;
  for (int64_t direction = 0; direction < data.size(0); ++direction) {
    for (int64_t part = 0; part < std::ssize(parts); ++part) {
      Tensors own(order.size());
      for (int64_t gate = 0; gate < std::ssize(order); ++gate) {
        const int64_t first = (part * rows) + (gate * units);
        own[order[gate]] = slice(select(data, 0, direction), 0, first, first + units);
      }
      const std::string stored = store(
          fmt::format("{}{}_l{}{}", prefix, parts[part], layer, direction > 0 ? "_reverse" : ""),
          concat(own), Finding::parameter);
      for (const int64_t gate : order) {
        gates.push_back(
            derive("Slice", {stored, integers({gate * units}), integers({(gate + 1) * units})}));
      }
    }
  }
  rebind(edge, derive("Reshape",
                      {derive("Concat", gates, {{"axis", int64_t{0}}}), integers(data.shape())}));
}

void Restorer::bind_single_bias(const Edge& edge) {
  const Tensor data = data_of(edge.value()).load();
  if (data.rank() != 2 || data.size(1) % 2 != 0) return;
  // A GRU that resets after its matmul has two biases in Keras too.
  if (edge.node.attribute("linear_before_reset", int64_t{0}) != 0) return;
  const Tensor first = slice(data, 1, 0, data.size(1) / 2).clone();
  const Tensor second = slice(data, 1, data.size(1) / 2, INT64_MAX).clone();
  if (max(abs(second)).item().real() != 0) return;
  // Keras starts an LSTM's forget gate at ones, so zeros may stand for no bias at all.
  const bool may_be_absent = edge.node.type == "LSTM" && max(abs(first)).item().real() == 0;
  const Finding finding = may_be_absent ? Finding::undecided : Finding::parameter;
  rebind(edge, derive("Concat",
                      {store(edge.value() + "/bias", first, finding),
                       store("/tutti/constant", second, Finding::constant)},
                      {{"axis", int64_t{1}}}));
}

void Restorer::replace(const Edge& edge, const std::string& name, const LazyTensor& data,
                       Finding finding) {
  if (name == edge.value()) {
    std::ranges::find(graph().initializers, name, &Stored::name)->content = data_[name] = data;
    result_.findings[name] = finding;
    return;
  }
  dropped_.insert(edge.value());
  edge.node.inputs[edge.input] = store(name, data, finding);
}

void Restorer::drop(const Edge& edge) {
  dropped_.insert(edge.value());
  edge.node.inputs.resize(edge.input);
}

void Restorer::append(OnnxNode& node, const std::string& type, Names inputs,
                      decltype(OnnxNode::attributes) attributes) {
  const std::string own = unused("/tutti/" + node.type);
  inputs.insert(inputs.begin(), own);
  added_.push_back({.type = type,
                    .inputs = std::move(inputs),
                    .outputs = {std::exchange(node.outputs[0], own)},
                    .attributes = std::move(attributes),
                    .name = unused("/tutti/" + type)});
}

void Restorer::stop_gradient(const Edge& edge) {
  const std::string name = unused("/tutti/detach");
  added_.push_back({.type = "Identity",
                    .inputs = {edge.value()},
                    .outputs = {name},
                    .name = name,
                    .stops_gradient = true});
  edge.node.inputs[edge.input] = name;
}

// What now stands for an initialiser takes over its name, which `fold_back` and people rely on.
void Restorer::finish() {
  std::ranges::move(added_, std::back_inserter(graph().nodes));
  const std::map<std::string, int> reads = read_counts(graph());
  std::map<std::string, std::string> renamed;
  std::set<std::string> gone = dropped_;
  std::erase_if(gone, [&](const std::string& name) { return reads.contains(name); });
  for (const auto& [initializer, value] : replaced_) {
    if (reads.contains(initializer)) continue;
    gone.insert(initializer);
    if (renamed.emplace(value, initializer).second) result_.unfolded.push_back(initializer);
  }
  std::erase_if(graph().initializers,
                [&](const Stored& stored) { return gone.contains(stored.name); });
  for (OnnxNode& node : graph().nodes) {
    for (Names* names : {&node.inputs, &node.outputs}) {
      for (std::string& name : *names) {
        if (const auto found = renamed.find(name); found != renamed.end()) name = found->second;
      }
    }
  }
  sort_nodes(graph());
}

}  // namespace tutti::onnx_import
