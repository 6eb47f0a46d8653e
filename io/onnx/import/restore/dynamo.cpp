// The dynamo exporter notes on each node the ATen call that it came from, with the names of the
// arguments. Its optimiser then changes the nodes' inputs but not those notes, so each input can be
// led back to the argument that it was.

#include <fmt/ranges.h>

#include <algorithm>

#include "core/ops/ops.h"
#include "io/onnx/import/restore/call_arguments.h"
#include "io/onnx/import/restore/detaches.h"
#include "io/onnx/import/restore/folded_parameters.h"
#include "io/onnx/import/restore/lost_parameters.h"
#include "io/onnx/import/restore/restorer.h"
#include "io/onnx/import/restore/rewritten_layers.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

bool changes_values(const std::string& value) {
  return is_among(
      without_number(value.substr(1)),
      {"add",  "sub",     "rsub",     "mul",   "div",       "pow",    "neg",     "reciprocal",
       "exp",  "log",     "sqrt",     "rsqrt", "abs",       "square", "sigmoid", "tanh",
       "relu", "softmax", "softplus", "clamp", "clamp_min", "sin",    "cos"});
}

class DynamoPass {
 public:
  DynamoPass(Restorer& restorer, const Provenance& provenance)
      : restorer_(restorer), provenance_(provenance), index_(restorer.graph()) {
    for (const Attached& tensor : provenance.signature) {
      attached_["%" + tensor.placeholder] = attached_[tensor.name] = &tensor;
      if (tensor.is_persistent) restorer.result().held.push_back(tensor.name);
    }
    for (const OnnxNode& node : restorer.graph().nodes) {
      const AtenCall& call = calls_[&node] = aten_call_of(node);
      survivors_.insert("%" + call.result);
      for (const std::string& output : node.outputs) survivors_.insert("%" + output);
      for (const std::string& value : values_in(call.arguments)) mention(value);
    }
    for (const Port& input : restorer.graph().inputs) survivors_.insert("%" + input.name);
    for (const Stored& stored : restorer.graph().initializers) {
      if (attached(stored.name) != nullptr && mentioned_.insert(stored.name).second)
        only_stored_.insert(stored.name);
      for (const std::string& source : sources_of(stored.name)) mention(source);
    }
  }

  void run() {
    find_aliases();
    const RewrittenLayers rewritten =
        find_rewritten_layers(restorer_.graph(), provenance_, mentioned_);
    for (const auto& [node, call] : rewritten.calls) {
      calls_[node] = call;
      for (const std::string& value : call.arguments) mention(value);
    }
    for (const Stored& stored : restorer_.graph().initializers)
      restorer_.result().findings[stored.name] = first_finding(stored.name);
    const NotedGraph noted{index_, calls_, survivors_};
    const LostParameters lost(restorer_.graph(), noted, provenance_);
    for (const Edge& edge : restorer_.stored_edges()) restore_input(edge);
    folded_.find_parts_of_whole_ones();
    for (OnnxNode& node : restorer_.graph().nodes) {
      restore_bias(node);
      restore_gradient_rules(restorer_, node, noted);
      restore_lost_detach(restorer_, node, noted);
      find_label_smoothing(node);
    }
    const Names unplaced = unplaced_parameters(rewritten);
    std::ranges::move(lost.find(unplaced), std::back_inserter(restorer_.result().obstacles));
    find_doubtful_layers(unplaced, rewritten);
    folded_.find_merged_ones(unplaced);
    // Last, since it renames a result.
    for (OnnxNode& node : restorer_.graph().nodes) restore_lone_bias(node);
    find_unread_arguments();
    for (const auto& [name, is_free] : is_read_outside_context_) {
      if (is_free) continue;
      obstruct(name, {name},
               fmt::format("'{}' is read only under torch.no_grad or torch.autocast, and the file "
                           "does not tell which",
                           name));
    }
  }

 private:
  /// By "%placeholder" or by name.
  const Attached* attached(const std::string& key) const {
    const auto found = attached_.find(key);
    return found != attached_.end() ? found->second : nullptr;
  }
  const Attached* parameter(const std::string& key) const {
    const Attached* tensor = attached(key);
    return tensor != nullptr && tensor->is_parameter ? tensor : nullptr;
  }
  void mention(const std::string& key) {
    const Attached* tensor = attached(key);
    if (tensor == nullptr) return;
    mentioned_.insert(tensor->name);
    only_stored_.erase(tensor->name);
  }
  Names sources_of(const std::string& name) const {
    const auto found = provenance_.folded_from.find(name);
    return found != provenance_.folded_from.end() ? found->second : Names();
  }
  Names parameters_in(const std::string& name) const {
    Names sources = sources_of(name);
    std::erase_if(sources, [&](const std::string& source) { return !parameter(source); });
    return sources;
  }
  /// A tied parameter goes by the first of its names, as in `named_parameters()`.
  std::string name_of(const Attached& tensor) const {
    const auto found = first_names_.find(tensor.name);
    return found != first_names_.end() ? found->second : tensor.name;
  }
  void obstruct(const std::string& value, Names tensors, std::string problem) const {
    restorer_.result().obstacles.push_back({value, std::move(tensors), std::move(problem)});
  }

  Finding first_finding(const std::string& name) const {
    const auto origin = provenance_.origins.find(name);
    const bool is_noted =
        origin != provenance_.origins.end() && origin->second == Origin::parameter;
    return is_noted || parameter(name) || !parameters_in(name).empty() ? Finding::parameter
                                                                       : Finding::constant;
  }

  /// Calls read a tied parameter by the last of its names, so a layer's own goes unmentioned.
  void find_aliases() {
    for (const OnnxNode& node : restorer_.graph().nodes) {
      const AtenCall& call = calls_[&node];
      for (const std::string& value : values_in(call.arguments)) {
        const Attached* read = parameter(value);
        const Attached* own =
            read != nullptr ? parameter(member_of(call.module, leaf_of(read->name))) : nullptr;
        if (own == nullptr || !mentioned_.insert(own->name).second) continue;
        const std::string first = first_names_.emplace(read->name, own->name).first->second;
        restorer_.result().aliases[first].push_back(first == own->name ? read->name : own->name);
      }
    }
  }

  void restore_input(const Edge& edge) {
    const AtenCall& call = calls_[&edge.node];
    const std::string stored = edge.value();
    // A convolution without a bias loses its notes, but its weight is still named after its call.
    if (call.result.empty()) {
      if (!is_anonymous(stored) && !parameters_in(stored).empty())
        restore_folded(edge, call, "%" + stored);
      return;
    }
    const Use use{&edge.node, edge.input};
    if (use.is_layer() && is_batch_norm(call)) return restore_fused(edge);
    if (use.is_recurrent() && edge.input >= 1 && edge.input <= 3)
      return restore_recurrent(edge, call);

    std::string argument = argument_for(edge.node, edge.input, call);
    // RMS norm multiplies twice, and only the second time by its weight.
    if (argument.empty() || (call.op == "rms_norm" && !restorer_.data_of(stored).rank()))
      argument = likely_argument(edge, call);
    if (const Attached* tensor = attached(argument)) return bind(edge, call, *tensor);
    const bool is_literal =
        !argument.starts_with('%') ||
        is_among(without_number(argument.substr(1)),
                 {"zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "new_zeros",
                  "new_ones", "scalar_tensor", "lift_fresh_copy", "eye"});
    if (is_literal) {
      if (first_finding(stored) == Finding::parameter || attached(stored) != nullptr)
        restorer_.separate(edge, "/tutti/constant", Finding::constant);
    } else if (const Attached* tensor = attached(stored)) {
      // Of equal tensors only one is kept, even if the other was computed, as 1 - a is from a =
      // 0.5.
      const LazyTensor data = restorer_.data_of(stored);
      if (tensor->is_parameter && changes_values(argument) &&
          (data.count() == 1 || is_uniform(data))) {
        obstruct(edge.node.outputs[0], {},
                 fmt::format("the exporter has merged '{}' with a value that was computed and only "
                             "starts equal to it; {}",
                             tensor->name, kExportUnoptimised));
      }
      restorer_.bind(edge, name_of(*tensor), first_finding(stored));
    } else if (!parameters_in(stored).empty()) {
      restore_folded(edge, call, argument);
    }
  }

  /// For a node that is one step of a longer translation.
  std::string likely_argument(const Edge& edge, const AtenCall& call) const {
    const std::string& stored = edge.value();
    const Attached* holder = attached(stored);
    const Names sources = sources_of(stored);
    Names held;
    std::string folded;
    for (const std::string& value : values_in(call.arguments)) {
      const Attached* tensor = attached(value);
      if (tensor != nullptr && tensor == holder) return value;
      if (tensor != nullptr) held.push_back(value);
      if (tensor != nullptr && std::ranges::count(sources, tensor->name) > 0) return "%" + stored;
      if (tensor == nullptr && !survivors_.contains(value)) folded = value;
    }
    const bool is_number = restorer_.data_of(stored).rank() == 0 && edge.input > 0;
    if (holder != nullptr && held.size() == 1 && !is_number) return held[0];
    return folded.empty() || (is_number && holder != nullptr) ? "None" : folded;
  }

  static bool reads_transposed(const Edge& edge, const AtenCall& call) {
    return call.op == "linear" && edge.input == 1 && edge.node.is({"MatMul", "Gemm"}) &&
           edge.node.attribute("transB", int64_t{0}) == 0;
  }

  void bind(const Edge& edge, const AtenCall& call, const Attached& tensor) {
    const std::string name = name_of(tensor);
    const Finding finding = tensor.is_parameter ? Finding::parameter : Finding::constant;
    if (tensor.is_parameter) is_read_outside_context_[name] |= !call.is_in_context;
    if (reads_transposed(edge, call)) return restorer_.bind_transposed(edge, name, finding);
    if (!is_among(call.op, {"prelu", "group_norm"})) return restorer_.bind(edge, name, finding);
    restorer_.bind_reshaped(edge, name, {restorer_.data_of(edge.value()).count()}, finding);
  }

  /// Each layer that a batch norm was folded into has its own weights.
  void restore_fused(const Edge& edge) {
    if (edge.input == 0) return;
    const Attached* held = attached(edge.value());
    Finding finding = Finding::parameter;
    if (edge.input == 1 && held != nullptr && !held->is_parameter) finding = Finding::constant;
    // A weight that was computed, as under `weight_norm`, is named after its last op.
    if (edge.input == 1 && held == nullptr && edge.value().find("weight") == std::string::npos)
      finding = Finding::undecided;
    if (index_.readers_of(edge.value()).size() > 1) {
      const std::string key = member_of(calls_[&edge.node].module, edge.node.label());
      return restorer_.separate(edge, fmt::format("{}.{}", key, edge.input), finding);
    }
    restorer_.result().findings[edge.value()] = finding;
  }

  void restore_recurrent(const Edge& edge, const AtenCall& call) {
    const Names values = values_in(call.arguments);
    const auto has = [&](std::string_view word) {
      return std::ranges::find_if(values, [&](const std::string& value) {
        return parameter(value) && leaf_of(parameter(value)->name).starts_with(word);
      });
    };
    if (has("weight_ih_l0") == values.end()) return;
    if (edge.input == 3 && has("bias_ih_l0") == values.end())
      return restorer_.separate(edge, "/tutti/constant", Finding::constant);
    int layer = 0;
    for (const OnnxNode* node = restorer_.graph().nodes.data(); node != &edge.node; ++node)
      layer += node->type == edge.node.type && calls_[node].result == call.result ? 1 : 0;
    restorer_.bind_recurrent(edge, member_of(owner_of(parameter(*has("weight_ih_l0"))->name), ""),
                             layer);
  }

  /// Of two equal results of folding only the first is kept, with its own sources. The other's
  /// parameter has the same last name, in the module nearest to its reader.
  std::string twin_of(const std::string& source, const AtenCall& call) const {
    for (std::string module = call.module;; module = owner_of(module)) {
      std::string name = member_of(module, leaf_of(source));
      if (name == source || (parameter(name) && !mentioned_.contains(name))) return name;
      if (module.empty()) return source;
    }
  }

  /// The input was computed from parameters alone, by calls that are gone.
  void restore_folded(const Edge& edge, const AtenCall& call, const std::string& argument) {
    const std::string stored = edge.value();
    const bool is_own = argument == "%" + stored;
    const bool is_shared = index_.readers_of(stored).size() > 1;
    const bool is_twin = is_shared && !is_own;
    Folding folding{.parameters = parameters_in(stored),
                    .result = is_twin ? argument.substr(1) : stored,
                    .module = call.module,
                    .is_shared = is_shared,
                    .is_read_transposed = reads_transposed(edge, call)};
    const std::string& first = folding.parameters[0];
    folding.source = name_of(*parameter(is_twin ? twin_of(first, call) : first));
    for (const std::string& value : sources_of(stored)) {
      if (attached(value) == nullptr) folding.steps.push_back(value);
    }
    // A call that takes the parameter itself has folded steps of its own translation.
    folding.steps.push_back(is_own && is_anonymous(stored) ? "split" : argument.substr(1));
    folded_.restore(edge, folding);
  }

  /// The optimiser drops a bias that is all zeros.
  void restore_bias(OnnxNode& node) {
    if (!node.is({"Conv", "ConvTranspose", "Gemm"}) || node.inputs.size() != 2) return;
    const AtenCall& call = calls_[&node];
    const Attached* bias = parameter(argument_for(node, 2, call));
    if (bias == nullptr) return;
    const LazyTensor weight = restorer_.data_of(node.inputs[1]);
    if (!weight.defined() || weight.rank() < 2) {
      return obstruct(node.outputs[0], {},
                      fmt::format("the exporter has dropped the bias '{}'; {}", bias->name,
                                  kExportUnoptimised));
    }
    const int64_t outputs = outputs_of(node, weight.shape());
    node.inputs.push_back(restorer_.store(
        name_of(*bias), zeros({weight.dtype(), {outputs}}).clone(), Finding::parameter));
  }

  /// On a sequence, a linear layer is two nodes, and one output's bias of zero takes the second.
  void restore_lone_bias(OnnxNode& node) {
    const AtenCall& call = calls_[&node];
    if (!node.is({"MatMul"}) || call.op != "linear" || call.arguments.size() < 3) return;
    const Attached* bias = parameter(call.arguments[2]);
    const auto is_own = [&](const Use& use) { return calls_[use.node].result == call.result; };
    if (bias == nullptr || std::ranges::any_of(index_.readers_of(node.outputs[0]), is_own)) return;
    const Attached* matrix = parameter(call.arguments[1]);
    const LazyTensor weight =
        matrix != nullptr ? restorer_.data_of(name_of(*matrix)) : LazyTensor();
    if (!weight.defined() || weight.rank() != 2) return;
    const Tensor lost = zeros({weight.dtype(), {weight.shape()[0]}}).clone();
    restorer_.append(node, "Add", {restorer_.store(name_of(*bias), lost, Finding::parameter)});
  }

  /// The optimiser also drops the steps of a call that multiply by 1 or add 0.
  void find_unread_arguments() {
    std::set<std::string> placed = restorer_.values_read();
    for (const auto& [name, sources] : provenance_.folded_from)
      placed.insert(sources.begin(), sources.end());
    for (const OnnxNode& node : restorer_.graph().nodes) {
      const AtenCall& call = calls_[&node];
      // These take only a tensor's type, or have their weights joined or fused.
      if (call.op.ends_with("_like") || call.op.ends_with("_as") || call.op.starts_with("new_") ||
          call.op.starts_with("sym_") || is_among(call.op, {"lstm", "gru"}) ||
          call.op.starts_with("rnn") || is_batch_norm(call))
        continue;
      for (const std::string& argument : values_in(call.arguments)) {
        const Attached* tensor = parameter(argument);
        if (tensor == nullptr || restorer_.data_of(name_of(*tensor)).defined() ||
            restorer_.result().parts.contains(name_of(*tensor)) ||
            !placed.insert(tensor->name).second)
          continue;
        obstruct(node.outputs[0], {},
                 fmt::format("the exporter has optimised the parameter '{}' away; {}", tensor->name,
                             kExportUnoptimised));
      }
    }
  }

  /// The parameters that no call takes and nothing was folded from. Of equal tensors the file
  /// keeps the first, even if only the calls of the others are left.
  Names unplaced_parameters(const RewrittenLayers& rewritten) const {
    const std::set<std::string> read = restorer_.values_read();
    Names unplaced;
    for (const Attached& tensor : provenance_.signature) {
      const bool is_folded = rewritten.hide_batch_norm &&
                             attached(member_of(owner_of(tensor.name), "running_mean")) != nullptr;
      const bool is_placed =
          (mentioned_.contains(tensor.name) && !only_stored_.contains(tensor.name)) ||
          read.contains(tensor.name) || restorer_.result().parts.contains(tensor.name);
      if (tensor.is_parameter && !is_folded && !is_placed) unplaced.push_back(tensor.name);
    }
    return unplaced;
  }

  /// A layer without notes may have had parameters that seem unused.
  void find_doubtful_layers(const Names& unplaced, const RewrittenLayers& rewritten) const {
    if (unplaced.empty() || rewritten.doubtful == nullptr) return;
    obstruct(
        rewritten.doubtful->outputs[0], {},
        fmt::format("the exporter has dropped the parameter '{}'{}, and the file does not "
                    "tell whether layers such as '{}' used that; {}",
                    unplaced[0],
                    unplaced.size() > 1 ? fmt::format(" and {} more", unplaced.size() - 1) : "",
                    rewritten.doubtful->label(), kExportUnoptimised));
  }

  /// The exporter leaves it out of the operator, with or without its optimiser.
  void find_label_smoothing(const OnnxNode& node) {
    const AtenCall& call = calls_[&node];
    constexpr size_t kPlace = 5;
    if (call.op != "cross_entropy_loss" || call.arguments.size() <= kPlace ||
        std::strtod(call.arguments[kPlace].c_str(), nullptr) == 0 || !node.type.ends_with("Loss")) {
      return;
    }
    obstruct(
        node.outputs[0], {},
        fmt::format("the exporter has dropped label_smoothing={0} from '{1}'; export the logits, "
                    "and set 'loss: {{name: cross_entropy, label_smoothing: {0}}}'",
                    call.arguments[kPlace], node.label()));
  }

  Restorer& restorer_;
  const Provenance& provenance_;
  UseIndex index_;  ///< Of the graph as it was.
  FoldedParameters folded_{restorer_};
  std::map<const OnnxNode*, AtenCall> calls_;
  std::map<std::string, const Attached*> attached_;
  std::set<std::string> survivors_;    ///< The values that the graph still has, each with its '%'.
  std::set<std::string> mentioned_;    ///< The tensors of which the file has any trace.
  std::set<std::string> only_stored_;  ///< Those whose only trace is an initialiser.
  std::map<std::string, std::string> first_names_;
  std::map<std::string, bool> is_read_outside_context_;
};

}  // namespace

void restore_dynamo(Restorer& restorer, const Provenance& provenance) {
  separate_splits(restorer.graph(), provenance);
  DynamoPass(restorer, provenance).run();
}

}  // namespace tutti::onnx_import
