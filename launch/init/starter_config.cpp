#include "launch/init/starter_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "io/data/dataset/dataset.h"
#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/formats/tables/csv_columns.h"
#include "io/onnx/import/model.h"
#include "launch/config/yaml.h"
#include "launch/init/data_survey.h"
#include "launch/init/language_starter.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using onnx_import::OnnxGraph;
using onnx_import::Port;

int64_t size_or(const Port& port, size_t axis, int64_t otherwise) {
  if (!port.shape || axis >= port.shape->size()) return otherwise;
  const auto* size = std::get_if<int64_t>(&(*port.shape)[axis]);
  return size != nullptr && *size > 0 ? *size : otherwise;
}

/// Whether an input is [N, H, W, C], as a Keras model's is.
bool has_channels_last(const Port& port) {
  const auto is_channels = [&](size_t axis) {
    return size_or(port, axis, 0) == 1 || size_or(port, axis, 0) == 3;
  };
  return port.shape && port.shape->size() == 4 && is_channels(3) && !is_channels(1);
}

/// Whether a graph begins by scaling levels of 0 to 255 down, as Keras's `Rescaling` does.
bool rescales_levels(const OnnxGraph& graph) {
  std::string name = graph.inputs.at(0).name;
  for (const onnx_import::OnnxNode& node : graph.nodes) {
    if (std::ranges::count(node.inputs, name) == 0) continue;
    if (node.type == "Transpose" || node.type == "Cast" || node.type == "Identity") {
      name = node.outputs.at(0);
      continue;
    }
    if (node.type != "Mul" && node.type != "Div") return false;
    const auto factor =
        std::ranges::find(graph.initializers, node.inputs.at(node.inputs[0] == name ? 1 : 0),
                          &onnx_import::Stored::name);
    if (factor == graph.initializers.end() || factor->data().count() != 1) return false;
    const double value = factor->tensor().values()[0];
    const double divisor = node.type == "Div" ? value : 1 / value;
    return divisor > 127 && divisor < 257;
  }
  return false;
}

/// What the last linear layer reads, or the output itself if that is not such a layer's.
std::string features_of(const OnnxGraph& graph) {
  std::string name = graph.outputs.at(0).name;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->outputs.empty() || node->outputs[0] != name) continue;
    if (node->type == "Gemm" || node->type == "MatMul") return node->inputs.at(0);
    if (node->type != "Add" && node->type != "Softmax" && node->type != "LogSoftmax" &&
        node->type != "Identity")
      break;
    const bool is_bias_first =
        std::ranges::count(graph.initializers, node->inputs.at(0), &onnx_import::Stored::name) > 0;
    name = is_bias_first ? node->inputs.back() : node->inputs[0];
  }
  return graph.outputs[0].name;
}

/// The greatest level of a mask: 255, or 65535 if it is of 16 bits and has that.
int64_t white_of(const Dataset& data) {
  return data.mask_labels().contains(UINT16_MAX) ? UINT16_MAX : UINT8_MAX;
}

/// Whether white marks pixels without a label, as in Pascal VOC. Among shades that are spread out
/// to be told apart by eye, such as 0, 128 and 255, it is one more class.
bool ignores_white(const Dataset& data) {
  const std::map<int64_t, std::string> labels = data.mask_labels();
  const int64_t white = white_of(data);
  const auto are_near = [&](const auto& low, const auto& high) {
    return 2 * std::ssize(labels) * (high.first - low.first) < white;
  };
  return labels.contains(white) && std::ranges::adjacent_find(labels, are_near) != labels.end();
}

/// The different numbers in a target of integers.
std::set<int64_t> labels_in(const Dataset& data) {
  std::set<int64_t> labels;
  if (data.fields().back().is_mask) {
    for (const auto& [label, place] : data.mask_labels()) labels.insert(label);
    return labels;
  }
  const Tensor target = Tensor::empty(data.fields().back().type);
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    data.read(sample, data.fields().size() - 1, target.data());
    for (const double label : target.values()) labels.insert(static_cast<int64_t>(label));
  }
  return labels;
}

/// Whether a table's target is a quantity. Whole numbers are classes only if they run from 0 or 1
/// without a gap, and repeat; prices and ages do not.
bool is_quantity(const Dataset& table) {
  const Field& target = table.fields().back();
  if (is_floating(target.type.dtype)) return true;
  if (!target.class_names.empty() || table.label_text(0)) return false;
  std::set<int64_t> labels = labels_in(table);
  labels.erase(0);
  return !labels.empty() &&
         (*labels.rbegin() > std::ssize(labels) || 2 * std::ssize(labels) > table.size());
}

/// An array of whole numbers that do not run from 0 may be classes or a quantity.
void require_class_numbers(const Dataset& data, const fs::path& path) {
  const TensorType& type = data.fields().back().type;
  if (!is_integer(type.dtype) || type.count() != 1) return;
  std::set<int64_t> labels = labels_in(data);
  labels.erase(-100);  // The loss's `ignore_index`.
  if (labels.empty() || (*labels.begin() >= 0 && *labels.rbegin() < 2 * std::ssize(labels))) return;
  throw InputError(fmt::format(
      "the targets in {} are {} different whole numbers from {} to {}; number classes from 0, or "
      "save a quantity as floats",
      path.string(), labels.size(), *labels.begin(), *labels.rbegin()));
}

/// Whether a table's target is -1 and 1, and perhaps 0, which are classes.
bool has_signs(const Dataset& table) {
  const Field& target = table.fields().back();
  if (target.type != TensorType{DType::float32, {}} || !target.scale.means.empty()) return false;
  for (int64_t sample = 0; sample < table.size(); ++sample) {
    float number = 0;
    table.read(sample, table.fields().size() - 1, reinterpret_cast<std::byte*>(&number));
    if (number != -1 && number != 0 && number != 1) return false;
  }
  return true;
}

/// The classes or the numbers that a model must give.
int64_t outputs_for(const Dataset& data) {
  const Field& target = data.fields().back();
  if (!target.class_names.empty()) return std::ssize(target.class_names);
  if (is_floating(target.type.dtype)) return target.type.count();
  if (target.classes) return *target.classes;
  std::set<int64_t> labels = labels_in(data);
  if (target.is_mask && ignores_white(data)) labels.erase(white_of(data));
  labels.insert(1);
  return *labels.rbegin() + 1;
}

class StarterWriter {
 public:
  StarterWriter(const Starter& starter, const fs::path& folder)
      : starter_(starter), folder_(folder) {
    if (!starter.onnx.empty()) graph_ = onnx_import::read_model(starter.onnx).graph;
    if (starter.data.empty()) return;
    sources_ = survey_data(starter.data, folder);
    complete(sources_.train);
    if (!sources_.eval.is_null()) complete(sources_.eval);
    if (sources_.train["format"].is("csv")) drop_identifiers();
    open();
    if (is_text()) return;
    if (data_->fields().back().role != Field::Role::target)
      throw InputError(fmt::format("{} has no labels to train on", starter.data.string()));
    if (data_->fields().back().class_names.size() == 1)
      throw InputError(fmt::format("{} has only one class, so there is nothing to learn",
                                   starter.data.string()));
    if (format() == "npy" && !graph_) require_class_numbers(*data_, starter.data);
    if (format() == "csv" && has_signs(*data_)) {
      add_columns("categorical", {starter.target});
      open();
    }
    if (format() == "csv" && is_quantity(*data_)) suggest("standardize_target", true);
    if (is_segmentation() && labels_in(*data_) == std::set{int64_t{0}, white_of(*data_)})
      suggest("mask_threshold", UINT8_MAX / 2);
  }

  std::string yaml() const {
    return kStarterHeading + (graph_ ? imported_model() : own_model()) +
           (data_ ? data() : data_to_come()) + recipe();
  }

 private:
  void open() {
    data_ = data_formats().create(sources_.train, {});
    const auto& [dtype, shape] = input().type;
    const bool is_image = shape.size() == 2 || (shape.size() == 3 && shape[2] <= 4);
    if (format() == "npy" && !graph_ && dtype == DType::uint8 && is_image) data_ = as_pixels(data_);
  }

  /// Sets a key of both sets, unless the user has.
  void suggest(const std::string& key, const Setting& value) {
    if (starter_.settings.find(key) != nullptr) return;
    sources_.train.set(key, value);
    if (!sources_.eval.is_null()) sources_.eval.set(key, value);
    open();
  }

  /// Adds to the columns that a key of the training set lists. Evaluation follows training in that.
  void add_columns(const std::string& key, const std::vector<std::string>& added) {
    const Setting* given = sources_.train.find(key);
    std::vector<std::string> names =
        given == nullptr ? std::vector<std::string>() : texts_of(*given);
    names.insert(names.end(), added.begin(), added.end());
    sources_.train.set(key, list_of(names));
  }

  void drop_identifiers() {
    if (starter_.settings.find("features") != nullptr) return;
    identifiers_ =
        identifier_columns(resolve(option::component({}, {}, data_formats()), sources_.train));
    if (!identifiers_.empty()) add_columns("drop", identifiers_);
  }

  void complete(Setting& source) const {
    if (source["format"].is("text")) source.set("sequence_length", 128);
    const Options& keys = data_formats().find(source["format"])->options;
    if (graph_ && !graph_->inputs.empty() &&
        std::ranges::count(keys, "channels", &Option::name) > 0)
      source.set("channels",
                 size_or(graph_->inputs[0], takes_channels_last() ? 3 : 1, 3) == 1 ? 1 : 3);
    if (source["format"].is("csv")) {
      complete_table(source);
    } else if (!starter_.target.empty() || !starter_.text.empty()) {
      throw InputError(fmt::format(
          "--target and --text name a table's columns, but this data is of the format '{}'",
          source["format"].text()));
    }
    for (const std::string& key : starter_.settings.keys()) source.set(key, starter_.settings[key]);
  }

  void complete_table(Setting& source) const {
    if (starter_.target.empty())
      throw InputError("say which column of the table is to be predicted, with --target COLUMN");
    source.set("target", starter_.target);
    if (starter_.text.empty()) {
      source.set("missing", "mean");
      return;
    }
    source.set("text", starter_.text);
    if (graph_)
      source.set("tokenizer", path_from(folder_, starter_.onnx.parent_path() / "tokenizer.json"));
  }

  std::string format() const { return data_ ? sources_.train["format"].text() : ""; }
  const Field& input() const { return data_->fields().front(); }
  bool takes_channels_last() const {
    return graph_ && !graph_->inputs.empty() && has_channels_last(graph_->inputs[0]);
  }
  bool is_text() const { return format() == "text"; }
  bool is_segmentation() const { return data_ && data_->fields().back().is_mask; }
  bool is_regression() const { return data_ && is_floating(data_->fields().back().type.dtype); }
  /// Whether the images all have one size, and one small enough to be taken as it is.
  bool has_small_images() const {
    const Shape& shape = input().type.shape;
    return input().is_pixels && shape[0] > 0 && std::max(shape[0], shape[1]) <= 64;
  }

  bool is_pretrained() const { return graph_ || !starter_.hf.is_null(); }

  std::string own_model() const {
    if (!starter_.hf.is_null()) {
      return fmt::format("model:\n  hf: {}\n", to_yaml_line(starter_.hf)) +
             (is_text() ? "" : fmt::format("  head: {{outputs: {}}}\n", outputs_for(*data_)));
    }
    if (is_text()) return "model: {name: gpt2, context: 128, width: 256, depth: 4, heads: 4}\n";
    const char* name = is_segmentation()        ? "unet"
                       : has_small_images()     ? "cnn"
                       : input().is_pixels      ? "resnet"
                       : !starter_.text.empty() ? "text_cnn"
                                                : "mlp";
    return fmt::format("model: {{name: {}, outputs: {}}}\n", name, outputs_for(*data_));
  }

  std::string imported_model() const {
    std::string text =
        fmt::format("model:\n  onnx: {}\n", to_yaml_line(path_from(folder_, starter_.onnx)));
    const int64_t own = size_or(graph_->outputs.at(0), 1, 0);
    const int64_t wanted = data_ && !is_text() && !is_segmentation() ? outputs_for(*data_) : own;
    text += fmt::format(
        "  {}head: {{from: {}, outputs: {}}}  # A new last layer, for classes of your own.\n",
        wanted == own ? "# " : "", to_yaml_line(features_of(*graph_)), wanted == own ? 10 : wanted);
    return text +
           "  # freeze: [PATTERN]  # Weights to keep as they are. 'tutti check MODEL.onnx' lists "
           "their names.\n";
  }

  std::string data_to_come() const {
    std::string text =
        "data:\n  train:\n    format: npy\n    inputs:  # Arrays with the samples along their "
        "first axis.\n";
    for (size_t i = 0; const Port& port : graph_->inputs) {
      text += fmt::format("      {}: {}.npy  # {}\n", to_yaml_line(port.name),
                          graph_->inputs.size() == 1 ? "x" : fmt::format("x{}", i++),
                          to_yaml_line(to_string(port)));
    }
    return text + "    targets: y.npy\n  eval_fraction: 0.1\n";
  }

  std::string data() const {
    std::string text = "data:\n";
    if (!identifiers_.empty())
      text += fmt::format("  # {} only seem to tell rows apart, so 'drop' lists them.\n",
                          to_yaml_line(list_of(identifiers_)));
    text += fmt::format("  train: {}  # {} samples\n", to_yaml_line(sources_.train), data_->size());
    if (!sources_.left_out.empty())
      text += fmt::format("  # Left out: {}\n", to_yaml_line(list_of(sources_.left_out)));
    for (const Remark& remark : data_->remarks())
      text += fmt::format("  # {}: {}\n", remark.what, remark.count);
    text += sources_.eval.is_null() ? "  eval_fraction: 0.1  # Set aside to evaluate on, unless "
                                      "you add an 'eval' like 'train'.\n"
                                    : fmt::format("  eval: {}\n", to_yaml_line(sources_.eval));
    if (!starter_.hf.is_null()) return text;  // Its folder says how to prepare the samples.
    if (input().is_pixels)
      return text + "  transforms:\n" + image_transforms() +
             (takes_channels_last() ? "    - channels_last\n" : "");
    const bool has_features = is_floating(input().type.dtype) && input().type.rank() == 1;
    return text + (has_features && !graph_ ? "  transforms: [standardize]\n" : "");
  }

  std::string image_transforms() const {
    const std::string conversion = format() == "npy" ? "    - to_tensor\n" : "";
    if (!graph_ && has_small_images()) {
      return fmt::format(
          "    - {{name: resize, size: [{}, {}]}}  # So that it can predict on any image.\n{}    - "
          "standardize\n",
          input().type.shape[0], input().type.shape[1], conversion);
    }
    const int64_t usual = graph_ ? 224 : 128;
    const auto side = [&](size_t axis) {
      return graph_ ? size_or(graph_->inputs.at(0), takes_channels_last() ? axis - 1 : axis, usual)
                    : usual;
    };
    const std::string text = fmt::format(
        "    - {{name: random_resized_crop, size: [{}, {}], scale: [0.5, 1]}}  # Evaluation takes "
        "the centre.\n"
        "    - horizontal_flip  # Remove it if a mirror changes the answer.\n",
        side(2), side(3));
    if (graph_ && rescales_levels(*graph_)) {
      return text + fmt::format(
                        "    - {{name: normalize, mean: 0, std: {}}}  # The model takes levels of "
                        "0 to 255.\n",
                        1.0F / 255);
    }
    if (!graph_ || input().type.shape.back() != 3) return text + conversion + "    - standardize\n";
    if (takes_channels_last()) {
      return text +
             "    # From -1 to 1, as most Keras models take. It must be what the model was trained "
             "with.\n"
             "    - {name: normalize, mean: 0.5, std: 0.5}\n";
    }
    return text +
           "    # ImageNet's numbers. They must be those that the model was trained with.\n"
           "    - {name: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}\n";
  }

  std::string loss() const {
    if (is_segmentation()) {
      const int64_t white = white_of(*data_);
      return fmt::format("{{name: cross_entropy, class_axis: {}{}}}",
                         takes_channels_last() ? -1 : 1,
                         ignores_white(*data_) ? fmt::format(", ignore_index: {}", white) : "");
    }
    if (format() != "csv")
      return is_regression() ? "mse  # If the targets are classes, save them as integers."
                             : "cross_entropy";
    return is_regression()
               ? "mse  # If the target is a class, run init with --set categorical=COLUMN."
               : "cross_entropy  # If the target is a quantity, run init with --set "
                 "standardize_target=true.";
  }

  std::string recipe() const {
    const double rate = !starter_.hf.is_null() ? 3e-5 : graph_ ? 1e-4 : 1e-3;
    const int64_t batch = data_ && data_->size() < 10'000 ? 32 : 128;
    constexpr int64_t kLeastSteps = 100;
    const int64_t epochs =
        std::max<int64_t>(is_pretrained() ? 5 : 10,
                          data_ ? ceil_div(kLeastSteps, ceil_div(data_->size(), batch)) : 0);
    return fmt::format(
        "loss: {}\n"
        "optimizer: {{name: adamw, lr: {:g}}}\n"
        "schedule: {{name: cosine, warmup_steps: 5}}\n"
        "train:\n  epochs: {}\n  batch_size: {}  # Over all ranks together.\n"
        "log: {{every: {}}}  # Steps between lines of metrics.\n"
        "sweep:  # Only 'tutti sweep FILE' reads this.\n  grid: {{optimizer.lr: [{:g}, {:g}, "
        "{:g}]}}\n",
        loss(), rate, epochs, batch, batch == 32 ? 10 : 50, rate * 0.3, rate, rate * 3);
  }

  const Starter& starter_;
  const fs::path& folder_;
  std::optional<OnnxGraph> graph_;
  DataSources sources_;
  std::vector<std::string> identifiers_;  ///< Columns.
  std::shared_ptr<const Dataset> data_;
};

}  // namespace

std::string starter_config(const Starter& starter, const fs::path& folder) {
  if (is_language_data(starter.data)) return language_starter_config(starter, folder);
  return StarterWriter(starter, folder).yaml();
}

}  // namespace tutti
