#include "launch/init/normalization_trial.h"

#include <algorithm>
#include <map>

#include "core/ops/ops.h"
#include "io/data/dataset/dataset_views.h"
#include "io/onnx/imported_model.h"
#include "models/losses/output_form.h"
#include "train/loading/model_factory.h"
#include "train/probes/probes.h"

namespace tutti {
namespace {

constexpr int64_t kTriedSamples = 48;

std::shared_ptr<const Dataset> some_samples_of(const std::shared_ptr<const Dataset>& data) {
  const int64_t count = std::min(kTriedSamples, data->size());
  std::vector<int64_t> samples(count);
  for (int64_t i = 0; i < count; ++i) samples[i] = i * data->size() / count;
  return selection(data, samples);
}

Tensors batch_of(const std::shared_ptr<const Dataset>& data, const Setting& list) {
  const Setting steps =
      resolve(option::list({}, {}, option::component({}, {}, transforms())), list);
  return load_samples(Pipeline(data, steps, std::nullopt, OnError::skip), kTriedSamples);
}

/// `threshold` is for a model with a lone output.
int64_t count_right(Module& model, const Tensors& batch, double threshold) {
  const Tensor output = probe_once({model, {0}, 0}, batch, {});
  if (!output.defined()) return 0;
  const Tensor scores = reshape(output, {batch[0].size(0), -1});
  const std::vector<double> labels = batch.back().values();
  const std::vector<double> predicted =
      (scores.size(1) == 1 ? scores > threshold : argmax(scores, 1)).values();
  int64_t right = 0;
  for (size_t i = 0; i < labels.size(); ++i) right += labels[i] == predicted[i] ? 1 : 0;
  return right;
}

int64_t size_of_largest_class(const Tensor& labels) {
  std::map<double, int64_t> counts;
  int64_t most = 0;
  for (const double label : labels.values()) most = std::max(most, ++counts[label]);
  return most;
}

}  // namespace

std::optional<size_t> best_transforms(const onnx_import::OnnxModel& model,
                                      const std::filesystem::path& file,
                                      const std::shared_ptr<const Dataset>& data,
                                      const std::vector<Setting>& lists) try {
  const std::shared_ptr<const Dataset> samples = some_samples_of(data);
  const Tensors first = batch_of(samples, lists.at(0));
  if (first.empty()) return std::nullopt;
  const int64_t count = first[0].size(0);
  const TensorTypes types{select(first[0], 0, 0).type()};
  onnx_import::ImportedModel classifier(model, settings_for_onnx(file), types);
  const std::vector<OutputForm> forms = find_output_forms(classifier, types);
  const double threshold =
      !forms.empty() && forms[0].kind == OutputForm::Kind::probabilities ? 0.5 : 0;

  constexpr int64_t kLeastGain = 2;
  size_t best = 0;
  int64_t most = count_right(classifier, first, threshold);
  for (size_t i = 1; i < lists.size() && most + kLeastGain <= count; ++i) {
    const int64_t right = count_right(classifier, batch_of(samples, lists[i]), threshold);
    if (right < most + kLeastGain) continue;
    best = i;
    most = right;
  }
  const int64_t by_chance = size_of_largest_class(first.back());
  return 3 * (most - by_chance) > count - by_chance ? std::optional(best) : std::nullopt;
} catch (const InputError&) {
  return std::nullopt;  // `tutti check` will say why the model does not take the images.
}

}  // namespace tutti
