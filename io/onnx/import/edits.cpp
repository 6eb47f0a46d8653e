#include "io/onnx/import/edits.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "autograd/layer_axes.h"
#include "core/base/error.h"
#include "io/onnx/format/builder.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

Shape probe_shape(const Port& port, size_t place, TensorTypes samples, int64_t batch) {
  // Fields usually come in the order of the inputs.
  if (place < samples.size()) std::swap(samples[0], samples[place]);
  for (const TensorType& sample : samples) {
    Shape shape = joined({batch}, sample.shape);
    if (is_floating(sample.dtype) == is_floating(port.dtype()) && port.admits(shape)) return shape;
  }
  if (!port.shape) {
    throw InputError(
        fmt::format("the input '{}' has no shape, and no data gives it one", port.name));
  }
  const int64_t usual = port.shape->size() == 4 ? 224 : 16;
  Shape shape;
  for (const Port::Dimension& size : *port.shape) {
    const auto* fixed = std::get_if<int64_t>(&size);
    const size_t axis = shape.size();
    const bool is_shared = !samples.empty() && axis >= 1 && axis <= samples[0].shape.size();
    shape.push_back(fixed != nullptr ? *fixed
                    : axis == 0      ? batch
                    : is_shared      ? samples[0].shape[axis - 1]
                                     : usual);
  }
  return shape;
}

/// Whether a tensor still has the layout in which a convolution or a pool made it, [N, C, ...].
bool has_channels_first(const OnnxGraph& graph, const std::string& name, bool is_exact) {
  static const std::set<std::string> rearranging{
      "Attention", "Einsum", "Flatten", "GRU",     "Gather",    "Gemm",      "LSTM",
      "MatMul",    "RNN",    "Reshape", "Squeeze", "Transpose", "Unsqueeze", "Shape"};
  std::set<std::string> alike{name};
  for (const OnnxNode& node : graph.nodes | std::views::reverse) {
    if (!alike.contains(node.outputs[0]) || rearranging.contains(node.type)) continue;
    // tf2onnx writes a layer norm's mean as a global pool.
    const bool is_pool = node.type.ends_with("Pool") &&
                         !(is_exact && node.is({"GlobalAveragePool"}) && node.outputs[0] != name);
    if (node.is({"Conv", "ConvTranspose"}) || is_pool ||
        (is_exact && node.is({"BatchNormalization"})))
      return true;
    alike.insert(node.inputs.begin(), node.inputs.end());
  }
  return false;
}

int axis_of_channels(const OnnxGraph& graph, const Head& head, const Graph& body) {
  const int rank = body.type(body.outputs[0]).rank();
  if (head.finds_channels) {
    if (const std::optional<int> found =
            channel_axis_of(body, body.outputs[0], Constants::may_be_weights))
      return *found;
  }
  return rank > 3 || has_channels_first(graph, head.from, head.finds_channels) ? 1 : rank - 1;
}

std::string pooled(OnnxModel& model, const Head& head, const TensorType& features, int channels) {
  GraphEditor editor(model.graph);
  const auto reduce = [&](const std::string& type, int since, const std::string& x,
                          const Shape& axes) {
    if (model.opset < since)
      return editor.add(type, {x}, {{"axes", axes}, {"keepdims", int64_t{0}}});
    return editor.add(type, {x, editor.integers(axes)}, {{"keepdims", int64_t{0}}});
  };
  const bool is_signal = features.rank() == 3 && channels == 1;
  if (is_signal && (head.pool != Head::Pool::mean || !head.mask.empty())) {
    throw InputError(
        fmt::format("'{}' has its channels first, so it is [N, C, L] and not tokens; "
                    "use 'pool: mean' with 'mask: null', or export it transposed",
                    head.from));
  }
  Shape places(features.rank() - 1);
  std::iota(places.begin(), places.end(), 1);
  std::erase(places, channels);
  if (channels < features.rank() - 1 && head.pool == Head::Pool::none && head.finds_channels) {
    places.insert(places.begin(), 0);
    places.push_back(channels);
    return editor.add("Transpose", {head.from}, {{"perm", places}});
  }
  if (features.rank() == 2 || head.pool == Head::Pool::none) return head.from;
  if (features.rank() > 3 || is_signal) {
    if (head.pool == Head::Pool::first) {
      throw InputError(
          fmt::format("'{}' is {}, and only tokens [N, T, C] have a first; use 'pool: mean'",
                      head.from, to_string(features)));
    }
    if (channels > 1) return reduce("ReduceMean", 18, head.from, places);
    return editor.add("Flatten", {editor.add("GlobalAveragePool", {head.from})});
  }
  if (head.pool == Head::Pool::first) {
    return editor.add("Gather",
                      {head.from, editor.store("/tutti/first", Tensor::scalar(0, DType::int64))},
                      {{"axis", int64_t{1}}});
  }
  if (head.mask.empty()) return reduce("ReduceMean", 18, head.from, {1});
  std::string kept = editor.add("Cast", {head.mask}, {{"to", onnx_code(DType::boolean)}});
  if (head.marks_padding) kept = editor.add("Not", {kept});
  const std::string flags = editor.add("Cast", {kept}, {{"to", onnx_code(features.dtype)}});
  const std::string column = editor.add("Reshape", {flags, editor.integers({0, 0, 1})});
  const std::string total = reduce("ReduceSum", 13, editor.add("Mul", {head.from, column}), {1});
  const std::string count = reduce("ReduceSum", 13, column, {1});
  const std::string one = editor.store("/tutti/one", Tensor::scalar(1, features.dtype));
  return editor.add("Div", {total, editor.add("Max", {count, one})});
}

Graph graph_of_probe(const OnnxModel& model, const TensorTypes& samples) {
  return trace([&](const Tensors& x) { return trace_model(model, x, {}); },
               probe_types(model.graph, samples, 2));
}

}  // namespace

std::string GraphEditor::store(const std::string& stem, const Tensor& data) {
  graph_.initializers.push_back({unused_name(graph_, stem), data});
  return graph_.initializers.back().name;
}

std::string GraphEditor::integers(const Shape& values) {
  return store("/tutti/integers", Tensor::from({std::ssize(values)}, values));
}

std::string GraphEditor::add(const std::string& type, Names inputs,
                             decltype(OnnxNode::attributes) attributes) {
  std::string name = unused_name(graph_, "/tutti/" + type);
  graph_.nodes.push_back({type, std::move(inputs), {name}, std::move(attributes), name});
  return name;
}

void to_inference_form(OnnxGraph& graph) {
  const std::map<std::string, int> reads = read_counts(graph);
  const auto is_read = [&](const std::string& name) { return reads.contains(name); };
  for (OnnxNode& node : graph.nodes) {
    if (node.type != "Dropout" && node.type != "BatchNormalization") continue;
    const bool has_one_result = std::none_of(node.outputs.begin() + 1, node.outputs.end(), is_read);
    if (has_one_result) node.outputs.resize(1);
    if (node.type == "Dropout") {
      node.inputs.resize(std::min<size_t>(node.inputs.size(), 2));
    } else if (has_one_result) {
      node.attributes.erase("training_mode");
    } else {
      throw InputError(
          fmt::format("the statistics that '{}' gives are used, and training keeps them itself; "
                      "export the model in eval mode",
                      node.label()));
    }
  }
  prune_nodes(graph);
}

void separate_merged_weights(OnnxGraph& graph) {
  std::map<std::string, int> reads = read_counts(graph);
  std::map<std::string, LazyTensor> weights;
  for (const Stored& stored : graph.initializers) {
    const auto* data = std::get_if<LazyTensor>(&stored.content);
    if (data != nullptr && is_floating(data->dtype()) && reads[stored.name] > 1)
      weights[stored.name] = *data;
  }
  std::erase_if(graph.nodes, [&](const OnnxNode& node) {
    // The newer exporter names its nodes so, and its identities are true copies.
    if (node.type != "Identity" || node.name.starts_with("node_") || node.inputs.size() != 1 ||
        node.outputs.size() != 1 || !weights.contains(node.inputs[0]) ||
        std::ranges::count(graph.outputs, node.outputs[0], &Port::name) > 0) {
      return false;
    }
    graph.initializers.push_back({node.outputs[0], weights[node.inputs[0]]});
    return true;
  });
}

TensorTypes probe_types(const OnnxGraph& graph, const TensorTypes& samples, int64_t batch) {
  TensorTypes types;
  for (const Port& port : graph.inputs) {
    types.push_back({port.dtype(), probe_shape(port, types.size(), samples, batch)});
  }
  return types;
}

void cut_at(OnnxGraph& graph, const std::string& name) {
  const auto makes = [&](const OnnxNode& node) {
    return std::ranges::count(node.outputs, name) > 0;
  };
  if (name.empty() || std::ranges::none_of(graph.nodes, makes)) {
    Names last;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend() && last.size() < 6; ++node) {
      if (node->type != "Constant") last.insert(last.begin(), node->outputs[0]);
    }
    throw InputError(fmt::format("no node makes a tensor '{}'; the last ones are '{}'", name,
                                 fmt::join(last, "', '")));
  }
  graph.outputs = {{.name = name}};
  prune_nodes(graph);
  const std::map<std::string, int> reads = read_counts(graph);
  std::erase_if(graph.initializers,
                [&](const Stored& stored) { return !reads.contains(stored.name); });
}

Names add_head(OnnxModel& model, const Head& head, const TensorTypes& samples) {
  OnnxGraph& graph = model.graph;
  const Graph body = graph_of_probe(model, samples);
  const TensorType& features = body.type(body.outputs[0]);
  if (!is_floating(features.dtype) || features.rank() < 2) {
    throw InputError(fmt::format("'{}' is {}, and a head needs floats for each sample", head.from,
                                 to_string(features)));
  }
  graph.outputs = {{.name = pooled(model, head, features, axis_of_channels(graph, head, body))}};
  const Graph with_pool = graph_of_probe(model, samples);
  const TensorType& input = with_pool.type(with_pool.outputs[0]);
  GraphEditor editor(graph);
  const auto zeroed = [&](const Shape& shape) { return zeros({input.dtype, shape}).clone(); };
  Names layer{editor.store("head.weight", zeroed({head.outputs, input.shape.back()})),
              editor.store("head.bias", zeroed({head.outputs}))};
  const std::string x = graph.outputs[0].name;
  if (input.rank() == 2) {
    editor.add("Gemm", {x, layer[0], layer[1]}, {{"transB", int64_t{1}}});
  } else {
    editor.add("Add", {editor.add("MatMul", {x, editor.add("Transpose", {layer[0]})}), layer[1]});
  }
  const std::string name = unused_name(graph, "logits");
  graph.nodes.back().outputs = {name};
  std::vector<Port::Dimension> shape(input.rank(), "");
  if (const auto& first = graph.inputs.at(0).shape; first && !first->empty())
    shape.front() = first->front();
  shape.back() = head.outputs;
  graph.outputs = {{name, input.dtype, shape}};
  return layer;
}

}  // namespace tutti::onnx_import
