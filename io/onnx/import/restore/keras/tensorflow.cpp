// tf2onnx records nothing but TensorFlow's names for values, and Keras's conventions fill in the
// rest.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "core/base/error.h"
#include "io/onnx/import/restore/buffers.h"
#include "io/onnx/import/restore/call_scopes.h"
#include "io/onnx/import/restore/keras/keras_biases.h"
#include "io/onnx/import/restore/keras/keras_layers.h"
#include "io/onnx/import/restore/keras/position_tables.h"
#include "io/onnx/import/restore/restorer.h"

namespace tutti::onnx_import {
namespace {

bool is_variable(const std::string& name) {
  return name.find("ReadVariableOp") != std::string::npos;
}

/// The stored tensors of the layer that an input is a weight of, if that has several.
Names tensors_of_layer(const Edge& edge, const Restorer& restorer, const UseIndex& index) {
  const OnnxNode& node = edge.node;
  const Use use{&node, edge.input};
  Names names;
  if (use.is_recurrent() && edge.input >= 1 && edge.input <= 3) {
    names = {node.inputs.begin() + 1,
             node.inputs.begin() + std::min<int64_t>(std::ssize(node.inputs), 4)};
  } else if (use.is_layer() && edge.input == 1) {
    names = {node.inputs.begin() + 1, node.inputs.end()};
    for (const Use& next : index.readers_of(node.outputs[0])) {
      if (names.size() == 1 && next.is({"Add"}) && is_variable(next.node->inputs[1 - next.input]))
        names.push_back(next.node->inputs[1 - next.input]);
    }
  }
  std::erase_if(names, [&](const std::string& name) { return !restorer.data_of(name).defined(); });
  return names.size() > 1 ? names : Names();
}

/// Two layers start with an equal tensor if they share a seed, and any two LSTMs of a width with an
/// equal bias. Their other tensors tell them from one layer that is called twice.
void separate_equal_layers(Restorer& restorer) {
  const UseIndex index(restorer.graph());
  std::vector<std::pair<Edge, Names>> weights;
  for (const Edge& edge : restorer.stored_edges()) {
    if (Names layer = tensors_of_layer(edge, restorer, index); !layer.empty())
      weights.emplace_back(edge, std::move(layer));
  }
  std::map<std::string, std::vector<Names>> layers_of;
  for (const auto& [edge, layer] : weights) {
    const std::string name = edge.value();
    std::vector<Names>& known = layers_of[name];
    const auto place = std::ranges::find(known, layer) - known.begin();
    if (place == std::ssize(known)) known.push_back(layer);
    if (place > 0) restorer.separate(edge, fmt::format("{}/{}", name, place), std::nullopt);
  }
}

/// Two layers whose results are added get equal gradients, so their biases stay equal.
void separate_equal_biases(Restorer& restorer) {
  const UseIndex index(restorer.graph());
  std::map<std::string, std::string> first_weights;
  for (const Edge& edge : restorer.stored_edges()) {
    if (is_trial_step({&edge.node, edge.input}, index)) continue;
    const OnnxNode* layer = edge.input == 2 ? &edge.node : nullptr;
    if (edge.node.is({"Add"}) && edge.input == 1 &&
        edge.node.name.find("BiasAdd") != std::string::npos)
      layer = index.maker_of(edge.node.inputs[0]);
    // An unrolled recurrent cell adds its bias to the sum of two products.
    while (layer != nullptr && layer->is({"Reshape", "Squeeze", "Transpose", "Add"}))
      layer = index.maker_of(layer->inputs.at(0));
    if (layer == nullptr || !Use{layer, 1}.is_layer() || layer->inputs.size() < 2 ||
        !restorer.data_of(layer->inputs[1]).defined())
      continue;
    const std::string& weight = layer->inputs[1];
    if (first_weights.emplace(edge.value(), weight).first->second != weight)
      restorer.separate(edge, weight + "/bias", Finding::parameter);
  }
}

/// The same holds for the shifts of two norms, which their scales tell apart.
void separate_equal_shifts(Restorer& restorer) {
  std::map<std::string, std::set<std::string>> norms;  // Their tensors, by scope.
  for (const OnnxNode& node : restorer.graph().nodes) {
    if (node.name.ends_with("/Rsqrt") || Use{&node, 1}.is_norm()) norms[own_scope(node)];
  }
  std::vector<Edge> edges;
  for (const Edge& edge : restorer.stored_edges()) {
    const auto norm = norms.find(own_scope(edge.node));
    if (norm == norms.end() || norm->first.empty() || Use{&edge.node, edge.input}.is_statistic() ||
        !is_learnt(restorer.data_of(edge.value())))
      continue;
    norm->second.insert(edge.value());
    edges.push_back(edge);
  }
  std::map<std::set<std::string>, std::string> first_calls;
  std::map<std::string, std::string> owners;
  for (const Edge& edge : edges) {
    const std::string own = own_scope(edge.node);
    const std::string& norm = first_calls.emplace(norms.at(own), own).first->second;
    if (owners.emplace(edge.value(), norm).first->second != norm)
      restorer.separate(edge, norm + "beta", Finding::parameter);
  }
}

/// A gate or a temperature is one number, so those of fresh layers are often equal. A layer reads
/// its own within its scope, and Keras numbers the scope of a second call as that of a second
/// layer.
void separate_equal_gates(Restorer& restorer) {
  const UseIndex index(restorer.graph());
  const CallScopes calls(restorer);
  std::map<std::string, std::string> first_scopes;
  for (const Edge& edge : restorer.stored_edges()) {
    const std::string name = edge.value();
    const LazyTensor data = restorer.data_of(name);
    if (!is_variable(name) || data.count() != 1 || !is_round(data.read(0, 1).item().real()) ||
        index.weight_beside({&edge.node, edge.input}))
      continue;
    const std::string scope =
        calls.in_first_call(edge.node.name.substr(0, edge.node.name.rfind('/') + 1));
    const std::string& first = first_scopes.emplace(name, scope).first->second;
    if (scope == first || scope.empty() || first.empty()) continue;
    restorer.separate(edge, scope + "variable", Finding::parameter);
    const auto stem = [](const std::string& own) {
      return without_number(own.substr(0, own.size() - 1));
    };
    if (stem(scope) != stem(first)) continue;
    restorer.result().obstacles.push_back(
        {edge.value(),
         {edge.value()},
         fmt::format("'{}' and '{}' read equal variables, so they may be two layers or one that is "
                     "called twice; train the model for a step before converting it, since any key "
                     "takes them for two",
                     first, scope)});
  }
}

/// A quotient or a power is rather a constant, but not in a layer that has a number to learn, as
/// the 1 / p of GeM pooling is not.
void find_functions_of_gates(Restorer& restorer) {
  std::set<std::string> scopes;
  const auto scope_of = [](const std::string& name) { return name.substr(0, name.rfind('/')); };
  const auto is_number = [&](const std::string& name) {
    return restorer.data_of(name).defined() && restorer.data_of(name).count() == 1;
  };
  for (const Stored& stored : restorer.graph().initializers) {
    if (is_variable(stored.name) && is_number(stored.name))
      scopes.insert(scope_of(scope_of(stored.name)));
  }
  for (const Stored& stored : restorer.graph().initializers) {
    const std::string scope = scope_of(stored.name);
    if (!scopes.contains(scope) || !is_number(stored.name) || scope == stored.name) continue;
    const std::string op =
        stored.name.substr(scope.size() + 1, stored.name.rfind(':') - scope.size() - 1);
    if (is_among(without_number(op), {"truediv", "Reciprocal", "mul", "Mul", "pow", "Pow", "Sqrt"}))
      restorer.result().findings[stored.name] = Finding::undecided;
  }
}

/// The variable of which tf2onnx has folded a transpose into this value, as for a tied head.
std::optional<std::string> transposed_variable(const Restorer& restorer, const std::string& value) {
  const LazyTensor data = restorer.data_of(value);
  if (is_variable(value) || data.rank() != 2) return std::nullopt;
  const LazyTensor source = transpose_of(data);
  for (const Stored& stored : restorer.graph().initializers) {
    const LazyTensor known = restorer.data_of(stored.name);
    if (is_variable(stored.name) && known.defined() && are_equal(known, source)) return stored.name;
  }
  return std::nullopt;
}

/// A tensor that a `tf.function` captures is an input named after the op that reads it.
void refuse_captured_constants(const OnnxGraph& graph, const UseIndex& index) {
  for (const Port& input : graph.inputs) {
    for (const Use& use : index.readers_of(input.name)) {
      if (input.name != use.node->name + "/x:0" && input.name != use.node->name + "/y:0") continue;
      throw InputError(fmt::format(
          "tf2onnx has made the constant '{}' an input, as it does a Normalization layer's mean "
          "and "
          "variance, so the file lacks its values; save the model with model.export('saved'), and "
          "run 'python -m tf2onnx.convert --saved-model saved --output net.onnx'",
          input.name));
    }
  }
}

}  // namespace

void restore_tensorflow(Restorer& restorer) {
  // TensorFlow's `maximum` and `minimum`, and so `clip_by_value`, give a tie to the first input.
  // Its `selu` counts 0 as positive.
  for (OnnxNode& node : restorer.graph().nodes) {
    if (node.is({"Max", "Min", "Selu"})) node.passes_at_bound = true;
    // tf2onnx leaves out the momentum, so it is taken to be Keras's default.
    if (node.is({"BatchNormalization"})) node.attributes.emplace("momentum", 0.99);
  }
  separate_equal_layers(restorer);
  separate_equal_biases(restorer);
  separate_equal_shifts(restorer);
  find_functions_of_gates(restorer);
  separate_equal_gates(restorer);
  const UseIndex index(restorer.graph());
  refuse_captured_constants(restorer.graph(), index);
  find_position_tables(restorer);
  for (const Edge& edge : restorer.stored_edges()) {
    const Use use{&edge.node, edge.input};
    if (use.is_recurrent() && edge.input == 3) restorer.bind_single_bias(edge);
    if (const std::optional<std::string> variable = transposed_variable(restorer, edge.value())) {
      restorer.bind_transposed(edge, *variable);
    }
  }
  restore_keras_biases(restorer);
}

}  // namespace tutti::onnx_import
