#include "train/tasks/teacher.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/graph/context.h"
#include "core/ops/ops.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/split_records.h"
#include "io/data/text/tokenizer_files.h"
#include "io/data/transforms/built_in.h"
#include "io/onnx/imported_model.h"
#include "models/losses/output_form.h"
#include "train/loading/hf_base.h"
#include "train/loading/model_factory.h"

namespace tutti {
namespace {

/// All of a preparation that gives the numbers of a sample, and of its classes, their meaning.
std::string meaning_of(const Preparation& preparation) {
  std::vector<Setting> parts{list_of(preparation.class_names),
                             list_of(preparation.target_scale.means)};
  if (const Setting* columns = preparation.fitted.find("columns")) parts.push_back(*columns);
  if (const Setting* scale = preparation.fitted.find("feature_scale")) parts.push_back(*scale);
  if (const Setting* text = preparation.fitted.find("text")) {
    const Setting* padding = text->find("padding");
    parts.insert(parts.end(), {std::to_string(checksum_of_tokenizer(*text)),
                               padding != nullptr ? *padding : Setting()});
  }
  for (const Setting& step : preparation.transforms.items()) {
    if (normalizes(step)) parts.insert(parts.end(), {step["mean"], step["std"]});
  }
  return to_json(Setting::list(std::move(parts)));
}

/// The crops and resizes of evaluation, but for a crop that keeps the size which it is given.
std::vector<std::string> framing_of(const Preparation& preparation) {
  std::vector<std::string> steps;
  Shape size(preparation.image_shape.begin(),
             preparation.image_shape.end() - (preparation.image_shape.empty() ? 0 : 1));
  for (const Setting& step : preparation.transforms.items()) {
    const Setting* given = step.find("size");
    if (given == nullptr) continue;
    Shape own = given->integers();
    if (own.size() == 1) own.push_back(own[0]);
    const std::string name = step["name"].is("random_crop") ? "center_crop" : step["name"].text();
    if (own != size || name == "random_resized_crop")
      steps.push_back(fmt::format("{} {}", name, fmt::join(own, "x")));
    size = own;
  }
  return steps;
}

void require_same_preparation(const Setting& file, const Preparation& own,
                              const Preparation& student) {
  if (meaning_of(own) != meaning_of(student)) {
    file.reject(
        "it was trained with other classes, columns, tokens or normalisation than this job has, "
        "and it is given the same inputs; use the same data, split and 'standardize' or "
        "'normalize' for both");
  }
  if (framing_of(own) == framing_of(student)) return;
  file.reject(fmt::format(
      "it is evaluated on images after [{}], and this job after [{}], and it is given the same "
      "inputs; crop and resize them alike",
      fmt::join(framing_of(own), ", "), fmt::join(framing_of(student), ", ")));
}

Tensor floats_of(const std::vector<double>& values) {
  return Tensor::from({std::ssize(values)}, std::vector<float>(values.begin(), values.end()));
}

std::filesystem::path onnx_file_of(const Setting& file) {
  if (!is_directory(file.path())) return file.path();
  const RunFolder run(file.path());
  if ((!exists(run.model()) || run.has_gone_on()) && exists(run.checkpoints())) {
    file.reject(
        fmt::format("that run has no model.onnx of its last step; run 'tutti export {} -o "
                    "teacher.onnx' and name that file",
                    file.path().string()));
  }
  return run.model();
}

}  // namespace

Teacher::Teacher(const Setting& file, const TensorTypes& inputs, const Preparation& student,
                 const Setting& data) {
  const std::filesystem::path path = onnx_file_of(file);
  onnx_import::OnnxModel stored = onnx_import::read_model(path);
  if (stored.metadata.contains(kPreparationKey)) {
    const Preparation own = parse_preparation(stored.metadata[kPreparationKey], path);
    require_same_preparation(file, own, student);
    if (!student.splits.empty())
      require_unseen_split(data, student.splits.back(), own.splits, "the teacher");
  } else {
    match_classes(file, classes_beside(path), names_of_outputs(student));
    target_scale_ = student.target_scale;
  }
  model_ = std::make_unique<onnx_import::ImportedModel>(std::move(stored), settings_for_onnx(path),
                                                        inputs);
  forms_ = find_output_forms(*model_, inputs);
}

void Teacher::match_classes(const Setting& file, const std::vector<std::string>& own,
                            const std::vector<std::string>& wanted) {
  if (own.size() < 2) return;
  if (are_other_classes(own, wanted)) {
    file.reject(fmt::format(
        "the config.json beside it names its classes {}, and the data has {}; spell them alike",
        excerpt(fmt::to_string(fmt::join(own, ", "))),
        excerpt(fmt::to_string(fmt::join(wanted, ", ")))));
  }
  const std::vector<std::string> order = order_of_outputs(own, wanted);
  if (order.empty()) return;
  class_count_ = std::ssize(order);
  for (const std::string& name : wanted)
    classes_.push_back(std::ranges::find(order, name) - order.begin());
}

Prediction Teacher::predict(const Tensors& inputs, Prediction student,
                            const Setting* class_axis) const {
  try {
    const TrainingMode inference(false);
    const ModulePath path("teacher");
    student.outputs = model_->call(inputs);
  } catch (const InputError& misfit) {
    throw InputError(fmt::format("task.teacher: {}", misfit.what()));
  }
  student.output_names = model_->output_names();
  student.output_forms = forms_;
  for (size_t i = 0; i < student.outputs.size(); ++i) {
    Tensor& output = student.outputs[i];
    output = stop_gradient(output);
    const int axis = class_axis != nullptr && !class_axis->is_null()
                         ? static_cast<int>(class_axis->integer())
                         : usual_class_axis(i < forms_.size() ? forms_[i] : OutputForm());
    if (!classes_.empty() && output.rank() > 1 && output.size(axis) == class_count_)
      output = take(output, axis, Tensor::from({std::ssize(classes_)}, classes_));
    if (const int64_t targets = std::ssize(target_scale_.means);
        targets == 1 || (targets > 1 && output.rank() > 1 && output.size(-1) == targets))
      output = (output - floats_of(target_scale_.means)) / floats_of(target_scale_.deviations);
  }
  return student;
}

}  // namespace tutti
