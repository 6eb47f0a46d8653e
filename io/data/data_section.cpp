#include "io/data/data_section.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/sources/file_set.h"
#include "io/data/standardization.h"
#include "io/data/transforms/built_in.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

using SharedDataset = std::shared_ptr<const Dataset>;

OnError on_error_of(const Setting& data) {
  return data["on_error"].is("skip") ? OnError::skip : OnError::stop;
}

int version_of(const Preparation* preparation, const Indexes* indexes) {
  if (preparation != nullptr) return preparation->version;
  return indexes == nullptr ? kPreparationVersion
                            : indexes->preparation_version().value_or(kPreparationVersion);
}

/// Expands the patterns whose meaning has changed since the run's version of the rules.
Setting with_files_of_version_1(Setting source) {
  const Setting* paths = source.find("path");
  if (paths == nullptr) return source;
  const auto has_changed = [](const std::string& text) {
    return text.find("**") != std::string::npos ||
           text.find(',', text.find('{')) != std::string::npos;
  };
  if (std::ranges::none_of(texts_of(*paths), has_changed)) return source;
  if (std::error_code absent; paths->items().empty() && exists(paths->path(), absent))
    return source;
  std::vector<Setting> files;
  for (const std::filesystem::path& file : list_files(*paths, 1))
    files.push_back(Setting::from_path(file));
  source.set("path", Setting::list(std::move(files)));
  return source;
}

SharedDataset open(const Setting& data, const char* key, const Preparation* preparation,
                   Indexes* indexes, const TextLimits& text_limits = {}) {
  const int version = version_of(preparation, indexes);
  Opening opening{.preparation = preparation,
                  .skips_bad_samples = on_error_of(data) == OnError::skip,
                  .indexes = indexes,
                  .wants_float64 = version > 1 && begins_by_normalizing(data["transforms"]),
                  .version = version,
                  .text_limits = text_limits};
  if (const Setting& fraction = data["eval_fraction"]; !fraction.is_null()) {
    opening.is_held_out = [share = fraction.real()](int64_t sample, int64_t samples) {
      return is_held_out(sample, samples, share);
    };
  }
  return data_formats().create(version == 1 ? with_files_of_version_1(data[key]) : data[key],
                               opening);
}

SharedDataset side_of(const SharedDataset& whole, const Setting& data, Split side) {
  return data["eval_fraction"].is_null() ? whole : split(whole, data["eval_fraction"], side);
}

void require_two_classes(const Dataset& dataset, const Setting& settings) {
  const std::optional<std::string_view> first = dataset.label_text(0);
  // Folders of one class are how images without labels are often kept.
  if (!first || dataset.fields().front().is_pixels) return;
  for (int64_t sample = 1; sample < dataset.size(); ++sample) {
    if (canonical(dataset.label_text(sample).value_or("")) != canonical(*first)) return;
  }
  const Setting* label = settings.find("label");
  const char* remedy = label == nullptr ? "check 'target'" : "check 'label' and 'separator'";
  if (label != nullptr && label->is("file")) {
    remedy =
        "a class is named by its file, not by the folder, so give the files of each class a name "
        "of their own";
  }
  settings.reject(fmt::format("every {} has the label '{}', so there is nothing to learn; {}",
                              label == nullptr ? "row" : "text", *first, remedy));
}

/// A list of transforms, with the numbers of `standardize` from a list that has them.
Setting with_numbers(const Setting& given, const Setting& fitted) {
  std::vector<Setting> steps = given.items();
  auto next = fitted.items().begin();
  for (Setting& step : steps) {
    if (!step["name"].is(kStandardize)) continue;
    next = std::find_if(next, fitted.items().end(),
                        [](const Setting& other) { return other["name"].is(kStandardize); });
    const Setting* numbers = next == fitted.items().end() ? nullptr : &*next++;
    if (!awaits_fitting(step)) continue;
    if (numbers == nullptr)
      step.reject("training did not standardize; remove it, or give it 'mean' and 'std'");
    step = *numbers;
  }
  Setting list = Setting::list(std::move(steps));
  list.set_name(given.name());
  return list;
}

Setting evaluation_steps(const Setting& data, const Setting& fitted) {
  return with_numbers(data[data["eval_transforms"].is_null() ? "transforms" : "eval_transforms"],
                      fitted);
}

/// Fitting reads many samples, so it is done once, as an index is made.
Setting training_steps(const SharedDataset& dataset, const Setting& data, Indexes* indexes) {
  const Setting& given = data["transforms"];
  if (indexes == nullptr || std::ranges::none_of(given.items(), awaits_fitting)) return given;
  const auto stamp = [&] {
    return checksum(dataset->fingerprint() + to_json(dataset->fitted()) + to_string(given) +
                    to_string(data["eval_fraction"]));
  };
  const auto fit = [&] {
    return Index{
        .facts = Pipeline(dataset, given, std::nullopt, OnError::stop, version_of(nullptr, indexes))
                     .steps()};
  };
  return with_numbers(given, indexes->get(given.name(), stamp, fit)->facts);
}

Pipeline for_evaluation(SharedDataset dataset, const Setting& data,
                        const Preparation* preparation) {
  if (preparation != nullptr) dataset = with_classes(dataset, preparation->class_names);
  return {dataset,
          evaluation_steps(data, preparation != nullptr ? preparation->transforms : Setting()),
          std::nullopt, on_error_of(data), version_of(preparation, nullptr)};
}

void require_same_fields(const Setting& blamed, const Pipeline& training,
                         const Pipeline& evaluation) {
  const auto same = [](const Field& a, const Field& b) {
    return a.name == b.name && fit_alike(a, b);
  };
  if (!std::ranges::equal(training.fields(), evaluation.fields(), same)) {
    blamed.reject(fmt::format(
        "its samples are ({}), but those for training are ({}); prepare both sets alike",
        to_string(evaluation.fields()), to_string(training.fields())));
  }
}

}  // namespace

Option data_options() {
  using namespace option;  // Every line here is a declaration.
  const Option transform = component({}, {}, transforms());
  return section(
      "data", "What to train and evaluate on.",
      {component("train", "The training set.", data_formats()),
       component("eval", "The evaluation set.", data_formats()).defaults_to(nullptr).operational(),
       real("eval_fraction",
            "Without `eval`, the fraction of `train` that is set aside to evaluate on.")
           .defaults_to(nullptr)
           .above(0)
           .below(1),
       flag("shuffle", "A new order each epoch, or else the order of the file.").defaults_to(true),
       list("transforms", "Applied in order to each sample's first input.", transform)
           .defaults_to(Setting::list()),
       list("eval_transforms", "Used for evaluation in place of `transforms`.", transform)
           .defaults_to(nullptr)
           .operational(),
       choice("on_error", "Whether a sample that cannot be read ends the job, or is skipped.",
              {"stop", "skip"})
           .defaults_to("stop")
           .operational(),
       either("workers",
              "Data loader threads on each rank, which prefetch batches. With 0, training does the "
              "loading. `auto` is "
              "0 for arrays, and 2 for what has to be decoded or parsed.",
              {word("auto"), integer().at_least(0).at_most(256)})
           .defaults_to("auto")
           .operational()});
}

bool parses_samples(const Setting& source) {
  return data_formats().traits_of<FormatTraits>(source).parses_samples;
}

int loader_workers(const Setting& data) {
  if (!data["workers"].is("auto")) return static_cast<int>(data["workers"].integer());
  return parses_samples(data["train"]) ? 2 : 0;
}

JobData open_data(const Setting& data, uint64_t seed, Indexes* indexes,
                  const TextLimits& text_limits) {
  const SharedDataset whole = open(data, "train", nullptr, indexes, text_limits);
  const SharedDataset kept = side_of(whole, data, Split::training);
  require_two_classes(*kept, data["train"]);
  JobData opened{.training = {kept, training_steps(kept, data, indexes), seed, on_error_of(data),
                              version_of(nullptr, indexes)}};
  const Pipeline& training = opened.training;
  const Setting* alpha = data["train"].find("alpha");
  opened.preparation = {
      .format = data["train"]["format"].text(),
      .fitted = whole->fitted(),
      .image_shape = training.source().is_pixels ? training.source().type.shape : Shape(),
      .transforms = evaluation_steps(data, training.steps()),
      .class_names = class_names(training.fields()),
      .target_scale = target_scale(training.fields()),
      .class_spellings = whole->fields().back().spellings,
      .image_bits =
          training.source().is_pixels && training.source().type.dtype != DType::uint8 ? 16 : 8,
      .ignores_alpha = training.version() == 1 || (alpha != nullptr && alpha->is("ignore")),
      .version = training.version()};
  to_json(opened.preparation);  // What cannot be stored is refused before any training.

  const bool has_own = !data["eval"].is_null();
  if (!has_own && data["eval_fraction"].is_null()) return opened;
  Pipeline evaluation = for_evaluation(has_own ? open(data, "eval", &opened.preparation, indexes)
                                               : side_of(whole, data, Split::evaluation),
                                       data, &opened.preparation);
  if (training.fields().back().role == Field::Role::mixture) evaluation.add_mixture_fields();
  require_same_fields(data[has_own ? "eval" : "eval_transforms"], training, evaluation);
  opened.evaluation = std::move(evaluation);
  return opened;
}

std::optional<Pipeline> evaluation_pipeline(const Setting& data, const Preparation* preparation,
                                            Indexes* indexes) {
  if (!data["eval"].is_null())
    return for_evaluation(open(data, "eval", preparation, indexes), data, preparation);
  if (data["eval_fraction"].is_null()) return std::nullopt;
  return for_evaluation(side_of(open(data, "train", preparation, indexes), data, Split::evaluation),
                        data, preparation);
}

std::string training_fingerprint(const Setting& data, const Preparation& preparation,
                                 Indexes* indexes) {
  return side_of(open(data, "train", &preparation, indexes), data, Split::training)->fingerprint();
}

}  // namespace tutti
