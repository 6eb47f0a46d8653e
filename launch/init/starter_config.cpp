#include "launch/init/starter_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "io/data/dataset/dataset.h"
#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/recorded_preparation.h"
#include "io/onnx/import/model.h"
#include "launch/config/yaml.h"
#include "launch/init/data_survey.h"
#include "launch/init/image_starter.h"
#include "launch/init/language_starter.h"
#include "launch/init/model_survey.h"
#include "launch/init/table_starter.h"
#include "launch/init/target_survey.h"
#include "train/loading/hf_base.h"

namespace tutti {
namespace {

namespace fs = std::filesystem;
using onnx_import::OnnxGraph;
using onnx_import::Port;

class StarterWriter {
 public:
  StarterWriter(const Starter& starter, const fs::path& folder)
      : starter_(starter), folder_(folder) {
    if (!starter.onnx.empty()) read_model();
    if (!starter.hf.is_null()) last_ = last_layer_of_hf(starter.hf);
    if (starter.data.empty()) return;
    sources_ = survey_data(starter.data, folder, !starter.target.empty());
    complete(sources_.train);
    if (!sources_.eval.is_null()) complete(sources_.eval);
    if (is_table_format(sources_.train["format"].text())) describe_table();
    open();
    if (is_text()) return;
    if (data_->fields().back().role != Field::Role::target)
      throw InputError(fmt::format("{} has no labels to train on", starter.data.string()));
    if (data_->fields().back().class_names.size() == 1)
      throw InputError(fmt::format("{} has only one class, so there is nothing to learn",
                                   starter.data.string()));
    is_rating_ = regresses_on_whole_numbers();
    if (format() == "npy") settle_array_targets();
    if (is_table()) settle_table_targets();
    if (is_segmentation() && labels_in(*data_) == std::set{int64_t{0}, white_of(*data_)})
      suggest("mask_threshold", UINT8_MAX / 2);
    if (graph_ && is_segmentation()) require_outputs_for_masks();
    if (graph_ && !record_ && knows_classes()) data_ = with_known_order(data_, last_.classes);
    if (!is_regression()) shares_ = class_shares(*data_);
  }

  const std::vector<std::string>& left_out() const { return sources_.left_out; }

  std::string yaml() const {
    return kStarterHeading + (graph_ ? imported_model() : own_model()) +
           (data_ ? data() : data_to_come()) + recipe();
  }

 private:
  void read_model() {
    model_ = onnx_import::read_model(starter_.onnx);
    graph_ = &model_.graph;
    last_ = last_layer_of(*graph_, starter_.onnx);
    if (!model_.metadata.contains(kPreparationKey)) return;
    record_ = parse_preparation(model_.metadata[kPreparationKey], starter_.onnx.string());
    last_.classes = record_->class_names;
  }

  void settle_array_targets() {
    if (is_rating_) return;
    require_class_numbers(*data_, starter_.data, last_.outputs);
    // A tagger's labels may be 0 and 1 too.
    if (!graph_ || size_or(graph_->outputs.at(0), 2, 1) == 1) flags_ = flags_in(*data_);
    if (flags_ == Flags::independent && outputs_for(*data_) == 1 && last_.outputs == 2) {
      throw InputError(
          "the model has two outputs, and the labels are 0 and 1 as floats; save them as "
          "integers, so that its last layer can stay");
    }
  }

  void settle_table_targets() {
    if (has_signs(*data_) && !is_rating_) {
      add_columns(sources_.train, "categorical", {starter_.target});
      open();
    }
    if (counts_from_one()) {
      throw InputError(
          "the labels count from 1, and the model's outputs from 0; subtract 1 from them, so that "
          "its last layer can stay");
    }
    // A last layer that is kept has its own units.
    const bool is_standard = record_ && !record_->target_scale.means.empty();
    if (is_quantity(*data_) ? !has_recorded_numbers() && (last_.outputs != 1 || is_standard)
                            : is_standard && is_rating_)
      suggest("standardize_target", true);
  }

  /// Whether the model gives one number of any size, and the target has more than two values, such
  /// as ratings.
  bool regresses_on_whole_numbers() const {
    const Field& target = data_->fields().back();
    if (last_.outputs != 1 || last_.is_squashed || last_.classes.size() > 1 ||
        (record_ && !record_->some_labels.empty()) || !target.class_names.empty() ||
        target.type.count() != 1 || target.is_mask || data_->label_text(0))
      return false;
    std::set<int64_t> labels = labels_in(*data_);
    labels.erase(kIgnoredLabel);
    return labels.size() > 2;
  }

  /// Whether tutti trained the model on class numbers, and the labels are among its outputs.
  bool has_recorded_numbers() const {
    const Field& target = data_->fields().back();
    if (!record_ || record_->some_labels.empty() || !target.class_names.empty() ||
        !is_integer(target.type.dtype))
      return false;
    return outputs_for(*data_) <= last_.outputs;
  }

  /// Whether the model has an output for each of the data's classes, if for others too.
  bool knows_classes() const {
    const std::vector<std::string> order =
        in_known_order(last_.classes, class_names(data_->fields()));
    // Another's Hugging Face classifier takes only data that has all of its classes.
    if (!graph_ && order.size() != class_names(data_->fields()).size()) return false;
    return has_recorded_numbers() || (!order.empty() && std::ssize(order) == last_.outputs &&
                                      (!record_ || order == last_.classes));
  }

  void open() {
    try {
      data_ = data_formats().create(sources_.train, {.may_embed = !is_pretrained() || record_});
    } catch (const InputError& fault) {
      const bool has_columns = is_table_format(sources_.train["format"].text());
      if (!has_columns && !sources_.train["format"].is("image_pairs")) throw;
      const std::vector<std::string> doubts = has_columns
                                                  ? doubts_about(sources_.train, fault.what())
                                                  : std::vector<std::string>{fault.what()};
      throw InputError(
          fmt::format("{}\n('--set KEY=VALUE' gives init such a key)", fmt::join(doubts, "\n")));
    }
    const auto& [dtype, shape] = input().type;
    const bool takes_pixels =
        !graph_ || (record_ ? !record_->image_shape.empty() : takes_images_of_floats(*graph_));
    const bool is_image = shape.size() == 2 || (shape.size() == 3 && shape[2] <= 4);
    if (format() == "npy" && takes_pixels && dtype == DType::uint8 && is_image)
      data_ = as_pixels(data_);
  }

  void require_outputs_for_masks() const {
    const int64_t own = last_.outputs;
    if (own == 0 || own >= outputs_for(*data_) || (has_one_score() && !ignores_white(*data_)))
      return;
    throw InputError(
        fmt::format("the masks need {} outputs for each pixel, and the model has {}; export it "
                    "with a last layer of that size",
                    outputs_for(*data_), own));
  }

  /// Sets a key of both sets, unless the user has.
  void suggest(const std::string& key, const Setting& value) {
    if (starter_.settings.find(key) != nullptr) return;
    sources_.train.set(key, value);
    if (!sources_.eval.is_null()) sources_.eval.set(key, value);
    open();
  }

  /// Evaluation follows training in its columns.
  void describe_table() {
    if (!starter_.group.empty()) add_columns(sources_.train, "drop", {starter_.group});
    comments_ = describe_columns(sources_.train);
    const bool splits = starter_.folds || !starter_.group.empty() || !starter_.time.empty();
    if (sources_.eval.is_null() || (has_target(sources_.eval) && !splits)) return;
    comments_ += fmt::format("  # Not evaluated on: {}\n", to_yaml_line(sources_.eval["path"]));
    sources_.eval = {};
  }

  void complete(Setting& source) const {
    if (source["format"].is("text")) complete_text(source);
    const Options& keys = data_formats().find(source["format"])->options;
    if (graph_ && !graph_->inputs.empty() &&
        graph_->inputs[0].shape.value_or(std::vector<Port::Dimension>()).size() == 4 &&
        std::ranges::count(keys, "channels", &Option::name) > 0)
      source.set("channels",
                 size_or(graph_->inputs[0], takes_channels_last() ? 3 : 1, 3) == 1 ? 1 : 3);
    if (is_table_format(source["format"].text())) {
      complete_table(source);
    } else if (!(starter_.target + starter_.text + starter_.group + starter_.time).empty()) {
      throw InputError(
          fmt::format("--target, --text, --group and --time name a table's columns, but this data "
                      "is of the format '{}'",
                      source["format"].text()));
    }
    for (const std::string& key : starter_.settings.keys()) {
      const Setting& value = starter_.settings[key];
      source.set(key, key == "image_root" ? path_from(folder_, value.text()) : value);
    }
  }

  Setting tokenizer_of_model() const {
    return path_from(folder_, companion_of(starter_.onnx, "tokenizer.json"));
  }

  void complete_text(Setting& source) const {
    constexpr int64_t kUsualLength = 128;
    constexpr int64_t kBytes = 256;
    source.set("sequence_length",
               graph_ ? size_or(graph_->inputs.at(0), 1, kUsualLength) : kUsualLength);
    if (graph_ && size_or(graph_->outputs.at(0), 2, 0) != kBytes)
      source.set("tokenizer", tokenizer_of_model());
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
    if (graph_) source.set("tokenizer", tokenizer_of_model());
  }

  std::string format() const { return data_ ? sources_.train["format"].text() : ""; }
  const Field& input() const { return data_->fields().front(); }
  bool takes_channels_last() const {
    return graph_ && !graph_->inputs.empty() && has_channels_last(graph_->inputs[0]);
  }
  bool is_table() const { return is_table_format(format()); }
  bool is_multi_label() const {
    return flags_ == Flags::independent ||
           (data_ && is_floating(data_->fields().back().type.dtype) &&
            !data_->fields().back().class_names.empty());
  }
  bool is_imbalanced() const { return shares_ && shares_->imbalance > 3; }
  bool is_text() const { return format() == "text"; }
  bool is_segmentation() const { return data_ && data_->fields().back().is_mask; }
  bool is_regression() const {
    if (!data_ || is_multi_label() || flags_ != Flags::none) return false;
    return is_floating(data_->fields().back().type.dtype) || is_rating_;
  }

  /// Whether the model tells the data's two classes apart by one output.
  bool has_one_score() const {
    return data_ && !is_text() && !is_regression() && !is_multi_label() && last_.outputs == 1 &&
           outputs_for(*data_) == 2;
  }

  bool is_pretrained() const { return graph_ != nullptr || !starter_.hf.is_null(); }

  std::string own_model() const {
    if (!starter_.hf.is_null()) {
      return fmt::format("model:\n  hf: {}\n", to_yaml_line(starter_.hf)) +
             (!needs_new_head()
                  ? ""
                  : fmt::format("  head: {{outputs: {}}}  # A new last layer. Remove it to keep a "
                                "classifier's own.\n",
                                outputs_for(*data_)));
    }
    if (is_text()) return "model: {name: gpt2, context: 128, width: 256, depth: 4, heads: 4}\n";
    const char* name = is_segmentation()           ? "unet"
                       : are_small_images(input()) ? "cnn"
                       : input().is_pixels         ? "resnet"
                       : !starter_.text.empty()    ? "text_cnn"
                                                   : "mlp";
    return fmt::format("model: {{name: {}, outputs: {}}}\n", name, outputs_for(*data_));
  }

  bool needs_new_head() const {
    if (!data_ || is_text() || is_segmentation() || has_one_score() || is_rating_ ||
        knows_classes())
      return false;
    return outputs_for(*data_) != last_.outputs ||
           are_other_classes(last_.classes, class_names(data_->fields()));
  }

  /// Whether the labels count from 1, and the model has no output for a 0.
  bool counts_from_one() const {
    if (last_.outputs == 0 || record_ || is_rating_ || !class_names(data_->fields()).empty() ||
        is_quantity(*data_))
      return false;
    const std::set<int64_t> labels = labels_in(*data_);
    return !labels.contains(0) && std::ssize(labels) == std::max<int64_t>(last_.outputs, 2);
  }

  std::string imported_model() const {
    std::string text =
        fmt::format("model:\n  onnx: {}\n", to_yaml_line(path_from(folder_, starter_.onnx)));
    const bool is_new = needs_new_head();
    text += fmt::format(
        "  {}head: {{from: {}, outputs: {}}}  # A new last layer, for classes of your own.\n",
        is_new ? "" : "# ", to_yaml_line(last_.input), is_new ? outputs_for(*data_) : 10);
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
    std::string text = "data:\n" + comments_;
    text += fmt::format("  train: {}  # {} samples\n", to_yaml_line(sources_.train), data_->size());
    if (!sources_.left_out.empty())
      text += fmt::format("  # Left out: {}\n", to_yaml_line(list_of(sources_.left_out)));
    for (const Remark& remark : data_->remarks())
      text += fmt::format("  # {}: {}\n", remark.what, remark.count);
    text += evaluation_data();
    // A folder says how to prepare the samples.
    return starter_.hf.is_null() ? text + transforms() : text;
  }

  std::string evaluation_data() const {
    if (!sources_.eval.is_null() && !starter_.folds)
      return fmt::format("  eval: {}\n", to_yaml_line(sources_.eval));
    const std::string column = starter_.group + starter_.time;
    const char* by = !starter_.group.empty()       ? "group"
                     : !starter_.time.empty()      ? "time"
                     : shares_ || is_multi_label() ? "stratified"
                                                   : "random";
    Setting split = Setting::map({{"by", by}});
    if (!column.empty()) split.set("column", column);
    if (starter_.folds) {
      split.set("folds", *starter_.folds);
      return fmt::format("  split: {}  # 'tutti sweep FILE' trains on each fold.\n",
                         to_yaml_line(split));
    }
    const std::string fraction =
        "  eval_fraction: 0.1  # Set aside to evaluate on, unless you add an 'eval' like "
        "'train'.\n";
    return column.empty() && !is_imbalanced()
               ? fraction
               : fmt::format("{}  split: {}\n", fraction, to_yaml_line(split));
  }

  /// The section `eval`, and the metric to judge by.
  std::pair<std::string, std::string> measures() const {
    if (!data_ || is_text()) return {};
    if (is_segmentation()) return {"eval: {metrics: [accuracy, mean_iou]}\n", "mean_iou"};
    if (is_regression()) return {"eval: {metrics: [mae, rmse, r2]}\n", "rmse"};
    if (is_multi_label())
      return {"eval: {metrics: [f1, average_precision, auroc]}\n", "average_precision"};
    if (!shares_) return {};
    const bool is_binary = shares_->classes == 2 && outputs_for(*data_) == 2;
    if (!is_imbalanced())
      return {fmt::format("eval: {{metrics: [accuracy, {}]}}\n", is_binary ? "auroc" : "f1"),
              "loss"};
    const auto of_rarest = [&](const char* name) {
      return is_binary ? Setting::map({{"name", name}, {"positive", shares_->rarest}})
                       : Setting(name);
    };
    const std::string metric = is_binary ? "average_precision" : "f1";
    return {
        fmt::format(
            "# The classes are imbalanced: the rarest, {}, has {:.2g}% of the samples. So accuracy "
            "says little.\n"
            "# 'data.balance: true' raises its recall, but also its probabilities.\n"
            "eval:\n  metrics: {}\n  monitor: {}\ncheckpoint: {{export: best}}\n",
            to_yaml_line(shares_->rarest), 100 * shares_->rarest_share,
            to_yaml_line(Setting::list({"auroc", of_rarest("average_precision"), of_rarest("f1")})),
            metric),
        metric};
  }

  std::string transforms() const {
    const bool has_features = is_floating(input().type.dtype) && input().type.rank() == 1;
    std::string lines;
    if (record_) {
      lines = transforms_as_recorded(*record_);
    } else if (input().is_pixels) {
      const Images images{.data = data_,
                          .are_arrays = format() == "npy",
                          .have_models_classes = shares_ && !needs_new_head()};
      lines = graph_ ? transforms_for_file(images, model_, starter_.onnx)
                     : transforms_for_own_model(images);
    } else if (has_features && !graph_) {
      return "  transforms: [standardize]\n";
    }
    return lines.empty() ? "" : "  transforms:\n" + lines;
  }

  std::string loss() const {
    if (is_multi_label() || has_one_score()) return "binary_cross_entropy";
    if (is_segmentation()) {
      const int64_t white = white_of(*data_);
      return fmt::format("{{name: cross_entropy, class_axis: {}{}}}",
                         takes_channels_last() ? -1 : 1,
                         ignores_white(*data_) ? fmt::format(", ignore_index: {}", white) : "");
    }
    if (!is_table())
      return is_rating_        ? "mse  # Since the model has one output."
             : is_regression() ? "mse  # If the targets are classes, save them as integers."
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
    const auto [eval, metric] = measures();
    std::string grid = fmt::format("optimizer.lr: [{:g}, {:g}, {:g}]", rate * 0.3, rate, rate * 3);
    if (starter_.folds)
      grid = fmt::format("data.split.fold: [{}]",
                         fmt::join(std::views::iota(0, *starter_.folds), ", "));
    return fmt::format(
        "loss: {}\n{}"
        "optimizer: {{name: adamw, lr: {:g}}}\n"
        "schedule: {{name: cosine, warmup_steps: 5}}\n"
        "train:\n  epochs: {}\n  batch_size: {}  # Over all ranks together.\n"
        "log: {{every: {}}}  # Steps between lines of metrics.\n"
        "sweep:  # Only 'tutti sweep FILE' reads this.\n  grid: {{{}}}\n  metric: {}\n",
        loss(), eval, rate, epochs, batch, batch == 32 ? 10 : 50, grid,
        metric.empty() ? "loss" : metric);
  }

  const Starter& starter_;
  const fs::path& folder_;
  onnx_import::OnnxModel model_;
  const OnnxGraph* graph_ = nullptr;  ///< Its graph, if there is such a model.
  LastLayer last_;
  std::optional<Preparation> record_;  ///< If tutti trained that model.
  Flags flags_ = Flags::none;
  bool is_rating_ = false;
  DataSources sources_;
  std::string comments_;  ///< On a table's columns.
  std::optional<ClassShares> shares_;
  std::shared_ptr<const Dataset> data_;
};

}  // namespace

std::string starter_config(const Starter& starter, const fs::path& folder, Reporter& reporter) {
  if (starter.target.empty() && is_language_data(starter.data))
    return language_starter_config(starter, folder);
  const StarterWriter writer(starter, folder);
  if (!writer.left_out().empty())
    reporter.warn("the config leaves out " + to_yaml_line(list_of(writer.left_out())));
  return writer.yaml();
}

}  // namespace tutti
