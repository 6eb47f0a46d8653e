#include "io/onnx/imported_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "core/base/error.h"
#include "core/options/name_pattern.h"
#include "core/runtime/program.h"
#include "io/data/dataset/preparation.h"
#include "io/files/checksum.h"
#include "io/onnx/import/edits.h"
#include "io/onnx/import/infer.h"
#include "io/onnx/import/input_scale.h"
#include "io/onnx/import/operators.h"
#include "io/onnx/import/restore/adapters.h"
#include "io/onnx/import/restore/batch_norms.h"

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

/// Some exporters write weights as Constant nodes. Those that are to train become initialisers.
void store_constants(OnnxGraph& graph, const Setting& patterns) {
  std::erase_if(graph.nodes, [&](const OnnxNode& node) {
    const auto value = node.attributes.find("value");
    if (node.type != "Constant" || value == node.attributes.end() ||
        !matches_any(patterns, node.outputs[0]))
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
              .outputs = head["outputs"].integer(),
              .finds_channels = head["find_channels"].flag()};
  if (result.marks_padding && !head["mask"].is_null() && !head["mask"].is("auto"))
    head["padding"].reject("give either this or 'mask'");
  if (!pool.is("mean")) return result;
  result.mask =
      result.marks_padding ? input_named(head["padding"], graph) : mask_input(head["mask"], graph);
  return result;
}

/// Casts a weight to its file's type, and refuses a number that is finite only in float32.
LazyTensor in_type_of(const Stored& stored, const LazyTensor& weight) {
  const DType dtype = stored.data().dtype();
  if (dtype != DType::float16) return weight.cast(dtype);
  return weight.map(dtype, [name = stored.name](int64_t /*first*/, const Tensor& values) {
    const Tensor halves = cast(values, DType::float16);
    if (!are_equal(is_finite(halves), is_finite(values))) {
      throw InputError(
          fmt::format("'{}' has grown too large for the file's float16; train from a float32 "
                      "export, with this run's checkpoint as model.weights",
                      name));
    }
    return halves;
  });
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

/// Gives the embeddings that a key names their `padding_idx`. Returns their names.
Names set_padding_rows(OnnxGraph& graph, const Setting& rows) {
  Names tables;
  for (const std::string& pattern : rows.keys()) {
    const Setting& row = rows[pattern];
    const size_t before = tables.size();
    for (OnnxNode& node : graph.nodes) {
      if (!node.is({"Gather"}) || node.inputs.empty() || !matches(pattern, node.inputs[0]))
        continue;
      const auto table = std::ranges::find(graph.initializers, node.inputs[0], &Stored::name);
      if (table == graph.initializers.end() || table->data().rank() != 2) continue;
      const int64_t count = table->data().shape()[0];
      node.padding_index.reset();
      tables.push_back(table->name);
      if (row.is("none")) continue;
      if (row.integer() < -count || row.integer() >= count)
        row.reject(fmt::format("'{}' has only {} rows", table->name, count));
      node.padding_index = (row.integer() + count) % count;
    }
    if (tables.size() == before) row.reject(fmt::format("no embedding is called '{}'", pattern));
  }
  return tables;
}

std::string fingerprint_of(const OnnxModel& model) {
  const auto record = model.metadata.find(kModuleRecordKey);
  const uint64_t recorded = record != model.metadata.end() ? checksum(record->second) : 0;
  return fmt::format("{:016x}", fingerprint(model.graph) ^ recorded);
}

/// PyTorch's newer exporter may take the losses of `reduction="none"` for one number, and then
/// drops their sum.
void require_sums(const OnnxGraph& graph, const Tensors& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Port& port = graph.outputs[i];
    if (!port.shape || !port.shape->empty() || outputs[i].rank() == 0) continue;
    throw InputError(fmt::format(
        "the output '{}' is declared as one number but is {}, so the exporter has dropped a sum; "
        "multiply the losses by a mask or by ones_like(target) before summing them",
        port.name, to_string(outputs[i].type())));
  }
}

Names names_of(const std::vector<Port>& ports) {
  Names names;
  for (const Port& port : ports) names.push_back(port.name);
  return names;
}

}  // namespace

ImportedModel::ImportedModel(const Setting& settings, const TensorTypes& samples)
    : ImportedModel(blaming(settings["onnx"], [&] { return read_model(settings["onnx"].path()); }),
                    settings, samples) {}

ImportedModel::ImportedModel(OnnxModel original, const Setting& settings,
                             const TensorTypes& samples)
    : original_(std::move(original)), fingerprint_(fingerprint_of(original_)), model_(original_) {
  const Untraced now;
  const Names head = edit(settings, samples);
  roles_ = blaming(settings["onnx"],
                   [&] { return roles_of(model_, restoration_ ? &*restoration_ : nullptr); });
  if (restoration_) {
    freeze_base_of_adapters(model_.graph, roles_, head, *restoration_);
    warnings_ = restoration_->warnings;
  }
  if (const Names folded = folded_batch_norms(model_); !folded.empty()) {
    const bool is_from_pytorch = provenance_of(model_).is_from_pytorch();
    warnings_.push_back(fmt::format(
        "the exporter has folded batch norm into {} layers, such as '{}', so the file has none "
        "there{}",
        folded.size(), folded[0],
        is_from_pytorch ? "; to keep it, export with optimize=False, or do_constant_folding=False"
                        : ", and they train as the plain layers that they now are"));
  }
  if (const Names random = random_nodes(model_.graph); !random.empty()) {
    warnings_.push_back(
        fmt::format("{} nodes, such as '{}', draw random numbers in evaluation and in the export "
                    "too; if they are for training only, export their modules in eval mode",
                    random.size(), random[0]));
  }
  add_weights(settings, head);
  load_constants();
  // These reject a pattern that matches nothing.
  matching(settings["train"], parameters());
  matching(settings["reinitialize"], state());
}

Names ImportedModel::edit(const Setting& settings, const TensorTypes& samples) {
  OnnxGraph& graph = model_.graph;
  const Setting& head = settings["head"];
  if (!settings["verbatim"].flag())
    restoration_ = blaming(settings["onnx"], [&] { return restore(model_); });
  for (const std::string& table : set_padding_rows(graph, settings["padding_idx"])) {
    if (restoration_) restoration_->zero_rows.erase(table);
  }
  if (!head.is_null()) blaming(head["from"], [&] { cut_at(graph, head["from"].text()); });
  blaming(settings["onnx"], [&] {
    if (graph.inputs.empty()) throw InputError("the model has no input");
    require_runnable(model_);
    to_inference_form(graph);
    require_inner_inference_form(graph);
    if (!restoration_ && provenance_of(model_).is_from_pytorch()) separate_merged_weights(graph);
    store_constants(graph, settings["train"]);
    free_batch_axis(model_, samples);
    stochastic_depth_to_dropout(model_);
  });
  if (head.is_null()) return {};
  const Head wanted = head_of(head, graph);
  const Names layer = blaming(head, [&] { return add_head(model_, wanted, samples); });
  if (!restoration_) return layer;
  for (const std::string& name : layer) restoration_->findings[name] = Finding::parameter;
  const auto is_mean = [](const OnnxNode& node) {
    return node.name.starts_with("/tutti/ReduceMean");
  };
  if (head["mask"].is("auto") && graph.inputs.size() > 1 &&
      std::ranges::any_of(graph.nodes, is_mean)) {
    head["mask"].reject(
        "no input is named as a mask, so the head's mean would take in any padding; name the input "
        "that is 0 for padding here, or set null if there is none");
  }
  return layer;
}

void ImportedModel::add_weights(const Setting& settings, const Names& head) {
  for (Role& role : roles_) {
    const bool is_statistic = role.kind == Role::Kind::statistic;
    const bool is_asked_for = !is_statistic && matches_any(settings["train"], role.name);
    if (is_asked_for) role.kind = Role::Kind::weight;
    if (!is_statistic && role.kind != Role::Kind::weight) continue;
    const LazyTensor& data = model_.graph.initializers[role.initializer].data();
    const bool is_fresh =
        matches_any(settings["reinitialize"], role.name) || std::ranges::count(head, role.name) > 0;
    const auto declare = [&] {
      if (!is_statistic)
        return is_fresh ? parameter(role.name, data.shape(), role.fresh)
                        : pretrained(role.name, data);
      const Initializer stored = [data](const TensorType& type) {
        return data.cast(type.dtype).load();
      };
      return buffer(role.name, {DType::float32, data.shape()}, is_fresh ? role.fresh : stored,
                    Sharing::averaged);
    };
    weights_.push_back(
        {.role = role, .variable = declare(), .is_asked_for = is_asked_for, .is_fresh = is_fresh});
    weights_.back().variable.set_weight_layout(role.layout);
    if (restoration_ && !is_asked_for && std::ranges::count(head, role.name) == 0 &&
        std::ranges::count(restoration_->frozen, role.name) > 0)
      weights_.back().variable.set_frozen(true);
  }
}

// The file may be replaced once the run has started, and every trace reads these.
void ImportedModel::load_constants() {
  std::vector<bool> is_weight(model_.graph.initializers.size());
  for (const Weight& weight : weights_) is_weight[weight.role.initializer] = true;
  for (size_t i = 0; i < is_weight.size(); ++i) {
    auto* data = std::get_if<LazyTensor>(&model_.graph.initializers[i].content);
    if (data != nullptr && !is_weight[i]) *data = data->load();
  }
}

void ImportedModel::require_trainable() const {
  if (!restoration_) return;
  const auto is_settled = [](const Weight& weight) {
    return weight.is_asked_for || weight.variable.is_frozen();
  };
  std::set<std::string> open;
  Names doubtful;
  for (const Weight& weight : weights_) {
    if (is_settled(weight) || weight.role.kind != Role::Kind::weight) continue;
    open.insert(weight.role.name);
    if (weight.role.may_be_buffer) doubtful.push_back(weight.role.name);
  }
  static constexpr size_t kShown = 8;
  const auto listed = [](const Names& names) {
    return fmt::format(
        "'{}'{}", fmt::join(names | std::views::take(kShown), "', '"),
        names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "");
  };
  Names problems;
  const std::map<std::string, int> reads = read_counts(model_.graph);
  for (const auto& [value, tensors, problem] : restoration_->obstacles) {
    const auto is_open = [&](const std::string& name) { return open.contains(name); };
    if (!reads.contains(value) || (!tensors.empty() && std::ranges::none_of(tensors, is_open)))
      continue;
    problems.push_back(tensors.empty()
                           ? problem
                           : fmt::format("{}; or name {} in model.freeze or in model.train",
                                         problem, listed(tensors)));
  }
  problems.erase(std::ranges::unique(problems).begin(), problems.end());
  if (!doubtful.empty()) {
    problems.insert(
        problems.begin(),
        fmt::format("the file does not tell whether these are parameters or buffers: {}; name "
                    "each buffer in model.freeze, and each parameter in model.train",
                    listed(doubtful)));
  }
  if (std::ranges::any_of(doubtful, [](const std::string& name) {
        return name.find("onnx::") != std::string::npos;
      }))
    problems.front() +=
        "; what was computed from a parameter trains as its source only if it is exported with "
        "do_constant_folding=False";
  if (!doubtful.empty() && restoration_->exporter == onnx_import::Exporter::tensorflow)
    problems.front() +=
        "; one that tf2onnx computed from a variable, as its name may show, would train free of "
        "that formula";
  if (problems.empty()) return;
  throw InputError(
      fmt::format("it would not train as its source does:\n  {}\nto train the file as it is, set "
                  "model.verbatim",
                  fmt::join(problems | std::views::take(kShown), "\n  ")));
}

// A model that tutti has trained is used to what its record says.
bool ImportedModel::rescales_levels() const {
  return !original_.metadata.contains(kPreparationKey) &&
         input_scale_of(original_) == InputScale::levels;
}

std::map<std::string, Shape> ImportedModel::zero_rows() const {
  std::map<std::string, Shape> rows;
  if (!restoration_) return rows;
  for (const Weight& weight : weights_) {
    const auto found = restoration_->zero_rows.find(weight.role.name);
    if (found != restoration_->zero_rows.end() && !weight.variable.is_frozen()) rows.insert(*found);
  }
  return rows;
}

Names ImportedModel::aliases_of(const std::string& name) const {
  const bool has_any = restoration_ && restoration_->aliases.contains(name);
  return has_any ? restoration_->aliases.at(name) : Names();
}

Variables ImportedModel::fresh_state() const {
  Variables fresh;
  for (const Weight& weight : weights_) {
    if (weight.is_fresh) fresh.push_back(weight.variable);
  }
  return fresh;
}

std::map<std::string, Tensor> ImportedModel::constants() const {
  std::map<std::string, Tensor> constants;
  if (!restoration_) return constants;
  for (const std::string& name : restoration_->held) constants[name];
  for (const Weight& weight : weights_) constants.erase(weight.role.name);
  for (const Stored& stored : model_.graph.initializers) {
    const auto* data = std::get_if<LazyTensor>(&stored.content);
    if (data == nullptr || !constants.contains(stored.name)) continue;
    const Tensor value = constants[stored.name] = data->load();
    for (const std::string& alias : aliases_of(stored.name)) constants[alias] = value;
  }
  for (const auto& [name, count] : restoration_->counters)
    constants[name] = Tensor::from({}, Shape{count});
  return constants;
}

void ImportedModel::require_whole_parameters() const {
  if (!restoration_) return;
  if (const Names folded = folded_batch_norms(model_);
      !folded.empty() && provenance_of(model_).is_from_pytorch()) {
    throw InputError(fmt::format(
        "the exporter had folded batch norm into layers such as '{}', so the source model could "
        "not "
        "load these weights; export as .onnx, or train from an export with optimize=False",
        folded[0]));
  }
  for (const auto& [whole, part] : restoration_->parts) {
    if (std::ranges::count(parameters(), part, &Variable::name) == 0) continue;
    throw InputError(fmt::format(
        "the ONNX file had only '{}', which its exporter made from '{}', so the source model could "
        "not load these weights; export as .onnx, or train from an export with optimize=False, or "
        "do_constant_folding=False",
        part, whole));
  }
  if (restoration_->exporter != Exporter::torchscript) return;
  for (const Variable& parameter : parameters()) {
    const std::string& name = parameter.name();
    const bool is_nameless = !parameter.is_frozen() && name.find("onnx::") != std::string::npos;
    if (!is_nameless && std::ranges::count(restoration_->guessed, name) == 0) continue;
    throw InputError(fmt::format(
        "the exporter folded '{}', and the ONNX file does not tell what the source model calls it, "
        "so that model could not load these weights; export as .onnx, or train from an export with "
        "dynamo=True or do_constant_folding=False",
        name));
  }
}

std::vector<std::string> ImportedModel::input_names() const {
  return names_of(model_.graph.inputs);
}
std::vector<std::string> ImportedModel::output_names() const {
  return names_of(model_.graph.outputs);
}

Tensors ImportedModel::run(const Tensors& inputs, DType float_type) const {
  if (Trace::current() == nullptr) {
    Backend& backend = weights_.empty() ? cpu_backend() : weights_[0].variable.backend();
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
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = graph.inputs[i];
    if (restoration_) require_within(restoration_->largest, port, inputs[i]);
    given.emplace_back(fitted(inputs[i], port, float_type));
  }
  Interpreter interpreter(model_.opset, {.float_type = float_type});
  Scope scope = interpreter.enter(graph, given);
  for (const Weight& weight : weights_) {
    scope.bind(graph.initializers[weight.role.initializer].name,
               {.value = cast(weight.variable, float_type), .variable = weight.variable});
  }
  Tensors outputs = output_tensors(graph, interpreter.finish(graph, scope));
  if (restoration_ && restoration_->exporter == Exporter::dynamo) require_sums(graph, outputs);
  return outputs;
}

void ImportedModel::save_trained(const std::map<std::string, std::string>& metadata,
                                 const std::filesystem::path& path) const {
  const Untraced now;
  OnnxModel trained = model_;
  for (const Weight& weight : weights_) {
    Stored& stored = trained.graph.initializers[weight.role.initializer];
    stored.content = in_type_of(stored, weight.variable.lazy());
  }
  if (restoration_) fold_back(trained, restoration_->unfolded);
  std::erase_if(trained.metadata, [](const auto& entry) {
    return entry.first.starts_with("tutti.") && entry.first != kModuleRecordKey;
  });
  trained.metadata.insert(metadata.begin(), metadata.end());
  write_model(trained, path);
}

}  // namespace tutti::onnx_import
