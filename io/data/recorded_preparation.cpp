#include "io/data/recorded_preparation.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <cmath>

#include "io/data/dataset/dataset_views.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/standardization.h"
#include "io/data/text/tokenizer_files.h"
#include "io/data/transforms/built_in.h"

namespace tutti {
namespace {

std::vector<std::string> names_of_columns(const Setting& columns) {
  std::vector<std::string> names;
  for (const Setting& column : columns.items())
    names.push_back((column.kind() == Setting::Kind::map ? column["name"] : column).text());
  return names;
}

void require_columns(const RecordedPreparation& recorded, const Setting& own, const char* part,
                     const char* key) {
  const std::vector<std::string> known =
      names_of_columns(recorded.preparation.fitted["columns"][part]);
  const std::vector<std::string> given = names_of_columns(own[part]);
  if (std::ranges::is_permutation(known, given)) return;
  recorded.reject(
      fmt::format("it was trained with '{0}: [{1}]', but the data has [{2}]; give "
                  "data.train those columns",
                  key, fmt::join(known, ", "), fmt::join(given, ", ")));
}

/// What a model has learnt to expect of its tokenizer, without the tokenizer.
Setting summary_of_tokenizer(const Setting& text) {
  if (text.find("checksum") != nullptr) return text;
  const Tokenizer::Truncation own = tokenizer_of(text)->vocabulary().truncation;
  const Setting* longest = text.find("longest");
  return Setting::map({{"checksum", fmt::format("{:016x}", checksum_of_tokenizer(text))},
                       {"truncation_side", own.keeps_end ? "left" : "right"},
                       {"model_max_length", own.length.value_or(INT32_MAX)},
                       {"longest", longest != nullptr ? *longest : Setting()}});
}

void require_tokenizer(const RecordedPreparation& recorded, const Setting& fitted) {
  const Setting* texts = recorded.preparation.fitted.find("text");
  if (texts == nullptr || fitted.find("text") == nullptr || !recorded.checks_tokenizer) return;
  const Setting known = summary_of_tokenizer(*texts);
  const Setting given = summary_of_tokenizer(fitted["text"]);
  const auto reject = [&](const std::string& difference, const char* other_remedy = "") {
    recorded.reject(fmt::format("it was trained with {}; name that in data.train.tokenizer{}",
                                difference, other_remedy));
  };
  if (!given["checksum"].is(known["checksum"].text()))
    reject("another tokenizer, or other settings of it");
  if (const std::string& side = known["truncation_side"].text(); !given["truncation_side"].is(side))
    reject("a tokenizer that truncates on the " + side);
  // A job that has buckets of its own chose its lengths.
  if (known["longest"].is_null() || given["longest"].is_null()) return;
  if (known["model_max_length"].integer() < given["longest"].integer() ||
      given["model_max_length"].integer() < known["longest"].integer()) {
    reject(fmt::format("a tokenizer that keeps {} tokens, and this keeps {}",
                       known["longest"].integer(), given["longest"].integer()),
           ", or choose the lengths with data.train.buckets");
  }
}

size_t place_of_column(const Setting& columns, const Setting& column) {
  const std::vector<std::string> names = names_of_columns(columns);
  return std::ranges::find(names, column["name"].text()) - names.begin();
}

/// The known columns. One that had nothing to fill its gaps with takes what the new data has.
Setting with_new_fills(const Setting& known, const Setting& own) {
  std::vector<Setting> columns = known.items();
  for (Setting& column : columns) {
    const Setting* fill = own.items().at(place_of_column(own, column)).find("fill");
    if (fill != nullptr && column.find("fill") == nullptr) column.set("fill", *fill);
  }
  return Setting::list(std::move(columns));
}

Scale in_order_of(const Setting& known, const Setting& own, const Scale& scale) {
  if (scale.means.empty()) return scale;
  Scale ordered;
  for (const Setting& column : known.items()) {
    ordered.means.push_back(scale.means.at(place_of_column(own, column)));
    ordered.deviations.push_back(scale.deviations.at(place_of_column(own, column)));
  }
  return ordered;
}

/// Takes over which of LibSVM's indices is the first feature, and how many there are.
void follow_indices(const RecordedPreparation& recorded, Setting& fitted) {
  const Setting& known = recorded.preparation.fitted;
  if (fitted["first_feature"].integer() < known["first_feature"].integer())
    recorded.reject("its features count from 1, but the data has an index 0; number them alike");
  for (const char* key : {"first_feature", "features"}) fitted.set(key, known[key]);
}

/// Takes over the order of the masks' classes, and the colours of those that the data lacks.
void follow_colours(const RecordedPreparation& recorded, Setting& fitted) {
  const Setting* known = recorded.preparation.fitted.find("colors");
  const Setting* own = fitted.find("colors");
  if (known == nullptr || own == nullptr) return;
  Setting colours = *known;
  for (const std::string& name : own->keys()) colours.set(name, (*own)[name]);
  fitted.set("colors", colours);
}

void follow_target_scale(const RecordedPreparation& recorded, Scale& scale) {
  const Scale& known = recorded.preparation.target_scale;
  if (known.means.empty() && !scale.means.empty())
    recorded.reject("it was trained without standardize_target; remove that key");
  if (known.means.size() != scale.means.size())
    recorded.reject(
        "it predicts standardised targets; give data.train those, with standardize_target");
  scale = known;
}

/// Either may have one number for all channels.
bool have_same_numbers(const Setting& first, const Setting& second) {
  if (first.is_null() || second.is_null()) return false;
  const std::vector<double> a = first.reals();
  const std::vector<double> b = second.reals();
  if (a.size() != b.size() && std::min(a.size(), b.size()) != 1) return false;
  for (size_t i = 0; i < std::max(a.size(), b.size()); ++i) {
    const double number = a[i % a.size()];
    if (std::abs(number - b[i % b.size()]) > 1e-7 * std::abs(number)) return false;
  }
  return true;
}

bool normalizes_alike(const Setting& known, const Setting& given) {
  if (awaits_fitting(given)) return known["name"].is(kStandardize);  // It gets the known numbers.
  return have_same_numbers(known["mean"], given["mean"]) &&
         have_same_numbers(known["std"], given["std"]);
}

std::vector<Setting> normalizations_in(const Setting& transforms) {
  std::vector<Setting> steps;
  std::ranges::copy_if(transforms.items(), std::back_inserter(steps), normalizes);
  return steps;
}

/// Takes over the order of the columns, their categories and what fills their gaps.
void follow_columns(const RecordedPreparation& recorded, Preparation& wanted) {
  const Setting& known = recorded.preparation.fitted["columns"];
  Setting columns = wanted.fitted["columns"];
  require_columns(recorded, columns, "features", "features");
  if (known["texts"].items().size() > 1) {
    require_columns(recorded, columns, "texts", "text");
    columns.set("texts", known["texts"]);
  }
  columns.set("features", with_new_fills(known["features"], columns["features"]));

  const std::vector<Setting> own = columns["targets"].items();
  const std::vector<Setting>& targets = known["targets"].items();
  if (recorded.keeps_outputs && !own.empty() && !targets.empty()) {
    const Preparation& trained = recorded.preparation;
    if (own.size() > 1 || targets.size() > 1) {
      require_columns(recorded, columns, "targets", "target");
      wanted.target_scale = in_order_of(known["targets"], columns["targets"], wanted.target_scale);
      columns.set("targets", known["targets"]);
    } else if (!trained.class_names.empty()) {
      Setting target = targets[0];
      target.set("name", own[0]["name"]);
      columns.set("targets", Setting::list({target}));
      wanted.class_names = trained.class_names;
    }
  }
  wanted.fitted.set("columns", columns);
  if (const Setting* scale = recorded.preparation.fitted.find("feature_scale"))
    wanted.fitted.set("feature_scale", *scale);
}

std::vector<std::string> numbers_of_outputs(size_t count) {
  std::vector<std::string> numbers;
  for (size_t i = 0; i < count; ++i) numbers.push_back(std::to_string(i));
  return numbers;
}

bool are_all_numbers(const std::vector<std::string>& names) {
  return std::ranges::all_of(
      names, [](const std::string& name) { return parse_number(name).has_value(); });
}

/// Labels that are whole numbers stand for outputs, but may as well be such names of theirs.
void require_own_numbers(const std::vector<std::string>& known) {
  if (!are_all_numbers(known) || known == numbers_of_outputs(known.size())) return;
  throw InputError(
      "the config.json beside the model names its outputs by other numbers than their own, so the "
      "labels may be either; give the outputs' numbers and set 'model.refit: true', or give it a "
      "new model.head");
}

}  // namespace

std::optional<Preparation> RecordedPreparation::for_reading(const Dataset& data,
                                                            const std::string& format) const {
  const Preparation own{.format = format,
                        .fitted = data.fitted(),
                        .class_names = class_names(data.fields()),
                        .target_scale = target_scale(data.fields()),
                        .class_spellings = data.fields().back().spellings};
  Preparation wanted = own;
  require_tokenizer(*this, own.fitted);
  const bool are_tables = is_table_format(format) && is_table_format(preparation.format);
  if (are_tables) follow_columns(*this, wanted);
  if (format == "libsvm" && preparation.format == format) follow_indices(*this, wanted.fitted);
  if (keeps_outputs) follow_colours(*this, wanted.fitted);
  if (keeps_outputs && !preparation.class_names.empty() &&
      (!own.class_names.empty() || data.label_text(0)))
    wanted.class_names = preparation.class_names;
  if (keeps_outputs && !has_own_units) follow_target_scale(*this, wanted.target_scale);
  if (keeps_outputs && !preparation.some_labels.empty() && !own.class_names.empty())
    reject(
        "its classes are numbers, but the data's are names; number those, or give it a new last "
        "layer");
  for (const std::string& name : own.class_names) {
    if (std::ranges::count(wanted.class_names, name) == 0) {
      reject(
          fmt::format("it has no class '{}'; for other classes, give it a new last layer", name));
    }
  }
  if (to_json(wanted) == to_json(own)) return std::nullopt;
  return wanted;
}

void RecordedPreparation::require_normalization(const Setting& transforms) const {
  const std::vector<Setting> known = normalizations_in(preparation.transforms);
  const std::vector<Setting> given = normalizations_in(transforms);
  if (std::ranges::equal(known, given, normalizes_alike)) return;
  if (known.empty()) {
    reject(fmt::format("it was trained without '{}'; remove that from data.transforms",
                       given[0]["name"].text()));
  }
  std::vector<std::string> steps;
  steps.reserve(known.size());
  for (const Setting& step : known)
    steps.push_back(step["name"].is(kStandardize) ? kStandardize : to_string(step));
  reject(fmt::format("it was trained with '{}'; put that in data.transforms{}",
                     fmt::join(steps, ", "),
                     given.empty() ? "" : " in place of their own normalisation"));
}

void RecordedPreparation::reject(const std::string& problem) const {
  file.reject(problem + ", or set 'model.refit: true' to read the data without the model's record");
}

Setting recorded_transforms(const Preparation& preparation) {
  return resolve(option::list("its transforms", {}, option::component({}, {}, transforms())),
                 preparation.transforms);
}

std::vector<std::string> in_known_order(std::vector<std::string> known,
                                        const std::vector<std::string>& classes) {
  for (const std::string& name : classes) {
    const auto found = std::ranges::find_if(
        known, [&](const std::string& own) { return boost::algorithm::iequals(own, name); });
    if (found == known.end()) return {};
    *found = name;
  }
  return classes.empty() ? classes : known;
}

// Folders that are named by the outputs' numbers come in the order of text.
std::vector<std::string> order_of_outputs(const std::vector<std::string>& known,
                                          const std::vector<std::string>& classes) {
  const std::vector<std::string> order = in_known_order(known, classes);
  return order.empty() ? in_known_order(numbers_of_outputs(known.size()), classes) : order;
}

bool are_other_classes(const std::vector<std::string>& known,
                       const std::vector<std::string>& classes) {
  return !known.empty() && !are_all_numbers(classes) && in_known_order(known, classes).empty();
}

std::shared_ptr<const Dataset> with_known_order(std::shared_ptr<const Dataset> data,
                                                const std::vector<std::string>& known) {
  const std::vector<std::string> own = class_names(data->fields());
  const std::vector<std::string> order = order_of_outputs(known, own);
  if (own.empty() && is_integer(data->fields().back().type.dtype)) require_own_numbers(known);
  if (known.size() == own.size() && are_other_classes(known, own)) {
    throw InputError(fmt::format(
        "the config.json beside the model names its classes {}, and the data has {}; spell them "
        "alike, give it a new model.head, or set 'model.refit: true' to take the data's order",
        excerpt(fmt::format("{}", fmt::join(known, ", "))),
        excerpt(fmt::format("{}", fmt::join(own, ", ")))));
  }
  if (order.empty() || order == own) return data;
  if (data->label_text(0)) return with_classes(std::move(data), order);
  throw InputError(
      fmt::format("the config.json beside the model orders its labels otherwise than the data; "
                  "give each a column of 0 and 1, and set 'target: [{}]'",
                  fmt::join(order, ", ")));
}

Preparation as_recorded_in_folder(Preparation preparation) {
  preparation.target_scale = {};
  if (const Setting* text = preparation.fitted.find("text"))
    preparation.fitted.set("text", summary_of_tokenizer(*text));
  return preparation;
}

}  // namespace tutti
