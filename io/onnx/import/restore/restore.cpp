#include "io/onnx/import/restore/restore.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "core/graph/trace.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/infer.h"
#include "io/onnx/import/interpreter.h"
#include "io/onnx/import/restore/batch_norms.h"
#include "io/onnx/import/restore/buffers.h"
#include "io/onnx/import/restore/call_scopes.h"
#include "io/onnx/import/restore/detaches.h"
#include "io/onnx/import/restore/restorer.h"
#include "io/onnx/import/restore/traced_lengths.h"

namespace tutti::onnx_import {
namespace {

/// What tells one layer's use of a tensor from another's, or nothing if the file does not.
std::string layer_of(const Edge& edge, const Restorer& restorer, const UseIndex& index) {
  const Use use{&edge.node, edge.input};
  if (const std::optional<Use> weight = index.weight_beside(use))
    return weight->node->inputs[weight->input] + "/bias";
  // Each call of a Keras GRU is a loop of its own, over the same kernels.
  for (const std::string& input : use.is({"Loop"}) ? edge.node.inputs : Names()) {
    const LazyTensor data = restorer.data_of(input);
    if (data.defined() && data.rank() == 2 && !is_uniform(data))
      return fmt::format("{}/{}", input, edge.input);
  }
  if (use.is_norm() || use.is({"PRelu"}) || edge.node.name.find('/') != std::string::npos)
    return fmt::format("{}/{}", edge.node.label(), edge.input);
  return "";
}

/// tf2onnx and the simplifiers store equal tensors once and leave no trace of it. Only a tensor
/// that is all one number is equal to another by chance, so each layer gets its own of those.
void separate_uniform_weights(Restorer& restorer) {
  const UseIndex index(restorer.graph());
  const CallScopes calls(restorer);
  std::map<std::string, std::string> first_layers;
  for (const Edge& edge : restorer.stored_edges()) {
    const LazyTensor data = restorer.data_of(edge.value());
    if (index.readers_of(edge.value()).size() < 2 || is_trial_step({&edge.node, edge.input}, index))
      continue;
    const std::string layer = calls.in_first_call(layer_of(edge, restorer, index));
    const bool is_lone_bias = data.count() == 1 && data.rank() > 0 && layer.ends_with("/bias");
    const bool is_variable = edge.value().find("ReadVariableOp") != std::string::npos;
    // That of a Keras LSTM starts with ones for the forget gate.
    const bool is_cell_bias = is_variable && data.rank() == 1 && edge.node.is({"Loop"});
    const bool is_lone_slope =
        data.count() == 1 && edge.value().find("p_re_lu") != std::string::npos &&
        edge.value().ends_with("/Neg:0") && is_round(data.read(0, 1).item().real());
    if (first_layers.emplace(edge.value(), layer).first->second == layer ||
        !(is_lone_bias || is_lone_slope || is_cell_bias || is_uniform(data))) {
      continue;
    }
    restorer.separate(edge, layer.empty() ? edge.value() : layer,
                      is_variable ? std::optional(Finding::parameter) : std::nullopt);
  }
}

/// PyTorch writes a momentum of None, which averages over all batches, as it writes one of 0.
void find_still_batch_norms(const OnnxGraph& graph, std::vector<Obstacle>& obstacles) {
  const UseIndex index(graph);
  for (const OnnxNode& node : graph.nodes) {
    if (node.type != "BatchNormalization" || node.inputs.size() != 5) continue;
    if (const OnnxNode* mean = index.maker_of(node.inputs[3]);
        mean != nullptr && mean->is({"Tile"})) {
      obstacles.push_back(
          {node.outputs[0],
           {},
           fmt::format("'{}' is an instance norm with running statistics, which is exported "
                       "without the way in which it trains; export that module in training mode, "
                       "or with track_running_stats=False",
                       node.label())});
    } else if (node.attribute("momentum", 0.9) == 1) {
      obstacles.push_back(
          {node.outputs[0],
           {node.inputs[1], node.inputs[2]},
           fmt::format("the batch norm '{}' has a momentum of None or of 0, which the file does "
                       "not tell apart, so its statistics would never move; export it with a "
                       "momentum such as 0.1",
                       node.label())});
    }
  }
}

/// The stored tensors of the last layer before a node, on each path to it.
Names weights_before(const OnnxNode& last, const Restorer& restorer, const UseIndex& index) {
  Names weights;
  std::set<std::string> seen;
  for (Names open{last.inputs.at(0)}; !open.empty();) {
    const std::string value = std::move(open.back());
    open.pop_back();
    if (!seen.insert(value).second) continue;
    if (restorer.data_of(value).defined()) weights.push_back(value);
    const OnnxNode* maker = index.maker_of(value);
    if (maker == nullptr || Use{maker, 0}.is_inert()) continue;
    const bool is_layer = Use{maker, 0}.is_layer();
    open.insert(open.end(), maker->inputs.begin() + (is_layer ? 1 : 0), maker->inputs.end());
  }
  return weights;
}

/// PyTorch passes the gradient straight through what it exports as these two operators.
void find_fake_quantization(const Restorer& restorer) {
  const UseIndex index(restorer.graph());
  for (const OnnxNode& node : restorer.graph().nodes) {
    const auto dequantizes = [](const Use& use) { return use.is({"DequantizeLinear"}); };
    if (!node.is({"QuantizeLinear"}) || node.inputs.empty() ||
        std::ranges::none_of(index.readers_of(node.outputs[0]), dequantizes))
      continue;
    if (Names weights = weights_before(node, restorer, index); !weights.empty()) {
      restorer.result().obstacles.push_back(
          {node.outputs[0], std::move(weights),
           fmt::format("'{}' is fake quantisation, through which tutti passes no gradient; export "
                       "the model without it",
                       node.label())});
    }
  }
}

}  // namespace

Restoration restore(OnnxModel& model) {
  const Provenance provenance = provenance_of(model);
  Restoration result{.exporter = provenance.exporter};
  if (provenance.exporter == Exporter::torchscript) separate_merged_weights(model.graph);
  Restorer restorer(model, result);
  if (provenance.exporter == Exporter::dynamo) {
    restore_dynamo(restorer, provenance);
  } else if (provenance.exporter == Exporter::export_torch) {
    restore_module_record(restorer, model.metadata.at(kModuleRecordKey));
  } else if (provenance.exporter == Exporter::torchscript) {
    restore_torchscript(restorer);
  } else if (provenance.exporter != Exporter::tutti) {
    separate_uniform_weights(restorer);
    if (provenance.exporter == Exporter::tensorflow) restore_tensorflow(restorer);
  }
  for (OnnxNode& node : model.graph.nodes) {
    if (provenance.has_strict_clamps && (node.is({"Clip"}) || node.passes_at_bound))
      node.passes_at_bound = false;
    if (provenance.is_from_pytorch() && node.is({"GlobalMaxPool"})) node.picks_first = true;
  }
  if (provenance.exporter != Exporter::tutti && provenance.exporter != Exporter::export_torch)
    unfold_fresh_batch_norms(restorer, provenance);
  restorer.finish();
  // Only TensorFlow's fused kernel corrects the variance.
  for (OnnxNode& node : model.graph.nodes) {
    if (provenance.exporter == Exporter::tensorflow && node.name.starts_with("/tutti/"))
      node.is_unbiased = (node.name + node.outputs[0]).find("FusedBatchNorm") != std::string::npos;
  }
  if (provenance.exporter == Exporter::dynamo) {
    find_marked_blocks(restorer);
    find_unnoted_detaches(restorer);
  }
  if (provenance.is_from_pytorch()) {
    find_still_batch_norms(model.graph, result.obstacles);
    find_fake_quantization(restorer);
  }
  if (provenance.exporter == Exporter::torchscript)
    find_traced_lengths(model.graph, result.obstacles);
  for (const Stored& stored : model.graph.initializers) {
    if (provenance.exporter == Exporter::torchscript && !is_anonymous(stored.name) &&
        !stored.name.starts_with('/')) {
      result.held.push_back(stored.name);
    }
  }
  return result;
}

void fold_back(OnnxModel& model, const Names& unfolded) {
  OnnxGraph& graph = model.graph;
  const std::map<std::string, int> reads = read_counts(graph);
  OnnxModel part{.graph = {.initializers = graph.initializers, .nodes = graph.nodes},
                 .opset = model.opset};
  std::set<std::string> folded;
  for (const std::string& name : unfolded) {
    if (reads.contains(name) && folded.insert(name).second)
      part.graph.outputs.push_back({.name = name, .type = DType::float32});
  }
  if (folded.empty()) return;
  prune_nodes(part.graph);
  const Graph traced = trace([&](const Tensors& none) { return trace_model(part, none, {}); }, {});
  const auto all = std::make_shared<const OnnxModel>(part);
  std::vector<LazyTensor> values;
  for (size_t i = 0; i < part.graph.outputs.size(); ++i) {
    values.push_back(LazyTensor::computed(traced.type(traced.outputs[i]), [all, i] {
      OnnxModel one = *all;
      one.graph.outputs = {all->graph.outputs[i]};
      prune_nodes(one.graph);
      return infer(one, {}, cpu_backend())[0];
    }));
  }
  std::erase_if(graph.nodes,
                [&](const OnnxNode& node) { return folded.contains(node.outputs[0]); });
  prune_nodes(graph);
  const std::map<std::string, int> left = read_counts(graph);
  std::erase_if(graph.initializers, [&](const Stored& stored) {
    return reads.contains(stored.name) && !left.contains(stored.name);
  });
  for (size_t i = 0; i < values.size(); ++i)
    graph.initializers.push_back({part.graph.outputs[i].name, values[i]});
}

}  // namespace tutti::onnx_import
