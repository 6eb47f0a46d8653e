#include "io/data/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include <set>

#include "io/data/dataset_views.h"

namespace tutti {
namespace {

constexpr const char* kToTensor = "to_tensor";
constexpr int64_t kMaxChannels = 4;

/// An array that `to_tensor` is to convert holds pixels, so transforms before that one must look
/// for its height and width first, not last.
void view_as_pixels(Field& field) {
  Shape& shape = field.type.shape;
  if (field.type.dtype != DType::uint8) return;
  if (shape.size() == 2) shape.push_back(1);
  if (shape.size() == 3 && shape.back() <= kMaxChannels) field.is_pixels = true;
}

std::shared_ptr<const Dataset> open_split(const Setting& data, Split side) {
  std::shared_ptr<const Dataset> whole = data_formats().create(data["train"]);
  return data["eval_fraction"].is_null() ? whole : split(whole, data["eval_fraction"], side);
}

void require_two_classes(const Dataset& dataset, const Setting& settings) {
  const std::optional<std::string_view> first = dataset.label_text(0);
  if (!first) return;
  for (int64_t sample = 1; sample < dataset.size(); ++sample) {
    if (dataset.label_text(sample) != first) return;
  }
  const Setting* label = settings.find("label");
  settings.reject(fmt::format("every text has the label '{}', so there is nothing to learn; {}",
                              *first,
                              label != nullptr && label->is("file")
                                  ? "a class is named by its file, not by the folder, so give the "
                                    "files of each class a name of their own"
                                  : "check 'label' and 'separator'"));
}

}  // namespace

Pipeline::Pipeline(std::shared_ptr<const Dataset> dataset, const Setting& steps,
                   std::optional<uint64_t> seed)
    : dataset_(std::move(dataset)), seed_(seed), fields_(dataset_->fields()) {
  const auto is_to_tensor = [](const Setting& step) { return step["name"].is(kToTensor); };
  if (std::ranges::any_of(steps.items(), is_to_tensor)) {
    view_as_pixels(fields_.front());
  } else if (fields_.front().is_pixels) {
    add_stage(kToTensor, 0);
  }
  for (size_t i = 0; i < steps.items().size(); ++i) add_stage(steps.items()[i], i);
}

void Pipeline::add_stage(const Setting& settings, size_t position) {
  stages_.push_back({.transform = transforms().create(settings, fields_.front()),
                     .site = random_site("data.transforms", position)});
  fields_.front() = stages_.back().transform->output();
  if (stages_.back().transform->moves_pixels() && std::ranges::any_of(fields_, &Field::is_mask))
    settings.reject("it would move the image from under its mask; remove it");
}

std::vector<int32_t> Pipeline::padded_lengths() const {
  std::vector<int32_t> lengths(std::ranges::any_of(fields_, &Field::is_padded) ? size() : 0);
  for (int64_t sample = 0; sample < std::ssize(lengths); ++sample)
    lengths[sample] = static_cast<int32_t>(dataset_->padded_length(sample));
  return lengths;
}

std::vector<int64_t> Pipeline::buckets_in_use() const {
  const std::vector<int32_t> lengths = padded_lengths();
  const std::set<int64_t> different(lengths.begin(), lengths.end());
  return {different.begin(), different.end()};
}

Pipeline::Scratch Pipeline::make_scratch() const {
  size_t bytes = 0;
  const Field* input = &dataset_->fields().front();
  for (const Stage& stage : stages_) {
    bytes = std::max(bytes, input->type.bytes());
    input = &stage.transform->output();
  }
  return {std::vector<std::byte>(bytes), std::vector<std::byte>(bytes)};
}

void Pipeline::load(int64_t sample, int64_t epoch, std::span<std::byte* const> out,
                    Scratch& scratch) const {
  const auto before_stage = [&](size_t i) {
    return i == stages_.size() ? out.front() : scratch[i % 2].data();
  };
  dataset_->read(sample, 0, before_stage(0));
  for (size_t i = 0; i < stages_.size(); ++i) {
    std::optional<RandomStream> random;
    if (seed_) {
      // Counting on through the epochs gives each use of a sample a number of its own.
      const auto use = static_cast<uint64_t>((epoch * size()) + sample);
      random = {.seed = *seed_, .site = stages_[i].site, .step = use};
    }
    stages_[i].transform->apply(before_stage(i), before_stage(i + 1), random);
  }
  for (size_t field = 1; field < fields_.size(); ++field) dataset_->read(sample, field, out[field]);
}

Option data_options() {
  using namespace option;
  const Option transform = component({}, {}, transforms());
  return section(
      "data", "What to train and evaluate on.",
      {component("train", "The training set.", data_formats()),
       component("eval", "The evaluation set.", data_formats()).defaults_to(nullptr).operational(),
       real("eval_fraction",
            "Without `eval`, the share of `train` that is set aside to evaluate on.")
           .defaults_to(nullptr)
           .above(0)
           .below(1),
       flag("shuffle", "A new order each epoch, or else the order of the file.").defaults_to(true),
       list("transforms", "Applied in order to each sample's first input.", transform)
           .defaults_to(Setting::list()),
       list("eval_transforms", "Used for evaluation in place of `transforms`.", transform)
           .defaults_to(nullptr)
           .operational(),
       integer("workers",
               "Threads on each rank that load ahead. With 0, training does the loading.")
           .defaults_to(0)
           .at_least(0)
           .at_most(256)
           .operational()});
}

Pipeline training_pipeline(const Setting& data, uint64_t seed) {
  const std::shared_ptr<const Dataset> dataset = open_split(data, Split::training);
  require_two_classes(*dataset, data["train"]);
  return {dataset, data["transforms"], seed};
}

std::optional<Pipeline> evaluation_pipeline(
    const Setting& data, const std::optional<std::vector<std::string>>& class_names) {
  if (data["eval"].is_null() && data["eval_fraction"].is_null()) return std::nullopt;
  const std::shared_ptr<const Dataset> dataset = data["eval"].is_null()
                                                     ? open_split(data, Split::evaluation)
                                                     : data_formats().create(data["eval"]);
  const Setting& own = data["eval_transforms"];
  return Pipeline(class_names ? with_classes(dataset, *class_names) : dataset,
                  own.is_null() ? data["transforms"] : own, std::nullopt);
}

void check_same_fields(const Setting& data, const Pipeline& training, const Pipeline& evaluation) {
  const auto same = [](const Field& a, const Field& b) {
    return a.name == b.name && a.role == b.role && a.type == b.type;
  };
  if (!std::ranges::equal(training.fields(), evaluation.fields(), same)) {
    data["eval"].reject(fmt::format(
        "its samples are ({}), but those for training are ({}); prepare both sets alike",
        to_string(evaluation.fields()), to_string(training.fields())));
  }
}

}  // namespace tutti
