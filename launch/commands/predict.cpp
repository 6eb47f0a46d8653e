#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "core/context.h"
#include "core/ops.h"
#include "core/program.h"
#include "io/data/loader.h"
#include "io/data/prediction.h"
#include "io/data/setting_json.h"
#include "io/png.h"
#include "io/run_folder.h"
#include "launch/commands/commands.h"
#include "launch/config_file.h"
#include "train/export.h"
#include "train/imported.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;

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
    const Setting* from_logits = loss_.find("from_logits");
    gives_probabilities_ = from_logits != nullptr && !from_logits->flag();
    for (const onnx_import::OnnxNode& node : graph.nodes) {
      if (node.type == "Softmax" && node.outputs.at(0) == graph.outputs.at(output_).name)
        gives_probabilities_ = true;
    }
  }

  /// Traces the way to numbers as they are, or to probabilities with the classes last.
  Tensor finish(const Tensors& outputs) const {
    Tensor x = cast(outputs.at(output_), DType::float32);
    if (!classifies()) return x;
    if (x.rank() == 1) x = unsqueeze(x, 1);
    const Setting* given = loss_.find("class_axis");
    const int usual = x.rank() == 4 ? 1 : -1;
    x = move_axis(
        x, given == nullptr || given->is_null() ? usual : static_cast<int>(given->integer()), -1);
    const bool is_binary = x.size(-1) == 1;
    if (!gives_probabilities_) x = is_binary || is_yes_or_no() ? sigmoid(x) : softmax(x);
    return is_binary ? concat({1 - x, x}, -1) : x;
  }

  /// Adds one sample's part of what `finish` gave to its record.
  void describe(std::span<const float> values, const Shape& shape, bool has_one_output,
                const std::string& source, Record& record) {
    if (!folder_.empty() && (!classifies() || shape.size() != 3))
      throw InputError(
          "-o is a folder for masks, which this model does not give; redirect the output instead");
    if (!classifies()) return describe_numbers(values, record);
    if (is_yes_or_no() && !has_one_output) {
      std::vector<double> probabilities;
      for (const float value : values) probabilities.push_back(shortened(value));
      record.set("probabilities", probabilities);
      return;
    }
    std::vector<int64_t> classes;
    for (size_t first = 0; first < values.size(); first += shape.back()) {
      const std::span row = values.subspan(first, shape.back());
      classes.push_back(std::ranges::max_element(row) - row.begin());
    }
    if (shape.size() == 3) return describe_mask(classes, shape, source, record);
    if (shape.size() > 1) {
      record.set("classes", classes);
      return;
    }
    record.set("label", label_of(classes[0]))
        .set("class", classes[0])
        .set("probability", shortened(values[classes[0]]));
  }

  size_t output() const { return output_; }

 private:
  bool is_yes_or_no() const { return loss_["name"].is("binary_cross_entropy"); }
  bool classifies() const {
    const auto names = {"cross_entropy", "binary_cross_entropy", "hinge", "dice", "kl_divergence"};
    return !preparation_.class_names.empty() ||
           std::ranges::any_of(names, [&](const char* name) { return loss_["name"].is(name); });
  }
  /// Without the digits that float32 does not have.
  static double shortened(double x) { return std::stod(fmt::format("{:.7g}", x)); }

  std::string label_of(int64_t number) const {
    const std::vector<std::string>& names = preparation_.class_names;
    return number < std::ssize(names) ? names[number] : std::to_string(number);
  }

  void describe_numbers(std::span<const float> values, Record& record) const {
    const Scale& scale = preparation_.target_scale;
    std::vector<double> numbers;
    for (const double value : values) {
      const size_t i = numbers.size() % std::max<size_t>(scale.means.size(), 1);
      numbers.push_back(
          shortened(scale.means.empty() ? value : (value * scale.deviations[i]) + scale.means[i]));
    }
    if (numbers.size() == 1) {
      record.set("value", numbers[0]);
    } else {
      record.set("values", numbers);
    }
  }

  void describe_mask(const std::vector<int64_t>& classes, const Shape& shape,
                     const std::string& source, Record& record) {
    std::map<int64_t, int64_t> areas;
    for (const int64_t number : classes) ++areas[number];
    Record pixels;
    for (const auto& [number, area] : areas) pixels.set(label_of(number), area);
    record.set("pixels", pixels);
    if (folder_.empty()) return;
    const std::string stem = fs::path(source).stem();
    fs::path file = folder_ / (stem + ".mask.png");
    for (int copy = 2; !written_.insert(file).second; ++copy)
      file = folder_ / fmt::format("{}-{}.mask.png", stem, copy);
    std::error_code shows_when_writing;
    fs::create_directories(folder_, shows_when_writing);
    write_file_atomically(file, mask_png(Tensor::from({shape[0], shape[1]}, classes)));
    record.set("mask", file.string());
  }

  const Preparation& preparation_;
  Setting loss_;
  fs::path folder_;
  size_t output_ = 0;
  bool gives_probabilities_;
  std::set<fs::path> written_;
};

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

void predict(const PredictArguments& arguments, Backend& backend, Reporter& reporter) {
  const fs::path path =
      is_directory(arguments.model) ? RunFolder(arguments.model).model() : arguments.model;
  const std::string name = path.string();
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
  const std::vector<size_t> bound = bind_inputs(file.graph.inputs, data.fields());
  const Sampler sampler(
      {.samples = data.size(), .batch_size = arguments.batch_size},
      takes_any_length(file.graph.inputs) ? data.padded_lengths() : std::vector<int32_t>());
  TensorTypes types;
  for (const size_t field : bound) types.push_back(data.fields()[field].type);
  ImportedModel model(std::move(file), settings_for_onnx(path), types);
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
  Loader loader(data, sampler, {.workers = 2});
  for (int64_t step = 0; step < sampler.steps_per_epoch(); ++step) {
    const Batch& batch = loader.next();
    Tensors inputs;
    for (const size_t field : bound) inputs.push_back(batch.inputs[field].to(backend));
    const Tensor results = run(inputs)[0].to(cpu_backend());
    if (results.rank() == 0 || results.size(0) != batch.size)
      throw InputError(fmt::format("{}: its output has no axis of samples", name));
    const Shape shape(results.shape().begin() + 1, results.shape().end());
    const int64_t count = element_count(shape);
    for (int64_t i = 0; i < batch.size; ++i) {
      if (batch.weights.elements<float>()[i] == 0) continue;
      const std::string source = data.dataset().locate(sampler.sample(step, i), 0);
      Record record = Record().set("source", source);
      reading.describe(results.elements<float>().subspan(i * count, count), shape, has_one_output,
                       source, record);
      fmt::print("{}\n", record.json());
    }
  }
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
