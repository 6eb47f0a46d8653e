#include "io/data/data_section.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/labels.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/splits.h"
#include "io/data/dataset/words.h"
#include "io/data/sources/file_set.h"
#include "io/data/split_records.h"
#include "io/data/standardization.h"
#include "io/data/transforms/built_in.h"
#include "io/files/checksum.h"

namespace tutti {
namespace {

using SharedDataset = std::shared_ptr<const Dataset>;

bool is_standardize(const Setting& step) { return step["name"].is(kStandardize); }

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

/// A group's name tells a model nothing about other groups.
Setting without_group_column(Setting source, const Setting& split) {
  if (!split["by"].is("group") || split["column"].is_null() || source.find("drop") == nullptr)
    return source;
  const std::string& column = split["column"].text();
  for (const char* key : {"features", "categorical"}) {
    if (std::ranges::count(texts_of(source[key]), column) > 0) return source;
  }
  std::vector<std::string> dropped = texts_of(source["drop"]);
  dropped.push_back(column);
  source.set("drop", list_of(dropped));
  return source;
}

Opening opening_of(const Setting& data, const Preparation* preparation, Indexes* indexes,
                   const ModelLimits& limits = {}) {
  const int version = version_of(preparation, indexes);
  return {.preparation = preparation,
          .skips_bad_samples = on_error_of(data) == OnError::skip,
          .indexes = indexes,
          .wants_float64 = version > 1 && begins_by_normalizing(data["transforms"]),
          .standardizes = std::ranges::any_of(data["transforms"].items(), is_standardize),
          .version = version,
          .text_limits = limits.text,
          .may_embed = limits.takes_embeddings,
          .takes_nan_targets = limits.takes_nan_targets};
}

SharedDataset open(const Setting& source, const Opening& opening) {
  return data_formats().create(opening.version == 1 ? with_files_of_version_1(source) : source,
                               opening);
}

void require_whole_and_apart(const Setting& data) {
  const Setting* training = data["train"].find("path");
  const Setting* evaluation = data["eval"].is_null() ? nullptr : data["eval"].find("path");
  const bool are_alike = training != nullptr && evaluation != nullptr &&
                         data["train"]["format"].is(data["eval"]["format"].text());
  if (training != nullptr) require_all_shards(*training, are_alike ? *evaluation : Setting());
  if (evaluation != nullptr) require_all_shards(*evaluation, are_alike ? *training : Setting());
  if (are_alike) require_apart(*training, *evaluation);
}

void require_normalized_evaluation(const Setting& data) {
  const Setting& own = data["eval_transforms"];
  const bool is_normalized = std::ranges::any_of(data["transforms"].items(), normalizes);
  if (own.is_null() || std::ranges::any_of(own.items(), normalizes) == is_normalized) return;
  own.reject(is_normalized ? "it takes the place of all of data.transforms, and lacks their "
                             "normalisation; add that step"
                           : "it normalises, and data.transforms does not; add that step there");
}

/// `data.train`, and its two sides if some of it is set aside.
class TrainingSource {
 public:
  TrainingSource(const Setting& data, Opening opening) : fraction_(data["eval_fraction"]) {
    Setting source = data["train"];
    if (!data["split"].is_null()) {
      source = without_group_column(source, data["split"]);
      parts_ = assigned(data, source, opening);
      opening.is_held_out = [this](int64_t sample, int64_t) {
        return part_of(sample) != Part::training;
      };
    } else if (!fraction_.is_null()) {
      opening.is_held_out = [share = fraction_.real()](int64_t sample, int64_t samples) {
        return is_held_out(sample, samples, share);
      };
    }
    whole_ = open(source, opening);
  }

  /// Opens the data again, if it must be read otherwise to mean what the model's own did.
  void follow(const RecordedPreparation& recorded, const Setting& data, Opening opening) {
    const std::optional<Preparation> wanted =
        recorded.for_reading(*whole_, data["train"]["format"].text());
    if (!wanted) return;
    Setting source = data["train"];
    // It has an index of its own.
    source.set_name(source.name() + (recorded.keeps_outputs ? " as the model records"
                                                            : " with the model's inputs"));
    opening.preparation = &*wanted;
    whole_ = with_classes(open(source, opening), wanted->class_names);
    if (class_names(whole_->fields()) != wanted->class_names)
      recorded.reject("the data numbers its classes otherwise; give it a new last layer");
  }

  void order_classes(const RecordedPreparation& recorded) {
    if (recorded.keeps_outputs) whole_ = with_known_order(whole_, recorded.preparation.class_names);
  }

  const Dataset& whole() const { return *whole_; }

  SharedDataset side(Split side) const {
    if (parts_ == nullptr) return fraction_.is_null() ? whole_ : split(whole_, fraction_, side);
    std::vector<int64_t> samples;
    for (int64_t sample = 0; sample < whole_->size(); ++sample) {
      if (part_of(sample) == (side == Split::training ? Part::training : Part::evaluation))
        samples.push_back(sample);
    }
    return selection(whole_, std::move(samples));
  }

 private:
  /// The split follows from the samples, and what is fitted from the split. So the rank that makes
  /// indexes opens the data twice.
  static std::shared_ptr<const Index> assigned(const Setting& data, const Setting& source,
                                               Opening opening) {
    Indexes* indexes = std::exchange(opening.indexes, nullptr);
    Index index;
    const auto assign = [&] {
      for (const Part part : assign_parts(*open(source, opening), data))
        index.text += static_cast<char>(part);
      return checksum(index.text);
    };
    if (indexes != nullptr) return indexes->get("data.split", assign, [&] { return index; });
    assign();
    return std::make_shared<Index>(std::move(index));
  }

  Part part_of(int64_t sample) const { return static_cast<Part>(parts_->text.at(sample)); }

  const Setting& fraction_;
  std::shared_ptr<const Index> parts_;
  SharedDataset whole_;
};

void require_two_classes(const Dataset& dataset, const Setting& settings) {
  const std::optional<std::string_view> first = dataset.label_text(0);
  // Folders of one class are how images without labels are often kept.
  if (!first || dataset.fields().front().is_pixels) return;
  const auto is_class = [&](std::string_view label) {
    return std::ranges::count(dataset.fields().back().class_names, label) > 0;
  };
  for (int64_t sample = 1; sample < dataset.size(); ++sample) {
    const std::string_view label = dataset.label_text(sample).value_or("");
    if (label == *first) continue;
    if (canonical(label) != canonical(*first) || (is_class(label) && is_class(*first))) return;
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
    next = std::find_if(next, fitted.items().end(), is_standardize);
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
Setting training_steps(const SharedDataset& dataset, const Setting& given, const Setting& data,
                       Indexes* indexes) {
  if (indexes == nullptr || std::ranges::none_of(given.items(), awaits_fitting)) return given;
  const auto stamp = [&] {
    return checksum(dataset->fingerprint() + to_json(dataset->fitted()) + to_string(given) +
                    to_string(data["eval_fraction"]) + to_string(data["split"]));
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

void require_same_fields(const Setting& blamed, const std::string& format, const Pipeline& training,
                         const Pipeline& evaluation) {
  const auto same = [](const Field& a, const Field& b) {
    return a.name == b.name && fit_alike(a, b);
  };
  const Field& target = training.dataset().fields().back();
  if (is_table_format(format) && is_integer(target.type.dtype) &&
      is_floating(evaluation.dataset().fields().back().type.dtype)) {
    blamed.reject(
        "the targets for training are all whole numbers from 0, and its own are not; mend them, or "
        "if the target is a quantity, set data.train.standardize_target");
  }
  if (!std::ranges::equal(training.fields(), evaluation.fields(), same)) {
    blamed.reject(fmt::format(
        "its samples are ({}), but those for training are ({}); prepare both sets alike",
        to_string(evaluation.fields()), to_string(training.fields())));
  }
}

/// Rejects a preparation that gives the model other numbers for the same pixels than it knows.
void require_recorded_pixels(const RecordedPreparation& recorded, const Preparation& given,
                             bool has_alpha_key) {
  const Preparation& known = recorded.preparation;
  const bool are_images = has_alpha_key && !given.image_shape.empty();
  const auto require_step = [&](const char* name, bool was_used, bool is_used) {
    if (was_used && !is_used)
      recorded.reject(fmt::format("it was trained with '{}'; put that in data.transforms", name));
    if (is_used && !was_used) {
      recorded.reject(
          fmt::format("it was trained without '{}'; remove that from data.transforms", name));
    }
  };
  if (are_images && known.image_shape.empty())
    recorded.reject(
        "it was trained on arrays without 'to_tensor', which images get; give it arrays");
  // Only pixels have a shape in the record, and all of them pass through `to_tensor`.
  require_step(kToTensor, !known.image_shape.empty(), !given.image_shape.empty());
  const auto has_channels_last = [](const Preparation& preparation) {
    return std::ranges::any_of(preparation.transforms.items(), [](const Setting& step) {
      return step["name"].is("channels_last");
    });
  };
  require_step("channels_last", has_channels_last(known), has_channels_last(given));
  // The first version had no such key.
  if (are_images && known.version > 1 && known.ignores_alpha != given.ignores_alpha) {
    recorded.reject(fmt::format("it was trained with 'alpha: {}'; put that in data.train",
                                known.ignores_alpha ? "ignore" : "blend"));
  }
}

/// An evaluation set of the training set's format is read alike, unless it says otherwise.
Setting with_keys_of_training(Setting data) {
  const auto format_of = [&](const char* key) -> std::string {
    const Setting* source = data.find(key);
    const Setting* format = source != nullptr ? source->find("format") : nullptr;
    return format != nullptr && format->kind() == Setting::Kind::scalar ? format->text() : "";
  };
  const std::string format = format_of("train");
  if (format != format_of("eval") || std::ranges::count(data_formats().names(), format) == 0)
    return data;
  Setting evaluation = data["eval"];
  for (const char* key : data_formats().traits_of<FormatTraits>(evaluation).inherited_keys) {
    const Setting* given = data["train"].find(key);
    if (given != nullptr && evaluation.find(key) == nullptr) evaluation.set(key, *given);
  }
  data.set("eval", evaluation);
  return data;
}

}  // namespace

Option data_options() {
  using namespace option;  // Every line here is a declaration.
  const Option transform = component({}, {}, transforms());
  Option declaration = section(
      "data", "What to train and evaluate on.",
      {component("train", "The training set.", data_formats()),
       component("eval", "The evaluation set.", data_formats()).defaults_to(nullptr).operational(),
       real("eval_fraction",
            "Without `eval`, the fraction of `train` that is set aside to evaluate on.")
           .defaults_to(nullptr)
           .above(0)
           .below(1),
       split_options(),
       flag("balance",
            "Balanced sampling: an epoch repeats the samples of each class until it has as many as "
            "the largest.")
           .defaults_to(false),
       flag("shuffle", "A new order each epoch, or else the order of the file.").defaults_to(true),
       either("group_by_length",
              "Whether a shuffled batch has texts of like length, which saves padding. `auto` does "
              "that unless their length tells of their target.",
              {word("auto"), flag({}, {})})
           .defaults_to("auto"),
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
              "loading. `auto` is 0 for arrays, and 2 for what has to be decoded or parsed.",
              {word("auto"), integer().at_least(0).at_most(256)})
           .defaults_to("auto")
           .operational()});
  return std::move(declaration).with_implications(with_keys_of_training);
}

bool parses_samples(const Setting& source) {
  return data_formats().traits_of<FormatTraits>(source).parses_samples;
}

int loader_workers(const Setting& data) {
  if (!data["workers"].is("auto")) return static_cast<int>(data["workers"].integer());
  return parses_samples(data["train"]) ? 2 : 0;
}

bool sets_samples_aside(const Setting& data) {
  return !data["eval_fraction"].is_null() || !data["split"].is_null();
}

JobData open_data(const Setting& data, uint64_t seed, Indexes* indexes, ModelLimits limits) {
  if (version_of(nullptr, indexes) > 1) {
    require_whole_and_apart(data);
    require_normalized_evaluation(data);
  }
  TrainingSource source(data, opening_of(data, nullptr, indexes, limits));
  Setting steps = data["transforms"];
  if (limits.recorded && limits.recorded->has_only_classes) {
    source.order_classes(*limits.recorded);
    limits.recorded.reset();
  }
  if (limits.recorded) {
    source.follow(*limits.recorded, data, opening_of(data, nullptr, indexes, limits));
    limits.recorded->require_normalization(
        data["eval_transforms"].is_null() ? steps : data["eval_transforms"]);
    if (std::ranges::any_of(limits.recorded->preparation.transforms.items(), is_standardize))
      steps = with_numbers(steps, limits.recorded->preparation.transforms);
  }
  const Dataset& whole = source.whole();
  const SharedDataset kept = source.side(Split::training);
  require_two_classes(*kept, data["train"]);
  const int version = version_of(nullptr, indexes);
  JobData opened{.training = {kept, training_steps(kept, steps, data, indexes), seed,
                              on_error_of(data), version}};
  if (data["balance"].flag()) {
    opened.training = {balanced(kept, data["balance"]),
                       with_numbers(data["transforms"], opened.training.steps()), seed,
                       on_error_of(data), version};
  }
  const Pipeline& training = opened.training;
  const Setting* alpha = data["train"].find("alpha");
  opened.preparation = {
      .format = data["train"]["format"].text(),
      .fitted = whole.fitted(),
      .image_shape = training.source().is_pixels ? training.source().type.shape : Shape(),
      .transforms = evaluation_steps(data, training.steps()),
      .class_names = class_names(training.fields()),
      .target_scale = target_scale(training.fields()),
      .class_spellings = whole.fields().back().spellings,
      .image_bits =
          training.source().is_pixels && training.source().type.dtype != DType::uint8 ? 16 : 8,
      .ignores_alpha = training.version() == 1 || (alpha != nullptr && alpha->is("ignore")),
      .version = training.version(),
      .some_labels = some_labels(whole),
      .map_height_axis = training.height_axis_of_map()};
  if (limits.recorded)
    require_recorded_pixels(*limits.recorded, opened.preparation, alpha != nullptr);
  if (limits.recorded && limits.recorded->keeps_outputs &&
      !opened.preparation.some_labels.empty()) {
    // The model knows classes that the new data may lack.
    std::vector<int64_t> labels;
    std::ranges::set_union(opened.preparation.some_labels, limits.recorded->preparation.some_labels,
                           std::back_inserter(labels));
    opened.preparation.some_labels = std::move(labels);
  }
  if (version > 1)
    opened.preparation.splits = checked_splits(data, whole, opened.preparation, limits.recorded);
  to_json(opened.preparation);  // What cannot be stored is refused before any training.

  const bool has_own = !data["eval"].is_null();
  if (!has_own && !sets_samples_aside(data)) return opened;
  Pipeline evaluation =
      for_evaluation(has_own ? open(data["eval"], opening_of(data, &opened.preparation, indexes))
                             : source.side(Split::evaluation),
                     data, &opened.preparation);
  if (training.fields().back().role == Field::Role::mixture) evaluation.add_mixture_fields();
  require_same_fields(data[has_own ? "eval" : "eval_transforms"], opened.preparation.format,
                      training, evaluation);
  opened.evaluation = std::move(evaluation);
  return opened;
}

std::optional<Pipeline> evaluation_pipeline(const Setting& data, const Preparation* preparation,
                                            Indexes* indexes,
                                            const std::vector<std::string>& known_classes) {
  if (data["eval"].is_null() && !sets_samples_aside(data)) return std::nullopt;
  const Opening opening = opening_of(data, preparation, indexes);
  const SharedDataset samples = data["eval"].is_null()
                                    ? TrainingSource(data, opening).side(Split::evaluation)
                                    : open(data["eval"], opening);
  return for_evaluation(with_known_order(samples, known_classes), data, preparation);
}

std::string training_fingerprint(const Setting& data, const Preparation& preparation,
                                 Indexes* indexes) {
  return TrainingSource(data, opening_of(data, &preparation, indexes))
      .side(Split::training)
      ->fingerprint();
}

}  // namespace tutti
