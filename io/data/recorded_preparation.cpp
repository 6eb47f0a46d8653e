#include "io/data/recorded_preparation.h"

#include <fmt/format.h>

#include <algorithm>

#include "io/data/dataset/setting_json.h"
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

void require_tokenizer(const RecordedPreparation& recorded, const Setting& fitted) {
  const Setting* known = recorded.preparation.fitted.find("text");
  const Setting* given = fitted.find("text");
  if (known == nullptr || given == nullptr) return;
  const auto content = [](const Setting& text) {
    const Setting* json = text.find("tokenizer_json");
    const Setting* file = json != nullptr ? json : text.find("sentencepiece");
    return file != nullptr ? file->text() : "";
  };
  if (content(*known) != content(*given))
    recorded.reject("it was trained with another tokenizer; name that in data.train.tokenizer");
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
  const auto is_embedded = [](const Setting& column) {
    return column.find("first_embedding") != nullptr;
  };
  // An imported model is given no rows of embeddings, so such a one will not fit.
  if (std::ranges::none_of(known["features"].items(), is_embedded))
    columns.set("features", known["features"]);

  const std::vector<Setting> own = columns["targets"].items();
  const std::vector<Setting>& targets = known["targets"].items();
  if (recorded.keeps_outputs && !own.empty() && !targets.empty()) {
    const Preparation& trained = recorded.preparation;
    if (own.size() > 1 || targets.size() > 1) {
      require_columns(recorded, columns, "targets", "target");
      // The fitted scale is in the data's order of columns.
      if (to_json(columns["targets"]) != to_json(known["targets"]))
        wanted.target_scale = trained.target_scale;
      columns.set("targets", known["targets"]);
    } else if (!trained.class_names.empty()) {
      Setting target = targets[0];
      target.set("name", own[0]["name"]);
      columns.set("targets", Setting::list({target}));
      wanted.class_names = trained.class_names;
    }
  }
  wanted.fitted.set("columns", columns);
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
  if (keeps_outputs && !preparation.class_names.empty() &&
      (!own.class_names.empty() || data.label_text(0)))
    wanted.class_names = preparation.class_names;
  if (keeps_outputs && !preparation.target_scale.means.empty()) {
    if (own.target_scale.means.size() != preparation.target_scale.means.size())
      reject("it predicts standardised targets; give data.train those, with standardize_target");
    wanted.target_scale = preparation.target_scale;
  }
  for (const std::string& name : own.class_names) {
    if (std::ranges::count(wanted.class_names, name) == 0) {
      reject(
          fmt::format("it has no class '{}'; for other classes, give it a new model.head", name));
    }
  }
  if (to_json(wanted) == to_json(own)) return std::nullopt;
  return wanted;
}

void RecordedPreparation::require_normalization(const Setting& transforms) const {
  const std::vector<Setting>& known = preparation.transforms.items();
  const auto step = std::ranges::find_if(known, normalizes);
  if (step == known.end() || std::ranges::any_of(transforms.items(), normalizes)) return;
  reject(fmt::format("it was trained with '{}'; put that in data.transforms",
                     (*step)["name"].is(kStandardize) ? kStandardize : to_string(*step)));
}

void RecordedPreparation::reject(const std::string& problem) const {
  file.reject(problem + ", or set 'model.refit: true' to read the data without the model's record");
}

}  // namespace tutti
