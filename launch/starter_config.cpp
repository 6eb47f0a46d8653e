#include "launch/starter_config.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/data/dataset.h"
#include "io/data/setting_json.h"
#include "io/onnx/import/model.h"
#include "launch/data_survey.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using onnx_import::OnnxGraph;
using onnx_import::Port;

/// On one line, and in quotes unless it is plainly a word.
std::string yaml_of(const Setting& setting) {
  std::vector<std::string> parts;
  for (const Setting& item : setting.items())
    parts.push_back((setting.keys().empty() ? "" : setting.keys()[parts.size()] + ": ") +
                    yaml_of(item));
  if (!parts.empty())
    return fmt::format(fmt::runtime(setting.keys().empty() ? "[{}]" : "{{{}}}"),
                       fmt::join(parts, ", "));
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_./").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  const std::string& text = setting.text();
  const bool is_word = !text.empty() && std::ranges::all_of(text, is_plain) && text != "null" &&
                       text != "Null" && text != "NULL";
  return is_word ? text : to_json(setting);
}

int64_t size_or(const Port& port, size_t axis, int64_t otherwise) {
  if (!port.shape || axis >= port.shape->size()) return otherwise;
  const auto* size = std::get_if<int64_t>(&(*port.shape)[axis]);
  return size != nullptr && *size > 0 ? *size : otherwise;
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

/// The classes or the numbers that a model must give.
int64_t outputs_for(const Dataset& data) {
  const Field& target = data.fields().back();
  if (target.is_mask) return data.mask_labels().rbegin()->first + 1;
  if (!target.class_names.empty()) return std::ssize(target.class_names);
  if (is_floating(target.type.dtype)) return target.type.count();
  if (target.classes) return *target.classes;
  const Tensor labels = Tensor::empty(target.type);
  double most = 1;
  for (int64_t sample = 0; sample < data.size(); ++sample) {
    data.read(sample, data.fields().size() - 1, labels.data());
    most = std::max(most, std::ranges::max(labels.values()));
  }
  return static_cast<int64_t>(most) + 1;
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
    data_ = data_formats().create(sources_.train, {});
    if (!is_text() && data_->fields().back().role != Field::Role::target)
      throw InputError(fmt::format("{} has no labels to train on", starter.data.string()));
    if (format() == "csv" && is_regression()) {
      for (Setting* source : {&sources_.train, &sources_.eval}) {
        if (!source->is_null()) source->set("standardize_target", true);
      }
    }
  }

  std::string yaml() const {
    return "# Check it with 'tutti check FILE', and run it with 'tutti train FILE'. 'tutti keys' "
           "lists every key.\n" +
           (graph_ ? imported_model() : own_model()) + (data_ ? data() : data_to_come()) + recipe();
  }

 private:
  void complete(Setting& source) const {
    if (source["format"].is("text")) source.set("sequence_length", 128);
    const bool has_channels =
        data_formats().find(source["format"])->options.back().name == "channels";
    if (has_channels && graph_ && !graph_->inputs.empty())
      source.set("channels", size_or(graph_->inputs[0], 1, 3) == 1 ? 1 : 3);
    if (!source["format"].is("csv")) return;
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
  bool is_text() const { return format() == "text"; }
  bool is_segmentation() const { return data_ && data_->fields().back().is_mask; }
  bool is_regression() const { return data_ && is_floating(data_->fields().back().type.dtype); }
  /// Whether the images all have one size, and one small enough to be taken as it is.
  bool has_small_images() const {
    const Shape& shape = input().type.shape;
    return input().is_pixels && shape[0] > 0 && std::max(shape[0], shape[1]) <= 64;
  }

  std::string own_model() const {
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
        fmt::format("model:\n  onnx: {}\n", yaml_of(path_from(folder_, starter_.onnx)));
    const int64_t own = size_or(graph_->outputs.at(0), 1, 0);
    const int64_t wanted = data_ && !is_text() && !is_segmentation() ? outputs_for(*data_) : own;
    text += fmt::format(
        "  {}head: {{from: {}, outputs: {}}}  # A new last layer, for classes of your own.\n",
        wanted == own ? "# " : "", yaml_of(features_of(*graph_)), wanted == own ? 10 : wanted);
    return text +
           "  # freeze: [PATTERN]  # Weights to keep as they are. 'tutti check MODEL.onnx' lists "
           "their names.\n";
  }

  std::string data_to_come() const {
    std::string text =
        "data:\n  train:\n    format: npy\n    inputs:  # Arrays with the samples along their "
        "first axis.\n";
    for (size_t i = 0; const Port& port : graph_->inputs) {
      text += fmt::format("      {}: {}.npy  # {}\n", yaml_of(port.name),
                          graph_->inputs.size() == 1 ? "x" : fmt::format("x{}", i++),
                          to_json(to_string(port)));
    }
    return text + "    targets: y.npy\n  eval_fraction: 0.1\n";
  }

  std::string data() const {
    std::string text =
        fmt::format("data:\n  train: {}  # {} samples\n", yaml_of(sources_.train), data_->size());
    text += sources_.eval.is_null() ? "  eval_fraction: 0.1  # Set aside to evaluate on, unless "
                                      "you add an 'eval' like 'train'.\n"
                                    : fmt::format("  eval: {}\n", yaml_of(sources_.eval));
    if (input().is_pixels) return text + "  transforms:\n" + image_transforms();
    const bool has_features = is_floating(input().type.dtype) && input().type.rank() == 1;
    return text + (has_features && !graph_ ? "  transforms: [standardize]\n" : "");
  }

  std::string image_transforms() const {
    if (!graph_ && has_small_images()) return "    - standardize\n";
    const int64_t usual = graph_ ? 224 : 128;
    const auto side = [&](size_t axis) {
      return graph_ ? size_or(graph_->inputs.at(0), axis, usual) : usual;
    };
    const std::string text = fmt::format(
        "    - {{name: random_resized_crop, size: [{}, {}], scale: [0.5, 1]}}  # Evaluation takes "
        "the centre.\n"
        "    - horizontal_flip  # Remove it if a mirror changes the answer.\n",
        side(2), side(3));
    if (!graph_ || input().type.shape.back() != 3) return text + "    - standardize\n";
    return text +
           "    # ImageNet's numbers. They must be those that the model was trained with.\n"
           "    - {name: normalize, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}\n";
  }

  std::string recipe() const {
    const char* loss = is_segmentation() ? "{name: cross_entropy, class_axis: 1}"
                       : is_regression() ? "mse"
                                         : "cross_entropy";
    const double rate = graph_ ? 1e-4 : 1e-3;
    const int64_t batch = data_ && data_->size() < 10'000 ? 32 : 128;
    return fmt::format(
        "loss: {}\n"
        "optimizer: {{name: adamw, lr: {:g}}}\n"
        "schedule: {{name: cosine, warmup_steps: 5}}\n"
        "train:\n  epochs: {}\n  batch_size: {}  # Over all ranks together.\n"
        "log: {{every: {}}}  # Steps between lines of metrics.\n"
        "sweep:  # Only 'tutti sweep FILE' reads this.\n  grid: {{optimizer.lr: [{:g}, {:g}, "
        "{:g}]}}\n",
        loss, rate, graph_ ? 5 : 10, batch, batch == 32 ? 10 : 50, rate * 0.3, rate, rate * 3);
  }

  const Starter& starter_;
  const fs::path& folder_;
  std::optional<OnnxGraph> graph_;
  DataSources sources_;
  std::unique_ptr<Dataset> data_;
};

}  // namespace

std::string starter_config(const Starter& starter, const fs::path& folder) {
  return StarterWriter(starter, folder).yaml();
}

}  // namespace tutti
