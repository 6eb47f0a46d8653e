#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include <cstdlib>
#include <nlohmann/json.hpp>
#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "core/runtime/program.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/loader.h"
#include "io/data/prediction.h"
#include "io/data/sliding_windows.h"
#include "io/files/png.h"
#include "io/onnx/import/model.h"
#include "io/onnx/imported_model.h"
#include "io/run/run_folder.h"
#include "launch/commands/commands.h"
#include "launch/config/config_file.h"
#include "models/losses/output_form.h"
#include "train/state/exporters.h"
#include "train/tasks/model_factory.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

/// The class of each row of probabilities.
std::vector<int64_t> likeliest(std::span<const float> values, int64_t classes) {
  std::vector<int64_t> numbers;
  for (size_t first = 0; first < values.size(); first += classes) {
    const std::span row = values.subspan(first, classes);
    numbers.push_back(std::ranges::max_element(row) - row.begin());
  }
  return numbers;
}

/// Tells what a model's output means, from the loss that it was trained under.
class Reading {
 public:
  Reading(const Preparation& preparation, Setting loss, const onnx_import::OnnxGraph& graph,
          fs::path folder)
      : preparation_(preparation), loss_(std::move(loss)), folder_(std::move(folder)) {
    const Setting* named = loss_.find("output");
    for (size_t i = 0; named != nullptr && i < graph.outputs.size(); ++i) {
      if (named->is(graph.outputs[i].name)) output_ = i;
    }
  }

  void examine(Module& model, const TensorTypes& sample) {
    const std::vector<OutputForm> forms = find_output_forms(model, sample);
    form_ = as_configured(forms.empty() ? OutputForm() : forms.at(output_), loss_);
  }

  /// Traces the conversion of the output to plain numbers, or to probabilities with the classes
  /// last.
  Tensor finish(const Tensors& outputs) const {
    Tensor x = cast(outputs.at(output_), DType::float32);
    if (!classifies()) return x;
    if (x.rank() == 1) x = unsqueeze(x, 1);
    const Setting* given = loss_.find("class_axis");
    const int usual = form_.class_axis.value_or(x.rank() == 4 ? 1 : -1);
    x = move_axis(
        x, given == nullptr || given->is_null() ? usual : static_cast<int>(given->integer()), -1);
    const bool is_binary = x.size(-1) == 1;
    x = is_binary || is_yes_or_no() ? sigmoid(binary_logits(x, form_))
                                    : softmax(class_logits(x, form_));
    return is_binary ? concat({1 - x, x}, -1) : x;
  }

  /// Adds one sample's part of what `finish` gave to its record.
  void describe(std::span<const float> values, const Shape& shape, bool has_one_output,
                const std::string& source, Json& record) {
    if (!folder_.empty() && (!classifies() || shape.size() != 3))
      throw InputError(
          "-o is a folder for masks, which this model does not give; redirect the output instead");
    if (!classifies()) return describe_numbers(values, record);
    if (is_yes_or_no() && !has_one_output) {
      std::vector<double> probabilities;
      for (const float value : values) probabilities.push_back(shortened(value));
      record["probabilities"] = probabilities;
      return;
    }
    const std::vector<int64_t> classes = likeliest(values, shape.back());
    if (shape.size() == 3) return describe_mask(classes, shape, source, record);
    if (shape.size() > 1) {
      record["classes"] = classes;
      return;
    }
    record["label"] = label_of(classes[0]);
    record["class"] = classes[0];
    record["probability"] = shortened(values[classes[0]]);
    if (values.size() == 2)
      record["probabilities"] = std::vector{shortened(values[0]), shortened(values[1])};
  }

  /// Whether a sample's part of what `finish` gave, of this shape, is a class for each pixel.
  bool is_mask(const Shape& shape, bool has_one_output) const {
    return classifies() && shape.size() == 3 && (has_one_output || !is_yes_or_no());
  }

  void describe_mask(const std::vector<int64_t>& classes, const Shape& shape,
                     const std::string& source, Json& record) {
    std::map<int64_t, int64_t> areas;
    for (const int64_t number : classes) ++areas[number];
    Json pixels;
    for (const auto& [number, area] : areas) pixels[label_of(number)] = area;
    record["pixels"] = pixels;
    if (folder_.empty()) return;
    const std::string stem = fs::path(source).stem();
    fs::path file = folder_ / (stem + ".mask.png");
    for (int copy = 2; !written_.insert(file).second; ++copy)
      file = folder_ / fmt::format("{}-{}.mask.png", stem, copy);
    std::error_code shows_when_writing;
    fs::create_directories(folder_, shows_when_writing);
    write_file_atomically(file, mask_png(Tensor::from({shape[0], shape[1]}, classes)));
    record["mask"] = file.string();
  }

  size_t output() const { return output_; }

  std::string label_of(int64_t number) const {
    const std::vector<std::string>& names = preparation_.class_names;
    if (number < std::ssize(names)) return names[number];
    const auto spelling = preparation_.class_spellings.find(number);
    return spelling == preparation_.class_spellings.end() ? std::to_string(number)
                                                          : spelling->second;
  }

 private:
  bool is_yes_or_no() const { return loss_["name"].is("binary_cross_entropy"); }
  bool classifies() const {
    const auto names = {"cross_entropy", "binary_cross_entropy", "hinge", "dice", "kl_divergence"};
    return !preparation_.class_names.empty() ||
           std::ranges::any_of(names, [&](const char* name) { return loss_["name"].is(name); });
  }
  /// Without the digits that float32 does not have.
  static double shortened(double x, int digits = 7) {
    return std::stod(fmt::format("{:.{}g}", x, digits));
  }
  /// A mean far above the deviation adds digits of its own.
  static double in_original_units(double x, double mean, double deviation) {
    const double added = std::log10(std::max(std::abs(mean) / deviation, 1.0));
    return shortened((x * deviation) + mean, 7 + static_cast<int>(added));
  }

  void describe_numbers(std::span<const float> values, Json& record) const {
    const Scale& scale = preparation_.target_scale;
    std::vector<double> numbers;
    for (const double value : values) {
      const size_t i = numbers.size() % std::max<size_t>(scale.means.size(), 1);
      numbers.push_back(scale.means.empty()
                            ? shortened(value)
                            : in_original_units(value, scale.means[i], scale.deviations[i]));
    }
    if (numbers.size() == 1) {
      record["value"] = numbers[0];
    } else {
      record["values"] = numbers;
    }
  }

  const Preparation& preparation_;
  Setting loss_;
  fs::path folder_;
  size_t output_ = 0;
  OutputForm form_;
  std::set<fs::path> written_;
};

/// Adds the values that the model was not given, by their columns.
void describe_substitutions(const std::vector<Substitution>& substitutions, Json& record) {
  constexpr int kMostColumns = 100;
  using Cause = Substitution::Cause;
  for (const auto& [key, cause] :
       {std::pair("missing", Cause::missing), {"unseen", Cause::unseen}}) {
    Json columns;
    int count = 0;
    for (const Substitution& one : substitutions) {
      if (one.cause == cause && ++count <= kMostColumns) columns[one.column] = one.value;
    }
    if (count > 0) record[key] = columns;
  }
}

/// The field for each of a model's inputs: that of its name, or else that of its place.
std::vector<size_t> bind_inputs(const std::vector<onnx_import::Port>& ports, const Fields& fields) {
  std::vector<size_t> bound;
  for (const onnx_import::Port& port : ports) {
    const auto named = std::ranges::find(fields, port.name, &Field::name);
    const size_t field = named != fields.end() ? named - fields.begin() : bound.size();
    Shape shape = field < fields.size() ? fields[field].type.shape : Shape();
    shape.insert(shape.begin(), 1);
    if (field >= fields.size() || !port.admits(shape)) {
      throw InputError(fmt::format("the model's input '{}' is {}, but these samples are ({})",
                                   port.name, to_string(port), to_string(fields)));
    }
    bound.push_back(field);
  }
  return bound;
}

bool takes_any_length(const std::vector<onnx_import::Port>& ports) {
  return std::ranges::all_of(ports, [](const onnx_import::Port& port) {
    return !port.shape ||
           (port.shape->size() > 1 && !std::holds_alternative<int64_t>((*port.shape)[1]));
  });
}

/// From a batch's inputs to what `Reading::finish` makes of its outputs.
using Model = std::function<Tensor(const Tensors&)>;

Shape shape_of_sample(const Tensor& batch) {
  return {batch.shape().begin() + 1, batch.shape().end()};
}

/// Visits each sample that is not skipped, with its part of the results.
void for_each_result(
    const Pipeline& data, const Sampler& sampler, const Model& model, int workers,
    const std::function<void(int64_t, std::span<const float>, const Shape&)>& visit) {
  Loader loader(data, sampler, {.workers = workers});
  for (int64_t step = 0; step < sampler.steps_per_epoch(); ++step) {
    const Batch& batch = loader.next();
    const Tensor results = model(batch.inputs);
    const Shape shape = shape_of_sample(results);
    const int64_t count = element_count(shape);
    for (int64_t i = 0; i < batch.size; ++i) {
      if (batch.weights.elements<float>()[i] > 0)
        visit(sampler.sample(step, i), results.elements<float>().subspan(i * count, count), shape);
    }
  }
}

/// Labels every pixel of each image, whatever part of it the transforms would keep.
void predict_masks(const Pipeline& data, const Model& model, const PredictArguments& arguments,
                   Reading& reading, Reporter& reporter) {
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    const std::string source = data.dataset().locate(sample, 0);
    try {
      SlidingWindows image(data, sample);
      const Sampler sampler(
          {.samples = image.windows().size(), .batch_size = arguments.batch_size});
      for_each_result(image.windows(), sampler, model, 0,
                      [&](int64_t window, std::span<const float> values, const Shape& shape) {
                        image.enter(window, likeliest(values, shape[2]), shape[0], shape[1]);
                      });
      Json record{{"source", source}};
      reading.describe_mask(image.labels(), image.shape(), source, record);
      fmt::print("{}", to_json_text(record));
    } catch (const BadSample& fault) {
      const std::string message = fmt::format("{}: {}", source, fault.what());
      if (arguments.on_error != "skip") throw BadSample(message);
      reporter.warn("skipped " + message);
    }
  }
}

/// A run of a Hugging Face model keeps no ONNX file, so this one is written for as long as it
/// lives.
class TemporaryExport {
 public:
  TemporaryExport(const fs::path& run, Reporter& reporter) {
    const TrainedRun trained(run, reporter);
    const auto task = trained.make_task(trained.config, trained.checkpoint.fields);
    if (task->model().is_causal())
      throw InputError(
          fmt::format("the run in {} is of a language model; use 'tutti generate'", run.string()));
    std::string name = fs::temp_directory_path() / "tutti-XXXXXX";
    if (mkdtemp(name.data()) == nullptr)
      throw_io_error("create", name, {errno, std::generic_category()});
    folder_ = std::shared_ptr<const fs::path>(new fs::path(name), [](const fs::path* folder) {
      std::error_code ignored;
      fs::remove_all(*folder, ignored);
      delete folder;
    });
    exporters().create("onnx")->write(
        {*task, trained.config["loss"], trained.checkpoint.preparation, trained.step}, path());
  }

  fs::path path() const { return *folder_ / "model.onnx"; }

 private:
  std::shared_ptr<const fs::path> folder_;
};

/// The label of each word is that of its first token.
Json labels_of_words(const std::vector<int64_t>& starts, const Json& classes,
                     const Reading& reading) {
  Json labels = Json::array();
  for (const int64_t start : starts)
    labels.push_back(start < 0 ? Json() : Json(reading.label_of(classes[start])));
  return labels;
}

void predict(const PredictArguments& arguments, Backend& backend, Reporter& reporter) {
  const RunFolder folder(arguments.model);
  fs::path path = is_directory(arguments.model) ? folder.model() : arguments.model;
  const std::string name = path.string();
  std::optional<TemporaryExport> exported;
  if (!exists(path) && (exists(folder.hf_model()) || exists(folder.adapter())))
    path = exported.emplace(arguments.model, reporter).path();
  if (!exists(path) && exists(RunFolder(arguments.model).weights())) {
    throw InputError(
        fmt::format("the run in {} has no ONNX file to predict with, since ONNX cannot express its "
                    "model; 'tutti eval' takes it",
                    arguments.model.string()));
  }
  onnx_import::OnnxModel file = onnx_import::read_model(path);
  if (!file.metadata.contains(kPreparationKey) || !file.metadata.contains(kLossKey)) {
    throw InputError(fmt::format(
        "{} does not record how its inputs are prepared, as tutti's own models do; prepare them "
        "yourself, and use 'tutti infer'",
        name));
  }
  const Preparation preparation = parse_preparation(file.metadata[kPreparationKey], name);
  Reading reading(preparation, parse_setting(file.metadata[kLossKey], name), file.graph,
                  arguments.folder);
  const Pipeline data =
      prediction_pipeline(preparation, arguments.files, parse_assignments(arguments.settings),
                          arguments.on_error == "skip" ? OnError::skip : OnError::stop);
  for (const Remark& remark : data.dataset().remarks()) reporter.warn(to_string(remark));
  const std::vector<size_t> bound = bind_inputs(file.graph.inputs, data.fields());
  const Sampler sampler(
      {.samples = data.size(), .batch_size = arguments.batch_size},
      takes_any_length(file.graph.inputs) ? data.padded_lengths() : std::vector<int32_t>());
  TensorTypes types;
  for (const size_t field : bound) types.push_back(data.fields()[field].type);
  onnx_import::ImportedModel model(std::move(file), settings_for_onnx(path), types);
  reading.examine(model, types);
  model.move_to(backend);

  bool has_one_output = false;
  Compiled run(
      [&](const Tensors& inputs) {
        const RandomKey key(0);
        const Tensors outputs = model.call(inputs);
        const Tensor& own = outputs.at(reading.output());
        has_one_output = own.rank() == 1 || own.size(1) == 1;
        return Tensors{reading.finish(outputs)};
      },
      backend);
  const Model infer = [&](const Tensors& fields) {
    Tensors inputs;
    for (const size_t field : bound) inputs.push_back(fields[field].to(backend));
    Tensor results = run(inputs)[0].to(cpu_backend());
    if (results.rank() == 0 || results.size(0) != inputs[0].size(0))
      throw InputError(fmt::format("{}: its output has no axis of samples", name));
    return results;
  };
  if (SlidingWindows::suit(data)) {
    TensorType one = data.fields().front().type;
    one.shape.insert(one.shape.begin(), 1);
    const Shape shape = shape_of_sample(infer({zeros(one)}));
    if (reading.is_mask(shape, has_one_output))
      return predict_masks(data, infer, arguments, reading, reporter);
  }
  for_each_result(data, sampler, infer, 2,
                  [&](int64_t sample, std::span<const float> values, const Shape& shape) {
                    const std::string source = data.dataset().locate(sample, 0);
                    Json record{{"source", source}};
                    reading.describe(values, shape, has_one_output, source, record);
                    if (const auto starts = data.dataset().word_starts(sample); !starts.empty()) {
                      record["labels"] = labels_of_words(starts, record["classes"], reading);
                      record.erase("classes");
                    }
                    describe_substitutions(data.dataset().substitutions(sample), record);
                    fmt::print("{}", to_json_text(record));
                  });
  for (const auto& [sample, fault] : data.skipped()) reporter.warn("skipped " + fault);
}

}  // namespace

void predict_command(const Invocation& invocation, const PredictArguments& arguments) {
  Setting wanted(arguments.device);
  wanted.set_name("--device");
  const Device device(wanted, {}, invocation.communicator, invocation.reporter);
  together(invocation.communicator, [&] {
    if (invocation.communicator.rank() == 0)
      predict(arguments, device.backend(), invocation.reporter);
  });
}

}  // namespace tutti
