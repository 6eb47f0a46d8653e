#include "models/adapters/head.h"

#include <fmt/core.h>
#include <algorithm>
#include <set>
#include "autograd/layer_axes.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "core/ops/composites/batch_norm.h"
#include "core/ops/ops.h"
#include "core/options/wording.h"
#include "models/adapters/adapter.h"
#include "models/layers/linear.h"

namespace tutti {
namespace {

Module& module_named(const Setting& name, Module& model) {
  std::vector<std::string> paths;
  for (Module* module : model.modules()) {
    if (name.is(module->path())) return *module;
    if (!module->path().empty()) paths.push_back(module->path());
  }
  name.reject(fmt::format("the model has no module '{}'; {}", name.text(),
                          option::suggestion(name.text(), paths)));
}

/// Whether features are [N, C, ...], as a convolution gives them, and not tokens [N, T, C]. With
/// three axes, the nearest op before them that is particular to either kind tells.
bool has_channels_first(const Graph& graph, Value features) {
  if (graph.type(features).rank() != 3) return graph.type(features).rank() > 3;
  for (std::set<int> open{features.node}; !open.empty();) {
    const Node& node = graph.nodes[open.extract(std::prev(open.end())).value()];
    if (is<op::Conv, op::ConvInputGrad, op::Pool, op::BatchNorm>(node.op)) return true;
    if (is<op::MatMul, op::Transpose>(node.op)) return false;
    for (const Value input : node.inputs) open.insert(input.node);
  }
  return false;
}

int axis_for_head(const Graph& graph, bool follows_layers) {
  const Value features = graph.outputs[0];
  const std::optional<int> found = follows_layers ? channel_axis_of(graph, features) : std::nullopt;
  return found.value_or(has_channels_first(graph, features) ? 1 : -1);
}

class NewHead final : public Adapter {
 public:
  NewHead(std::unique_ptr<Module> body, const Setting& head, TensorTypes samples,
          std::optional<int64_t> padding)
      : Adapter(std::move(body)),
        last_(module_named(head["from"], model())),
        pool_(head["pool"].text()),
        padding_(padding) {
    for (TensorType& type : samples) type.shape.insert(type.shape.begin(), 2);
    const RandomKey key(0);
    const TrainingMode training;
    const Graph graph =
        trace([&](const Tensors& x) { return model().call_up_to(last_, x); }, samples);
    if (graph.outputs.empty() || graph.type(graph.outputs[0]).rank() < 2)
      head["from"].reject(
          "that module gives no features; name one inside it, or the one before it");
    has_own_padding_ =
        graph.outputs.size() == 2 && graph.type(graph.outputs[1]).dtype == DType::boolean;
    channel_axis_ = has_own_padding_ ? -1 : axis_for_head(graph, head["find_channels"].flag());
    drop_state_not_in(graph);
    const auto is_ours = [](const Variable& own) { return own.name() == "head.weight"; };
    if (std::ranges::any_of(model().state(), is_ours))
      head["from"].reject("the model's own 'head' comes before that; cut it earlier");
    const Shape& shape = graph.type(graph.outputs[0]).shape;
    linear_ = &add<Linear>("head", channel_axis_ < 0 ? shape.back() : shape[channel_axis_],
                           head["outputs"].integer());
  }

  std::vector<std::string> output_names() const override { return {"logits"}; }
  TensorTypes memory_types() const override { return {}; }
  bool is_causal() const override { return false; }
  Variables fresh_state() const override { return linear_->state(); }

 private:
  void drop_state_not_in(const Graph& graph) {
    std::set<Variable> read;
    for (const Node& node : graph.nodes) {
      if (const auto* state = op_cast<op::State>(node.op)) read.insert(state->variable);
    }
    remove_state([&](const Variable& own) { return !read.contains(own); });
  }

  Tensors forward_all(const Tensors& inputs) override {
    const Tensors outputs = model().call_up_to(last_, inputs);
    const Tensor features =
        channel_axis_ < 0 ? outputs[0] : move_axis(outputs[0], channel_axis_, -1);
    if (features.rank() == 2 || pool_ == "none") return {(*linear_)(features)};
    const Tensor places = reshape(features, {features.size(0), -1, features.size(-1)});
    if (pool_ == "first") return {(*linear_)(select(places, 1, 0))};
    Tensor padding = has_own_padding_ ? outputs[1] : Tensor();
    if (!has_own_padding_ && padding_) padding = equal(cast(inputs[0], DType::int64), *padding_);
    return {(*linear_)(padding.defined() ? mean_of_tokens(places, padding) : mean(places, {1}))};
  }

  static Tensor mean_of_tokens(const Tensor& places, const Tensor& padding) {
    if (padding.shape() != Shape{places.size(0), places.size(1)})
      refuse("head",
             "the features have another length than the text, so their padding is not known; cut "
             "the model before that");
    const Tensor is_padding = unsqueeze(padding, -1);
    const Tensor tokens = sum(cast(logical_not(is_padding), places.dtype()), {1});
    return sum(where(is_padding, 0, places), {1}) / maximum(tokens, 1);
  }

  Module& last_;
  std::string pool_;
  std::optional<int64_t> padding_;
  bool has_own_padding_ = false;  ///< Whether the module gives that as a second output.
  int channel_axis_ = -1;
  Linear* linear_ = nullptr;
};

}  // namespace

Option head_options() {
  using namespace option;  // Every line here is a declaration.
  return section("head", "Replaces the outputs by a new linear layer.",
                 {text("from", "The module after which the model is cut."),
                  choice("pool",
                         "How tokens [N, T, C] or images [N, C, ...] become one vector a sample.",
                         {"mean", "first", "none"})
                      .defaults_to("mean"),
                  flag("find_channels",
                       "Follows the last layer's channels through the graph. Without it, four axes "
                       "or more are [N, C, ...].")
                      .defaults_to(true),
                  integer("outputs", "The number of outputs.").at_least(1).at_most(1 << 24)})
      .defaults_to(nullptr);
}

std::unique_ptr<Module> with_head(std::unique_ptr<Module> model, const Setting& head,
                                  const TensorTypes& samples, std::optional<int64_t> padding) {
  return std::make_unique<NewHead>(std::move(model), head, samples, padding);
}

}  // namespace tutti
