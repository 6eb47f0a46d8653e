#include "io/onnx/import/imported_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>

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

/// Only these say that 0 is for padding. PyTorch's own boolean masks are true for it.
bool is_usual_mask(const Port& input) {
  return input.name == "attention_mask" ||
         ((input.name == "mask" || input.name == "input_mask") && input.dtype() != DType::boolean);
}

std::string input_named(const Setting& given, const OnnxGraph& graph) {
  if (std::ranges::count(graph.inputs, given.text(), &Port::name) == 0)
    given.reject(fmt::format("the model has no input '{}'", given.text()));
  return given.text();
}

std::string mask_input(const Setting& given, const OnnxGraph& graph) {
  if (given.is_null()) return "";
  if (!given.is("auto")) return input_named(given, graph);
  Names found;
  bool is_clear = true;
  for (const Port& input : graph.inputs) {
    const auto has = [&](const char* word) { return input.name.find(word) != std::string::npos; };
    if (!(has("mask") || has("pad")) || (input.shape && input.shape->size() != 2)) continue;
    is_clear = found.empty() && is_usual_mask(input);
    found.push_back(input.name);
  }
  if (!is_clear) {
    given.reject(
        fmt::format("it is not plain which tokens the mean leaves out; name '{}' as 'mask' if it "
                    "is 0 for padding, or as 'padding' if it is true for it, as in PyTorch",
                    fmt::join(found, "' or '")));
  }
  return found.empty() ? "" : found[0];
}

Head head_of(const Setting& head, const OnnxGraph& graph) {
  const Setting& pool = head["pool"];
  Head result{.from = head["from"].text(),
              .pool = pool.is("mean")    ? Head::Pool::mean
                      : pool.is("first") ? Head::Pool::first
                                         : Head::Pool::none,
              .marks_padding = !head["padding"].is_null(),
              .outputs = head["outputs"].integer()};
  if (result.marks_padding && !head["mask"].is_null() && !head["mask"].is("auto"))
    head["padding"].reject("give either this or 'mask'");
  if (!pool.is("mean")) return result;
  result.mask =
      result.marks_padding ? input_named(head["padding"], graph) : mask_input(head["mask"], graph);
  return result;
}

/// The Softmax that ends an output, if any, and whether its result is rearranged on the way.
std::pair<const OnnxNode*, bool> softmax_behind(std::string name, const OnnxGraph& graph) {
  static const Names rearranging{"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"};
  bool is_rearranged = false;
  for (const OnnxNode& node : graph.nodes | std::views::reverse) {
    if (node.outputs[0] != name || node.inputs.empty()) continue;
    if (node.type == "Softmax") return {&node, is_rearranged};
    name = node.inputs[0];
    if (node.type == "Identity" || node.type == "Cast") continue;
    if (std::ranges::count(rearranging, node.type) == 0) break;
    is_rearranged = true;
  }
  return {nullptr, false};
}

int64_t axis_of(const OnnxNode& softmax, int opset) {
  const auto given = softmax.attributes.find("axis");
  if (given != softmax.attributes.end()) return std::get<int64_t>(given->second);
  return opset < 13 ? 1 : -1;
}

bool is_all_finite(const Tensor& data) {
  return data.count() == 0 ||
         (std::isfinite(min(data).item().real()) && std::isfinite(max(data).item().real()));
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
                 "The input that is 0 for tokens to leave out of the mean; `auto` takes "
                 "`attention_mask`, or a `mask` or `input_mask` of numbers.")
                .defaults_to("auto"),
            text("padding", "Instead of `mask`, the input that is true for tokens to leave out.")
                .defaults_to(nullptr),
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
  roles_ = blaming(settings["onnx"], [&] { return roles_of(model_); });
  std::ranges::move(signs_of_folding(model_.graph), std::back_inserter(warnings_));
  if (const Names random = random_nodes(model_.graph); !random.empty()) {
    warnings_.push_back(
        fmt::format("{} nodes, such as '{}', draw random numbers in evaluation and in the export "
                    "too; if they are for training only, export their modules in eval mode",
                    random.size(), random[0]));
  }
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
    require_inner_inference_form(graph);
    if (provenance_of(model_).is_from_pytorch) separate_merged_weights(graph);
    store_constants(graph, settings["train"]);
    free_batch_axis(model_, samples);
    stochastic_depth_to_dropout(model_);
  });
  if (head.is_null()) return {};
  const Head wanted = head_of(head, graph);
  if (wanted.pool == Head::Pool::mean && wanted.mask.empty() && head["mask"].is("auto") &&
      graph.inputs.size() > 1) {
    warnings_.emplace_back(
        "no input is named as a mask, so the head's mean takes in any padding; set "
        "model.head.mask to an input, or to null");
  }
  return blaming(head, [&] { return add_head(model_, wanted, samples); });
}

void ImportedModel::add_weights(const Setting& settings, const Names& head) {
  for (Role& role : roles_) {
    const bool is_statistic = role.kind == Role::Kind::statistic;
    if (!is_statistic && is_named(settings["train"], role.name)) {
      role.kind = Role::Kind::weight;
      role.may_be_buffer = false;
    }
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
  const Setting& given = lora["targets"];
  const auto require_adapter = [&](const Setting& pattern) {
    const auto is_adapted = [&](const Weight& weight) {
      return weight.up.defined() && matches(pattern.text(), weight.role.name);
    };
    if (std::ranges::any_of(weights_, is_adapted)) return;
    pattern.reject(
        fmt::format("'{}' gets no adapter, which is only for the weight of a product or a "
                    "convolution that does not train whole; move it to model.train",
                    pattern.text()));
  };
  if (given.kind() != Setting::Kind::scalar) std::ranges::for_each(given.items(), require_adapter);
}

Names ImportedModel::warnings() const {
  Names doubtful;
  for (const Weight& weight : weights_) {
    if (weight.role.may_be_buffer && !weight.variable.is_frozen())
      doubtful.push_back(weight.role.name);
  }
  Names all = warnings_;
  if (doubtful.empty()) return all;
  constexpr size_t kShown = 8;
  all.push_back(fmt::format(
      "{} tensors train that may be buffers, which the file does not tell from parameters: "
      "'{}'{}; name each in model.freeze or in model.train",
      doubtful.size(), fmt::join(doubtful | std::views::take(kShown), "', '"),
      doubtful.size() > kShown ? " and more" : ""));
  return all;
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
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Port& output = model_.graph.outputs[i];
    const auto [softmax, is_rearranged] = softmax_behind(output.name, model_.graph);
    if (softmax == nullptr) continue;
    if (is_rearranged) {
      const std::string problem = fmt::format(
          "cross_entropy takes logits, and the output '{}' is rearranged after the Softmax '{}', "
          "which therefore cannot be left out; export the model without it",
          output.name, softmax->label());
      if (outputs_.size() == 1) throw InputError(problem);
      warnings_.push_back(problem);
      continue;
    }
    outputs_[i] = softmax->inputs[0];
    const int64_t axis = axis_of(*softmax, model_.opset);
    if (axis == -1 || axis + 1 == (output.shape ? std::ssize(*output.shape) : 2)) continue;
    warnings_.push_back(
        fmt::format("the Softmax '{}' is over axis {} and is left out of training, which is right "
                    "only if that is the loss's class_axis",
                    softmax->label(), axis));
  }
}

Tensors ImportedModel::run(const Tensors& inputs, DType float_type) const {
  if (Trace::current() == nullptr) {
    Backend& backend = weights_.empty() ? cpu_backend() : weights_[0].variable.data().backend();
    return Program(trace([&](const Tensors& x) { return run(x, float_type); }, types_of(inputs)),
                   backend)
        .run(inputs);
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
    const Tensor value = value_of(weight).to(cpu_backend());
    stored.content = cast(value, stored.tensor().dtype());
    if (stored.tensor().dtype() == DType::float16 && !is_all_finite(stored.tensor()) &&
        is_all_finite(value)) {
      throw InputError(
          fmt::format("'{}' has grown too large for the file's float16; train from a float32 "
                      "export, with this run's checkpoint as model.weights",
                      stored.name));
    }
  }
  std::erase_if(trained.metadata,
                [](const auto& entry) { return entry.first.starts_with("tutti."); });
  trained.metadata.insert(metadata.begin(), metadata.end());
  write_model(trained, path);
}

}  // namespace tutti::onnx_import
