#include "train/tasks/task.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <map>
#include <set>

#include "core/base/error.h"
#include "core/graph/context.h"
#include "core/graph/trace.h"
#include "io/data/pipeline.h"
#include "models/adapters/embeddings.h"
#include "models/adapters/reference.h"
#include "models/networks/generative.h"
#include "models/transformers/decoder.h"
#include "train/loading/hf_base.h"
#include "train/loading/model_factory.h"
#include "train/tasks/built_in.h"

namespace tutti {
namespace {

/// The argument that a value shows unchanged, if there is one.
const op::Input* argument_behind(const Graph& graph, Value value) {
  while (true) {
    const Node& node = graph.producer(value);
    const auto* map = std::get_if<op::Map>(&node.op);
    const bool is_cast = map != nullptr && map->scalar == ScalarOp::cast;
    if (!is_cast && !is<op::Reshape, op::Transpose, op::Broadcast>(node.op))
      return std::get_if<op::Input>(&node.op);
    value = node.inputs[0];
  }
}

/// Fills in the keys that a model has and leaves open, from the data: `features` is the range of
/// sparse data's indices, and `padding` the token that texts are padded with.
Setting with_facts_of_data(Setting model, const Fields& fields) {
  const Field& input = fields.front();
  if (const Setting* head = model.find("head");
      head != nullptr && head->find("per") != nullptr && (*head)["per"].is("auto")) {
    Setting known = *head;
    const bool labels_tokens =
        fields.back().role == Field::Role::target && fields.back().type == input.type;
    known.set("per", labels_tokens ? "token" : "sample");
    model.set("head", known);
  }
  for (const auto& [key, fact] :
       {std::pair("features", input.classes), {"padding", input.padding}}) {
    if (const Setting* open = model.find(key); open != nullptr && open->is_null() && fact)
      model.set(key, *fact);
  }
  return model;
}

std::optional<CategoryEmbeddings> embeddings_for(const Fields& fields) {
  if (fields.size() < 2 || fields[1].name != kCategoriesField || !fields[1].classes)
    return std::nullopt;
  return CategoryEmbeddings{*fields[1].classes, fields[1].type.count()};
}

/// A checkpoint names an optimiser's state after its objective and its parameters.
void require_distinct(const std::vector<Objective>& objectives) {
  std::set<std::string> names;
  std::set<Variable> parameters;
  for (const Objective& objective : objectives) {
    if (!names.insert(objective.name).second)
      throw InputError(fmt::format("the task has two objectives named '{}'", objective.name));
    for (const Variable& parameter : objective.parameters) {
      if (parameters.insert(parameter).second) continue;
      throw InputError(fmt::format(
          "the task lists '{}' twice; give it to one objective, whose loss has all its terms",
          parameter.name()));
    }
  }
}

std::unique_ptr<Task> usual_task(const Setting& /*settings*/, Task::Parts& parts) {
  const auto format = data_formats().traits_of<FormatTraits>(parts.config["data"]["train"]);
  const char* name = format.is_token_stream ? "language_model" : "supervised";
  if (format.packed_task != nullptr) name = format.packed_task;
  if (dynamic_cast<GanModel*>(parts.model.get()) != nullptr) name = "gan";
  if (dynamic_cast<VariationalAutoencoder*>(parts.model.get()) != nullptr) name = "vae";
  Setting settings(name);
  settings.set_name("task");
  return tasks().create(settings, parts);
}

}  // namespace

TensorTypes input_types(const Fields& fields) {
  TensorTypes types;
  for (const Field& field : fields) {
    if (field.role == Field::Role::input) types.push_back(field.type);
  }
  return types;
}

namespace {

std::vector<std::string> label_names_of(const Fields& fields, const Preparation* preparation) {
  std::vector<std::string> names = class_names(fields);
  return names.empty() && preparation != nullptr && preparation->class_names.empty()
             ? names_of_outputs(*preparation)
             : names;
}

}  // namespace

Task::Task(Parts& parts)
    : model_settings_(parts.config["model"]),
      fields_(parts.fields),
      model_(std::move(parts.model)),
      label_names_(label_names_of(fields_, parts.preparation)),
      some_labels_(parts.preparation != nullptr ? parts.preparation->some_labels
                                                : std::vector<int64_t>()) {}

TensorTypes Task::argument_types(int64_t samples, std::optional<int64_t> length) const {
  TensorTypes types;
  for (const Field& field : fields_) {
    types.push_back(field.type);
    if ((field.is_padded || field.is_packed) && length) types.back().shape[0] = *length;
    types.back().shape.insert(types.back().shape.begin(), field.is_packed ? 1 : samples);
  }
  types.push_back({DType::float32, {samples}});
  return types;
}

Sample Task::make_sample(int64_t /*seed*/, Backend& /*backend*/) const {
  refuse("task", "it makes no samples");
}

void Task::dry_run(size_t objective, int64_t samples,
                   const std::function<void(const Assessment&)>& inspect) const {
  Trace trace;
  const RandomKey key(0);
  Tensors arguments;
  for (const TensorType& type : argument_types(samples)) arguments.push_back(trace.input(type));
  Assessment assessment;
  try {
    assessment = assess(objective, arguments);
  } catch (const Error& misfit) {
    model_settings_.reject(
        fmt::format("it does not fit the data ({}): {}", to_string(fields_), misfit.what()));
  }
  const auto is_mean = [](const WeightedSum& term) {
    const TensorType number{DType::float32, {}};
    return term.sum.defined() && term.weight.defined() && term.sum.type() == number &&
           term.weight.type() == number;
  };
  if (assessment.loss.empty() || !std::ranges::all_of(assessment.loss, is_mean))
    refuse(
        "loss",
        "it must give one or more sums and weights that are float32 scalars, as weighted() does");
  inspect(assessment);
}

Variables Task::parameters_by_use() const {
  std::map<Variable, int> first_uses;
  dry_run(0, 2, [&](const Assessment&) {
    const Graph& graph = Trace::current()->graph();
    std::vector<bool> sees_data(graph.size());
    for (int n = 0; n < graph.size(); ++n) {
      const Node& node = graph.nodes[n];
      sees_data[n] =
          is<op::Input>(node.op) ||
          std::ranges::any_of(node.inputs, [&](Value x) -> bool { return sees_data[x.node]; });
    }
    // A weight may be transposed or cast long before it meets the data.
    std::vector<int> uses(graph.size(), graph.size());
    for (int n = graph.size() - 1; n >= 0; --n) {
      for (const Value x : graph.nodes[n].inputs)
        uses[x.node] = std::min(uses[x.node], sees_data[n] ? n : uses[n]);
      if (const auto* state = op_cast<op::State>(graph.nodes[n].op))
        first_uses[state->variable] = uses[n];
    }
  });
  Variables parameters = model().parameters();
  std::ranges::stable_sort(parameters, {}, [&](const Variable& own) {
    return first_uses.contains(own) ? first_uses[own] : INT_MAX;
  });
  return parameters;
}

void Task::check(const Pipeline& data, int64_t samples) const {
  require_distinct(objectives());
  for (size_t objective = 0; objective < objectives().size(); ++objective) {
    dry_run(objective, samples, [&](const Assessment& assessment) {
      check_tokens(Trace::current()->graph(), data);
      for (const TargetRange& range : assessment.target_ranges) check_targets(range, data);
      if (objective == 0) target_ranges_ = assessment.target_ranges;
    });
    check_buckets(data, objective, samples);
  }
}

void Task::check_buckets(const Pipeline& data, size_t objective, int64_t samples) const {
  const auto loss = [&](const Tensors& x) { return Tensors{assess(objective, x).loss.at(0).sum}; };
  for (const int64_t length : data.buckets_in_use()) {
    try {
      const RandomKey key(0);
      trace(loss, argument_types(samples, length));
    } catch (const Error& misfit) {
      model_settings_.reject(fmt::format(
          "it does not take texts that are padded to {}: {}; give the data one bucket, as in "
          "'buckets: [{}]'",
          length, misfit.what(), fields_.front().type.shape[0]));
    }
  }
}

void Task::check_targets(const TargetRange& range, const Pipeline& data) const {
  const size_t field = input_types(fields_).size() + range.target;
  if (range.is_one_hot && fields_[field].is_mask) {
    model_settings_.reject(
        "its output has the mask's shape, and so no axis of classes; keep an axis for them, of "
        "size 1 for one score");
  }
  if (range.is_one_hot) return check_one_hot(data.dataset(), field);
  if (!range.classes) return check_unit_range(data.dataset(), field, range.least, range.ignored);
  try {
    check_labels(data.dataset(), field, *range.classes, range.ignored);
  } catch (const InputError& stray) {
    const bool has_key = model_settings_.find("outputs") != nullptr &&
                         std::string_view(stray.what()).ends_with("classes");
    model_settings_.reject(
        fmt::format("{}{}", stray.what(), has_key ? ", with 'model.outputs'" : ""));
  }
}

/// An input that picks rows of a table must stay within it.
void Task::check_tokens(const Graph& graph, const Pipeline& data) const {
  for (const Node& node : graph.nodes) {
    const auto* gather = std::get_if<op::Gather>(&node.op);
    const op::Input* tokens = gather != nullptr ? argument_behind(graph, node.inputs[1]) : nullptr;
    if (tokens == nullptr || !is_stored(graph.producer(graph.viewed(node.inputs[0])).op) ||
        fields_[tokens->index].role != Field::Role::input) {
      continue;
    }
    try {
      check_labels(data.dataset(), tokens->index, graph.type(node.inputs[0]).shape[gather->axis],
                   std::nullopt, Numbering::tokens);
    } catch (const InputError& stray) {
      model_settings_.reject(stray.what());
    }
  }
}

Registry<Task, Task::Parts&>& tasks() {
  static auto registry = [] {
    Registry<Task, Task::Parts&> known("task");
    known.add({"auto",
               "`gan` or `vae` for such a model, `language_model` for the formats `chat`, "
               "`documents`, `text` and "
               "`tokens`, `dpo` for `preferences`, and else `supervised`."},
              usual_task);
    add_supervised_task(known);
    add_distillation_task(known);
    add_language_model_task(known);
    add_generative_tasks(known);
    return known;
  }();
  return registry;
}

std::unique_ptr<Task> make_task(const Setting& config, const Fields& fields,
                                const Preparation* preparation) {
  const Setting settings = with_facts_of_data(config["model"], fields);
  TensorTypes samples = input_types(fields);
  // An ONNX file that is given categories is tutti's own, and has its table already.
  const std::optional<CategoryEmbeddings> embeddings =
      settings["name"].is("onnx") ? std::nullopt : embeddings_for(fields);
  if (embeddings) samples = {embeddings->joined(samples[0])};
  const char* packed_task =
      data_formats().traits_of<FormatTraits>(config["data"]["train"]).packed_task;
  if (const Setting& name = config["task"]["name"];
      packed_task != nullptr && !name.is("auto") && !name.is(packed_task))
    name.reject(fmt::format("the format '{}' is for the task '{}'",
                            config["data"]["train"]["format"].text(), packed_task));
  std::unique_ptr<Module> model = ready_to_fine_tune(models().create(settings, samples), settings,
                                                     samples, fields.front().padding, embeddings);
  if (Decoder* decoder = Decoder::in(*model)) decoder->set_padding_of_data(fields.front().padding);
  WithReference* tuned = nullptr;
  if (Module* base = HfModel::in(*model);
      base != nullptr && packed_task != nullptr && packed_task == std::string_view("dpo")) {
    // Adapters that start from a file are part of the reference.
    if (!settings["weights"].is_null()) base = model.get();
    auto wrapped = std::make_unique<WithReference>(std::move(model), *base);
    tuned = wrapped.get();
    model = std::move(wrapped);
  }
  model->initialize(config["seed"].integer());
  load_hf_base(*model, settings, label_names_of(fields, preparation), target_scale(fields));
  if (tuned != nullptr) tuned->copy_weights();
  Task::Parts parts{config, fields, std::move(model), preparation};
  return tasks().create(config["task"], parts);
}

}  // namespace tutti
