// The TorchScript exporter keeps the names of the tensors that it leaves alone, and names each node
// after its module. What it folds is anonymous, so the module's nodes must tell what that was.

#include <algorithm>

#include "core/ops/ops.h"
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
      if (!edge.node.is({"Gather"}) || edge.input != 0 || data.rank() != 2) continue;
      tables_.push_back(edge.value());
      mark_padding_row(edge.node, data);
    }
  }

  void run() {
    for (const Edge& edge : restorer_.stored_edges()) {
      if (!is_anonymous(edge.value()) || !edge.node.name.starts_with('/')) continue;
      const std::string module = module_of(edge.node);
      const LazyTensor data = restorer_.data_of(edge.value());
      const Use use{&edge.node, edge.input};
      if (use.is({"MatMul"}) && edge.input == 1 && data.rank() == 2) {
        restore_linear(edge, module, transpose_of(data));
      } else if (use.is_recurrent() && edge.input >= 1 && edge.input <= 3) {
        const auto earlier = std::ranges::find(modules_[module], &edge.node);
        const auto layer = std::count_if(modules_[module].begin(), earlier, [&](const OnnxNode* n) {
          return n->type == edge.node.type;
        });
        restorer_.bind_recurrent(edge, member_of(first_call(module, edge, layer), ""),
                                 static_cast<int>(layer));
      } else if (use.is({"PRelu"}) || (use.is({"Mul", "Add"}) && is_group_norm(module))) {
        const std::string name =
            member_of(first_call(module, edge, 0), use.is({"Add"}) ? "bias" : "weight");
        restorer_.bind_reshaped(edge, name, {data.count()});
      }
    }
  }

 private:
  /// `padding_idx` is not recorded, but that row starts as zeros and stays so.
  static void mark_padding_row(OnnxNode& gather, const LazyTensor& rows) {
    const Tensor table = rows.load();
    const std::vector<double> sizes = maximum(max(table, {1}), -min(table, {1})).values();
    if (std::ranges::count(sizes, 0) == 1 && table.size(0) > 1 && table.size(1) > 1)
      gather.padding_index = std::ranges::find(sizes, 0) - sizes.begin();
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
    const bool is_repeat =
        first != seen_.end() && !is_uniform(data) && are_equal(first->second, data);
    if (is_repeat) return without_number(module);
    seen_[key(module)] = data;
    return module;
  }

  /// A bias keeps its name, and so tells the weight's: "in_proj_weight" for "in_proj_bias".
  std::string name_beside_bias(const OnnxNode& matmul) const {
    for (const Use& next : index_.readers_of(matmul.outputs[0])) {
      if (!next.is({"Add"}) || next.node->inputs.size() != 2) continue;
      const std::string& bias = next.node->inputs[1 - next.input];
      if (bias.ends_with("bias") && restorer_.data_of(bias).defined())
        return bias.substr(0, bias.size() - 4) + "weight";
    }
    return "";
  }

  void restore_linear(const Edge& edge, const std::string& module, const LazyTensor& weight) {
    std::string name = name_beside_bias(edge.node);
    if (name.empty() && modules_[module].size() == 1)
      name = member_of(first_call(module, edge, 0), "weight");
    const auto tied = std::ranges::find_if(tables_, [&](const std::string& table) {
      return are_equal(restorer_.data_of(table), weight) && !is_uniform(weight);
    });
    if (tied != tables_.end()) {
      if (!name.empty() && name != *tied) restorer_.result().aliases[*tied].push_back(name);
      name = *tied;
    }
    if (!name.empty()) restorer_.bind_transposed(edge, name);
  }

  Restorer& restorer_;
  UseIndex index_;
  std::map<std::string, std::vector<const OnnxNode*>> modules_;
  Names tables_;  ///< Of embeddings, to which an output layer may be tied.
  std::map<std::tuple<std::string, std::string, size_t, int64_t>, LazyTensor> seen_;
};

}  // namespace

void restore_torchscript(Restorer& restorer) { TorchScriptPass(restorer).run(); }

}  // namespace tutti::onnx_import
