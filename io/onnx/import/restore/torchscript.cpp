// The TorchScript exporter keeps the names of the tensors that it leaves alone, and names each node
// after its module. What it folds is anonymous, so the module's nodes must tell what that was.

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <utility>

#include "core/ops/ops.h"
#include "io/onnx/import/restore/copies.h"
#include "io/onnx/import/restore/restorer.h"
#include "io/onnx/import/uses.h"

namespace tutti::onnx_import {
namespace {

class TorchScriptPass {
 public:
  explicit TorchScriptPass(Restorer& restorer) : restorer_(restorer), index_(restorer.graph()) {
    for (const OnnxNode& node : restorer.graph().nodes) {
      if (node.name.starts_with('/')) modules_[module_of(node)].push_back(&node);
    }
    for (const Edge& edge : restorer.stored_edges()) {
      const LazyTensor data = restorer.data_of(edge.value());
      if (!is_anonymous(edge.value())) learn_scope(module_of(edge.node), owner_of(edge.value()));
      if (!is_anonymous(edge.value())) named_.emplace(edge.value(), data);
      if (!is_anonymous(edge.value()) && edge.node.is({"Gemm"}) && edge.input == 1)
        matrices_.push_back({edge.value(), data});
      if (!edge.node.is({"Gather"}) || edge.input != 0 || data.rank() != 2) continue;
      tables_.push_back(edge.value());
      find_zero_rows(edge, data);
    }
  }

  void run() {
    // A `Clip` that is a whole module is an `nn.Hardtanh`.
    for (OnnxNode& node : restorer_.graph().nodes) {
      if (!node.is({"Clip"}) || !node.name.starts_with('/') || module_of(node).empty()) continue;
      const auto is_part = [&](const OnnxNode* n) { return n == &node || n->is({"Constant"}); };
      if (std::ranges::all_of(modules_[module_of(node)], is_part)) node.passes_at_bound = false;
    }
    restore_attention();
    for (const Edge& edge : restorer_.stored_edges()) {
      if (!is_anonymous(edge.value()) || !edge.node.name.starts_with('/')) continue;
      const std::string module = module_of(edge.node);
      const LazyTensor data = restorer_.data_of(edge.value());
      const Use use{&edge.node, edge.input};
      if (use.is({"MatMul"}) && edge.input == 1 && data.rank() == 2) {
        restore_linear(edge, module, transpose_of(data));
      } else if (use.is({"Conv"}) && edge.input == 1 && has_folded_bias(edge.node)) {
        join_calls(edge, module);
      } else if (use.is_recurrent() && edge.input >= 1 && edge.input <= 3) {
        const auto earlier = std::ranges::find(modules_[module], &edge.node);
        const auto layer = std::count_if(modules_[module].begin(), earlier, [&](const OnnxNode* n) {
          return n->type == edge.node.type;
        });
        const std::string prefix = member_of(first_call(module, edge, layer), "");
        if (edge.input == 2) find_twin(edge, fmt::format("{}weight_hh_l{}", prefix, layer), data);
        if (edge.input == 2 && may_lack_levels(module))
          restorer_.result().guessed.push_back(fmt::format("{}weight_hh_l{}", prefix, layer));
        restorer_.bind_recurrent(edge, prefix, static_cast<int>(layer));
      } else if (use.is({"PRelu"}) || (use.is({"Mul", "Add"}) && is_group_norm(module))) {
        const std::string name =
            member_of(first_call(module, edge, 0), use.is({"Add"}) ? "bias" : "weight");
        if (may_lack_levels(module)) restorer_.result().guessed.push_back(name);
        restorer_.bind_reshaped(edge, name, {data.count()});
      } else if (use.is({"Add"}) && data.rank() > 2 && !is_uniform(data) && has_copies(data)) {
        restore_position_bias(edge, module);
      }
    }
  }

 private:
  /// Each call of a convolution is folded with its batch norm by itself, as in a Siamese network.
  void join_calls(const Edge& edge, const std::string& module) {
    const OnnxNode& first =
        *convolutions_.emplace(first_call(module, edge, 0), &edge.node).first->second;
    if (&first == &edge.node) return;
    restorer_.drop({edge.node, 2});
    restorer_.drop({edge.node, 1});
    edge.node.inputs.insert(edge.node.inputs.end(), first.inputs.begin() + 1, first.inputs.end());
  }

  /// Attention's bias for each relative position was looked up in a table. A learnt one looks
  /// random, where ALiBi's slopes, a prior and a mask do not.
  void restore_position_bias(const Edge& edge, const std::string& module) {
    constexpr double kLeastMask = 50;
    const std::string name =
        restorer_.bind_gathered(edge, member_of(module, edge.value()), Finding::undecided);
    const LazyTensor table = restorer_.data_of(name);
    const auto [least, most] = bounds_of(table);
    if (table.rank() == 2 && !has_copies(table) && least > -kLeastMask && least < 0 && most > 0)
      restorer_.result().findings[name] = Finding::parameter;
  }

  /// `padding_idx` is not recorded. That row starts as zeros and stays so, but so may a row that
  /// trains, and the data or a key must tell which it is.
  void find_zero_rows(const Edge& edge, const LazyTensor& rows) {
    // `nn.Embedding` calls its table so. Any other is indexed, and all of it trains.
    if (leaf_of(edge.value()) != "weight" || edge.node.attribute("axis", int64_t{0}) != 0) return;
    const Tensor table = rows.load();
    const std::vector<double> sizes = maximum(max(table, {1}), -min(table, {1})).values();
    Shape empty;
    for (int64_t row = 0; row < table.size(0); ++row) {
      if (sizes[row] == 0) empty.push_back(row);
    }
    if (empty.empty() || empty.size() == sizes.size()) return;
    if (empty.size() == 1) edge.node.padding_index = empty[0];
    restorer_.result().zero_rows[edge.value()] = empty;
  }

  /// A node's scope lacks each module that was not called: a `ModuleDict`, or one whose `forward`
  /// was run directly, as PEFT does. A tensor that has kept its name shows what a scope stands for.
  void learn_scope(std::string scope, std::string module) {
    // PEFT wraps a model twice, and calls only one of the two.
    const std::string root = scope.substr(0, scope.find('.'));
    if (module.starts_with("base_model.model.") && is_among(root, {"base_model", "model"})) {
      paths_[root] = "base_model.model";
      is_from_peft_ = true;
    }
    std::map<std::string, std::string> learnt;
    for (; !scope.empty() && leaf_of(scope) == leaf_of(module);
         scope = owner_of(scope), module = owner_of(module)) {
      learnt[scope] = module;
    }
    // What is left must only lack levels. Otherwise the node reads another module's tensor.
    if (lacks_only_levels(scope, module)) paths_.merge(learnt);
  }

  static bool lacks_only_levels(std::string scope, std::string module) {
    for (; !scope.empty() && !module.empty(); module = owner_of(module)) {
      if (leaf_of(scope) == leaf_of(module)) scope = owner_of(scope);
    }
    return scope.empty();
  }

  /// The source model's name for the module of a scope.
  std::string path_of(const std::string& scope) const {
    if (const auto known = paths_.find(scope); known != paths_.end()) return known->second;
    return scope.empty() ? "" : member_of(path_of(owner_of(scope)), leaf_of(scope));
  }

  /// Whether a scope that no tensor's name confirms is in doubt, because the module around it is
  /// seen to call the layers of one that is not called itself. A list of blocks in a `ModuleDict`
  /// says nothing of the head beside it.
  bool may_lack_levels(const std::string& scope) const {
    const bool is_in_sequence = leaf_of(scope).find_first_not_of("0123456789") == std::string::npos;
    if (is_from_peft_ || is_in_sequence || paths_.contains(scope) ||
        paths_.contains(without_number(scope)))
      return false;
    const std::string caller = owner_of(scope);
    return std::ranges::any_of(paths_, [&](const auto& known) {
      return owner_of(known.first) == caller && !paths_.contains(known.first + ".0") &&
             owner_of(known.second) != path_of(caller);
    });
  }

  bool calls_modules(const std::string& scope) const {
    const std::string prefix = member_of(scope, "");
    const auto next = modules_.upper_bound(prefix);
    return next != modules_.end() && next->first.starts_with(prefix);
  }

  /// `nn.MultiheadAttention` splits its input projection unless query, key and value are one
  /// tensor, and the exporter folds the parts. The output projection has kept its name.
  void restore_attention() {
    constexpr std::string_view kOutput = "out_proj.weight";
    std::map<std::string, std::vector<Edge>> weights;
    std::map<std::string, std::vector<Edge>> biases;
    for (const Edge& edge : restorer_.stored_edges()) {
      const std::string scope = module_of(edge.node);
      const std::string name = edge.value();
      const LazyTensor data = restorer_.data_of(name);
      if (is_anonymous(name) && edge.node.is({"MatMul"}) && edge.input == 1 && data.rank() == 2)
        weights[scope].push_back(edge);
      if (is_anonymous(name) && edge.node.is({"Add"}) && data.rank() == 1)
        biases[scope].push_back(edge);
      if (!edge.node.is({"Gemm"}) || !name.ends_with(kOutput) || data.rank() != 2) continue;
      restore_projections(name.substr(0, name.size() - kOutput.size()), data.shape()[0],
                          std::exchange(weights[scope], {}), std::exchange(biases[scope], {}));
    }
  }

  void restore_projections(const std::string& prefix, int64_t width,
                           const std::vector<Edge>& weights, const std::vector<Edge>& biases) {
    const auto are_whole = [&](const std::vector<Edge>& parts) {
      int64_t outputs = 0;
      for (const Edge& part : parts) outputs += restorer_.data_of(part.value()).shape().back();
      return parts.size() > 1 && outputs == 3 * width;
    };
    const auto takes_width = [&](const Edge& part) {
      return restorer_.data_of(part.value()).shape()[0] == width;
    };
    if (are_whole(biases)) restorer_.bind_stacked(biases, prefix + "in_proj_bias");
    if (!are_whole(weights)) return;
    if (std::ranges::all_of(weights, takes_width))
      return restorer_.bind_stacked(weights, prefix + "in_proj_weight");
    for (size_t i = 0; i < 3 && weights.size() == 3; ++i)
      restorer_.bind_transposed(weights[i], fmt::format("{}{}_proj_weight", prefix, "qkv"[i]));
  }

  /// PEFT keeps a layer's adapters in `ModuleDict`s, so both of LoRA's factors have the adapter's
  /// name for their scope, and a number if it is taken. B is the one that reads another's result.
  std::string peft_path_of(const std::string& scope, const OnnxNode& matmul) const {
    const std::string layer = owner_of(scope);
    const std::string adapter = without_number(leaf_of(scope));
    if (adapter == "base_layer") return "";
    if (!modules_.contains(member_of(layer, "base_layer"))) {
      const bool is_copy = is_from_peft_ && adapter == "default";
      return is_copy ? member_of(path_of(layer), "modules_to_save.default") : "";
    }
    const OnnxNode* before = index_.maker_of(matmul.inputs[0]);
    const bool is_second =
        before != nullptr && before->is({"MatMul"}) && owner_of(module_of(*before)) == layer;
    return member_of(path_of(layer), (is_second ? "lora_B." : "lora_A.") + adapter);
  }

  bool is_group_norm(const std::string& module) {
    const auto& nodes = modules_[module];
    return std::ranges::any_of(nodes, [](auto* n) { return n->is({"InstanceNormalization"}); }) &&
           std::ranges::all_of(nodes, [](auto* n) {
             return n->is({"InstanceNormalization", "Constant", "Reshape", "Shape", "Mul", "Add"});
           });
  }

  /// The second call of the module "fc" is named "fc_1", as a module of that name would be. It has
  /// the same weights, though.
  std::string first_call(const std::string& module, const Edge& edge, int64_t layer) {
    const LazyTensor data = restorer_.data_of(edge.value());
    const auto key = [&](const std::string& name) {
      return std::tuple(name, edge.node.type, edge.input, layer);
    };
    const auto first = seen_.find(key(without_number(module)));
    // Fresh norms are all equal, but no child of a `Sequential` is called "1_1".
    const bool is_numbered_twice =
        leaf_of(without_number(module)).find_first_not_of("0123456789") == std::string::npos;
    const bool is_repeat = first != seen_.end() && (!is_uniform(data) || is_numbered_twice) &&
                           are_equal(first->second, data);
    if (is_repeat) return path_of(without_number(module));
    seen_[key(module)] = data;
    return path_of(module);
  }

  /// The bias that the same module adds to a matmul's result, if it has kept its name.
  std::string bias_of(const OnnxNode& matmul) const {
    for (const Use& next : index_.readers_of(matmul.outputs[0])) {
      if (!next.is({"Add"}) || next.node->inputs.size() != 2 ||
          module_of(*next.node) != module_of(matmul))
        continue;
      const std::string& bias = next.node->inputs[1 - next.input];
      if (bias.ends_with("bias") && restorer_.data_of(bias).defined()) return bias;
    }
    return "";
  }

  /// A bias tells the weight's name: "in_proj_weight" for "in_proj_bias". One that is tied to a
  /// bias of the module around, as that of BERT's decoder is, has that one's name.
  std::string name_beside_bias(const Edge& edge, const std::string& module) {
    const std::string bias = bias_of(edge.node);
    if (bias.empty()) return "";
    const bool is_tied = modules_[module].size() == 2 && !module.empty() &&
                         !calls_modules(module) && !paths_.contains(module) &&
                         bias == member_of(path_of(owner_of(module)), "bias");
    if (!is_tied) return bias.substr(0, bias.size() - 4) + "weight";
    const std::string layer = first_call(module, edge, 0);
    Names& aliases = restorer_.result().aliases[bias];
    if (std::ranges::count(aliases, member_of(layer, "bias")) == 0)
      aliases.push_back(member_of(layer, "bias"));
    return member_of(layer, "weight");
  }

  void restore_linear(const Edge& edge, const std::string& module, const LazyTensor& weight) {
    std::string name = name_beside_bias(edge, module);
    const bool is_by_scope = name.empty() && modules_[module].size() == 1;
    // A module that calls others is no `nn.Linear`, though its one op of its own is `F.linear`.
    const bool is_functional = is_by_scope && calls_modules(module);
    if (is_by_scope) {
      const std::string adapter = peft_path_of(module, edge.node);
      name = member_of(adapter.empty() ? first_call(module, edge, 0) : adapter, "weight");
    }
    const auto tied = std::ranges::find_if(tables_, [&](const std::string& table) {
      return are_equal(restorer_.data_of(table), weight) && !is_uniform(weight);
    });
    if (tied != tables_.end()) {
      if (!name.empty() && name != *tied && !is_functional)
        restorer_.result().aliases[*tied].push_back(name);
      name = *tied;
    } else if (!name.empty()) {
      find_twin(edge, name, weight);
      if (is_functional || (is_by_scope && may_lack_levels(module)))
        restorer_.result().guessed.push_back(name);
    }
    // What `F.linear` is given may as well be a buffer, a masked weight or a part of a table.
    const bool is_in_doubt = tied == tables_.end() &&
                             (is_functional || looks_designed(weight) || is_part_of_table(weight));
    if (!name.empty())
      restorer_.bind_transposed(edge, name, is_in_doubt ? Finding::undecided : Finding::parameter);
  }

  /// Whether it is an embedding without its first or its last rows.
  bool is_part_of_table(const LazyTensor& weight) const {
    return !is_uniform(weight) && std::ranges::any_of(tables_, [&](const std::string& name) {
      const LazyTensor table = restorer_.data_of(name);
      const int64_t spare = table.count() - weight.count();
      return spare > 0 && table.shape()[1] == weight.shape()[1] &&
             (are_equal(table.part(0, weight.shape()), weight) ||
              are_equal(table.part(spare, weight.shape()), weight));
    });
  }

  /// The exporter folds each use of a weight by itself, so a tied one looks like a copy.
  void find_twin(const Edge& edge, const std::string& name, const LazyTensor& weight) {
    if (std::ranges::count(matrices_, name, &Matrix::name) > 0 || !looks_drawn(weight)) return;
    const Matrix* twin = nullptr;
    for (const Matrix& other : matrices_) {
      if (!are_equal(other.data, weight)) continue;
      const bool is_copy =
          !have_different_biases(other.name, name) && are_in_clones(other.name, name);
      twin = is_copy ? nullptr : &other;
      if (is_copy) break;
    }
    if (twin != nullptr) {
      const auto is_read = [&](const std::string& value) {
        return !index_.readers_of(value).empty();
      };
      const auto result = std::ranges::find_if(edge.node.outputs, is_read);
      restorer_.result().obstacles.push_back(
          {result != edge.node.outputs.end() ? *result : edge.node.outputs[0],
           {twin->name, name},
           fmt::format("'{}' and '{}' are equal, and the file does not tell whether they are tied "
                       "or are copies; export with do_constant_folding=False",
                       twin->name, name)});
    }
    matrices_.push_back({name, weight});
  }

  /// Unlike zeros or an identity, which many layers may start from.
  static bool looks_drawn(const LazyTensor& weight) {
    constexpr int64_t kGlance = 4096;
    const std::vector<double> values = weight.read(0, std::min(weight.count(), kGlance)).values();
    return std::set(values.begin(), values.end()).size() > 2;
  }

  /// A copy of a layer has its bias too.
  bool have_different_biases(const std::string& a, const std::string& b) const {
    if (!a.ends_with("weight") || !b.ends_with("weight")) return false;
    const auto bias_beside = [&](const std::string& weight) {
      return restorer_.data_of(weight.substr(0, weight.size() - 6) + "bias");
    };
    const LazyTensor first = bias_beside(a);
    const LazyTensor second = bias_beside(b);
    return first.defined() && second.defined() && !are_equal(first, second);
  }

  /// Whether two weights have the same place in numbered blocks, or in modules that hold equal
  /// tensors under their own names. Tied tensors that are not folded have only one name.
  bool are_in_clones(std::string a, std::string b) const {
    int depth = 0;
    for (; !a.empty() && !b.empty() && leaf_of(a) == leaf_of(b); ++depth) {
      a = owner_of(a);
      b = owner_of(b);
    }
    const auto is_numbered = [](const std::string& module) {
      return !module.empty() &&
             leaf_of(module).find_first_not_of("0123456789") == std::string::npos;
    };
    if (depth > 1 && is_numbered(a) && is_numbered(b)) return true;
    a = member_of(a, "");
    for (auto own = named_.lower_bound(a); own != named_.end() && own->first.starts_with(a);
         ++own) {
      const auto twin = named_.find(member_of(b, own->first.substr(a.size())));
      if (twin != named_.end() && twin != own && !is_uniform(own->second) &&
          are_equal(own->second, twin->second)) {
        return true;
      }
    }
    return false;
  }

  struct Matrix {
    std::string name;
    LazyTensor data;
  };

  Restorer& restorer_;
  UseIndex index_;
  std::map<std::string, std::vector<const OnnxNode*>> modules_;
  std::map<std::string, std::string> paths_;             ///< Of the modules that scopes stand for.
  std::map<std::string, const OnnxNode*> convolutions_;  ///< The first call of each folded one.
  bool is_from_peft_ = false;
  Names tables_;                  ///< Of embeddings, to which an output layer may be tied.
  std::vector<Matrix> matrices_;  ///< Of the layers so far.
  std::map<std::string, LazyTensor> named_;  ///< The tensors that have kept their names.
  std::map<std::tuple<std::string, std::string, size_t, int64_t>, LazyTensor> seen_;
};

}  // namespace

void restore_torchscript(Restorer& restorer) { TorchScriptPass(restorer).run(); }

}  // namespace tutti::onnx_import
