#include "io/onnx/import/imported_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/name_pattern.h"
#include "core/program.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/infer.h"
#include "io/onnx/import/operators.h"

namespace tutti::onnx_import {
namespace {

/// Turns each fault into one of a setting.
template <typename Work>
auto blaming(const Setting& setting, const Work& work) {
  try {
    return work();
  } catch (const Error& fault) {
    setting.reject(fault.what());
  }
}

bool is_named(const Setting& patterns, const std::string& name) {
  if (patterns.kind() == Setting::Kind::scalar) return matches(patterns.text(), name);
  return std::ranges::any_of(patterns.items(),
                             [&](const Setting& each) { return matches(each.text(), name); });
}

/// Some exporters write weights as Constant nodes. Those that are to train become initialisers.
void store_constants(OnnxGraph& graph, const Setting& patterns) {
  std::erase_if(graph.nodes, [&](const OnnxNode& node) {
    const auto value = node.attributes.find("value");
    if (node.type != "Constant" || value == node.attributes.end() ||
        !is_named(patterns, node.outputs[0]))
      return false;
    const auto* data = std::get_if<Tensor>(&value->second);
    if (data == nullptr || !is_floating(data->dtype())) return false;
    graph.initializers.push_back({node.outputs[0], *data});
    return true;
  });
}

std::string mask_input(const Setting& given, const OnnxGraph& graph) {
  if (given.is_null()) return "";
  Names found;
  for (const Port& input : graph.inputs) {
    const bool is_mask =
        input.name.find("mask") != std::string::npos && (!input.shape || input.shape->size() == 2);
    if (given.is("auto") ? is_mask : given.is(input.name)) found.push_back(input.name);
  }
  if (found.size() > 1) given.reject(fmt::format("name one of '{}'", fmt::join(found, "', '")));
  if (found.empty() && !given.is("auto"))
    given.reject(fmt::format("the model has no input '{}'", given.text()));
  return found.empty() ? "" : found[0];
}

Head head_of(const Setting& head, const OnnxGraph& graph) {
  const Setting& pool = head["pool"];
  return {head["from"].text(),
          pool.is("mean")    ? Head::Pool::mean
          : pool.is("first") ? Head::Pool::first
                             : Head::Pool::none,
          pool.is("mean") ? mask_input(head["mask"], graph) : "", head["outputs"].integer()};
}

/// Numbers of one kind convert to the type that the model declares.
Tensor fitted(const Tensor& x, const Port& port, DType float_type) {
  const DType declared = port.dtype();
  if (is_floating(declared) != is_floating(x.dtype()) || !port.admits(x.shape())) {
    throw InputError(fmt::format("the input '{}' must be {}, and is {}", port.name, to_string(port),
                                 to_string(x.type())));
  }
  return cast(x, is_floating(declared) ? float_type : declared);
}

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

}  // namespace

Catalog::Entry ImportedModel::entry() {
  using namespace option;
  const Setting none = Setting::list();
  return {
      "onnx",
      "Any ONNX file; see [ONNX](onnx.md). Its key `onnx` stands for the name.",
      {option::path("onnx", "The file."),
       name_patterns("train",
                     "Tensors to train, though they look like constants, or `freeze` or `lora` "
                     "would freeze them.")
           .defaults_to(none),
       name_patterns("reinitialize", "Weights and statistics to start afresh.").defaults_to(none),
       section(
           "head", "Replaces the outputs by a new linear layer.",
           {text("from", "The tensor to cut the model at."),
            choice("pool", "How tokens [N, T, C] or images [N, C, ...] become one vector a sample.",
                   {"mean", "first", "none"})
                .defaults_to("mean"),
            text("mask",
                 "The input that is 0 for tokens to leave out of the mean; `auto` takes one with "
                 "'mask' in its name.")
                .defaults_to("auto"),
            integer("outputs", "How many it gives.").at_least(1).at_most(1 << 24)})
           .defaults_to(nullptr),
       section(
           "lora",
           "Freezes the model, but for a new head, and trains low-rank adapters that export "
           "merges.",
           {integer("rank", "Of each adapter.").defaults_to(8).at_least(1).at_most(4096),
            real("alpha", "Adapters are scaled by this over the rank; by default it is the rank.")
                .above(0)
                .defaults_to(nullptr),
            name_patterns("targets",
                          "The weights to adapt; by default those of all matrix products.")
                .defaults_to(none)})
           .defaults_to(nullptr)}};
}

ImportedModel::ImportedModel(const Setting& settings, const TensorTypes& samples)
    : ImportedModel(blaming(settings["onnx"], [&] { return read_model(settings["onnx"].path()); }),
                    settings, samples) {}

ImportedModel::ImportedModel(OnnxModel original, const Setting& settings,
                             const TensorTypes& samples)
    : original_(std::move(original)),
      fingerprint_(fmt::format("{:016x}", onnx_import::fingerprint(original_.graph))),
      model_(original_) {
  const Untraced now;
  const Names head = edit(settings, samples);
  outputs_ = output_names();
  roles_ = blaming(settings["onnx"], [&] { return roles_of(model_.graph); });
  warnings_ = signs_of_folding(model_.graph);
  add_weights(settings, head);
  // Adapters leave alone what is to train whole, and whatever starts afresh.
  Variables exempt = matching(settings["train"], parameters());
  std::ranges::copy(matching(settings["reinitialize"], state()), std::back_inserter(exempt));
  for (const Weight& weight : weights_) {
    if (std::ranges::count(head, weight.role.name) > 0) exempt.push_back(weight.variable);
  }
  if (!settings["lora"].is_null()) add_adapters(settings["lora"], exempt);
}

Names ImportedModel::edit(const Setting& settings, const TensorTypes& samples) {
  OnnxGraph& graph = model_.graph;
  const Setting& head = settings["head"];
  if (!head.is_null()) blaming(head["from"], [&] { cut_at(graph, head["from"].text()); });
  blaming(settings["onnx"], [&] {
    if (graph.inputs.empty()) throw InputError("the model has no input");
    require_runnable(model_);
    to_inference_form(graph);
    separate_merged_weights(graph);
    store_constants(graph, settings["train"]);
    free_batch_axis(model_, samples);
  });
  if (head.is_null()) return {};
  const Head wanted = head_of(head, graph);
  return blaming(head, [&] { return add_head(model_, wanted, samples); });
}

void ImportedModel::add_weights(const Setting& settings, const Names& head) {
  for (Role& role : roles_) {
    const bool is_statistic = role.kind == Role::Kind::statistic;
    if (!is_statistic && is_named(settings["train"], role.name)) role.kind = Role::Kind::weight;
    if (!is_statistic && role.kind != Role::Kind::weight) continue;
    const Tensor data = model_.graph.initializers[role.initializer].tensor();
    Initializer initializer = [data](const TensorType& type) { return cast(data, type.dtype); };
    if (is_named(settings["reinitialize"], role.name) || std::ranges::count(head, role.name) > 0)
      initializer = role.fresh;
    weights_.push_back({role, is_statistic ? buffer(role.name, {DType::float32, data.shape()},
                                                    initializer, Sharing::averaged)
                                           : parameter(role.name, data.shape(), initializer)});
  }
}

void ImportedModel::add_adapters(const Setting& lora, const Variables& exempt) {
  const int64_t rank = lora["rank"].integer();
  adapter_scale_ = lora["alpha"].is_null() ? 1 : lora["alpha"].real() / static_cast<double>(rank);
  const Variables targets = matching(lora["targets"], parameters());
  for (Weight& weight : weights_) {
    if (weight.role.kind != Role::Kind::weight || std::ranges::count(exempt, weight.variable) > 0)
      continue;
    weight.variable.set_frozen(true);
    const TensorType type = weight.variable.type();
    const bool is_target =
        targets.empty() ? type.rank() == 2 : std::ranges::count(targets, weight.variable) > 0;
    if (!is_target || weight.role.matrix == Role::Matrix::no) continue;
    const int64_t outputs = type.shape[weight.role.matrix == Role::Matrix::outputs_first ? 0 : 1];
    const double bound =
        std::sqrt(static_cast<double>(outputs) / static_cast<double>(type.count()));
    weight.down = parameter(weight.role.name + ".lora_a", {rank, type.count() / outputs},
                            [bound](const TensorType& own) { return uniform(own, -bound, bound); });
    weight.up = parameter(weight.role.name + ".lora_b", {outputs, rank}, zeros);
  }
  if (std::ranges::none_of(weights_, [](const Weight& weight) { return weight.up.defined(); })) {
    lora["targets"].reject("none of them is the weight of a product or a convolution");
  }
}

Tensor ImportedModel::value_of(const Weight& weight) const {
  if (!weight.up.defined()) return weight.variable;
  const Tensor up = weight.up * adapter_scale_;
  const bool is_flipped = weight.role.matrix == Role::Matrix::inputs_first;
  const Tensor change =
      is_flipped ? matmul(transpose(weight.down), transpose(up)) : matmul(up, weight.down);
  return weight.variable + reshape(change, weight.variable.type().shape);
}

std::vector<std::string> ImportedModel::input_names() const {
  return names_of(model_.graph.inputs);
}
std::vector<std::string> ImportedModel::output_names() const {
  return names_of(model_.graph.outputs);
}

void ImportedModel::leave_out_softmax() {
  for (std::string& output : outputs_) {
    std::string name = output;
    for (auto node = model_.graph.nodes.rbegin(); node != model_.graph.nodes.rend(); ++node) {
      if (node->outputs[0] != name || node->inputs.empty()) continue;
      name = node->inputs[0];
      if (node->type == "Softmax") output = name;
      if (node->type != "Identity" && node->type != "Cast") break;
    }
  }
}

Tensors ImportedModel::run(const Tensors& inputs, DType float_type) const {
  if (Trace::current() == nullptr) {
    Backend& backend = weights_.empty() ? cpu_backend() : weights_[0].variable.data().backend();
    return Compiled([&](const Tensors& x) { return run(x, float_type); }, backend)(inputs);
  }
  const OnnxGraph& graph = model_.graph;
  if (inputs.size() != graph.inputs.size()) {
    throw InputError(fmt::format("the model takes {} inputs ({}), not {}", graph.inputs.size(),
                                 fmt::join(input_names(), ", "), inputs.size()));
  }
  OnnxValues given;
  for (size_t i = 0; i < inputs.size(); ++i)
    given.emplace_back(fitted(inputs[i], graph.inputs[i], float_type));
  Interpreter interpreter(model_.opset, {.float_type = float_type});
  Scope scope = interpreter.enter(graph, given);
  for (const Weight& weight : weights_) {
    scope.bind(graph.initializers[weight.role.initializer].name,
               {.value = cast(value_of(weight), float_type), .variable = weight.variable});
  }
  OnnxValues results = interpreter.finish(graph, scope);
  for (size_t i = 0; i < results.size(); ++i) results[i] = scope[outputs_[i]].value;
  return output_tensors(graph, results);
}

void ImportedModel::save(const std::map<std::string, std::string>& metadata,
                         const std::filesystem::path& path) const {
  const Untraced now;
  OnnxModel trained = model_;
  for (const Weight& weight : weights_) {
    Stored& stored = trained.graph.initializers[weight.role.initializer];
    stored.content = cast(value_of(weight).to(cpu_backend()), stored.tensor().dtype());
  }
  std::erase_if(trained.metadata,
                [](const auto& entry) { return entry.first.starts_with("tutti."); });
  trained.metadata.insert(metadata.begin(), metadata.end());
  write_model(trained, path);
}

}  // namespace tutti::onnx_import
