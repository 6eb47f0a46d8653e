#include "io/data/formats/tables/csv_columns.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "io/data/dataset/dataset.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/csv_survey.h"
#include "io/data/sources/file_set.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

using Kind = CsvColumn::Kind;

std::set<size_t> places_of(const Setting& names, const CsvLayout& layout) {
  std::set<size_t> places;
  for (const std::string& name : texts_of(names)) places.insert(layout.place_of(name));
  return places;
}

std::vector<size_t> places_of_features(const Setting& settings, const CsvLayout& layout) {
  std::set<size_t> taken;
  for (const char* key : {"target", "text", "drop"}) taken.merge(places_of(settings[key], layout));
  std::vector<size_t> places;
  for (const std::string& name : texts_of(settings["features"])) {
    places.push_back(layout.place_of(name));
    if (taken.contains(places.back()))
      settings["features"].reject(fmt::format("'{}' is also in 'target', 'text' or 'drop'", name));
  }
  if (!places.empty() || !texts_of(settings["text"]).empty()) return places;
  // A column without a name is a spreadsheet's margin, or the row numbers that pandas writes.
  for (size_t place = 0; place < layout.header.size(); ++place) {
    const std::string_view name = layout.header[place];
    if (!name.empty() && !name.starts_with("Unnamed: ") && !taken.contains(place))
      places.push_back(place);
  }
  if (places.empty()) settings.reject("no column is left for the model to take; check 'separator'");
  return places;
}

Setting store_columns(const std::vector<CsvColumn>& columns) {
  std::vector<Setting> stored;
  for (const CsvColumn& column : columns) {
    stored.push_back(Setting::map({{"name", column.name}}));
    if (column.fill) stored.back().set("fill", *column.fill);
    if (column.kind == Kind::number) continue;
    stored.back().set("folded", column.kind == Kind::word);
    if (column.compares_numbers) stored.back().set("numeric", column.is_numeric);
    std::vector<Setting> categories(column.categories.size());
    for (const auto& [name, place] : column.categories) categories[place] = name;
    stored.back().set("categories", Setting::list(std::move(categories)));
  }
  return Setting::list(std::move(stored));
}

std::vector<CsvColumn> parse_columns(const Setting& stored) {
  std::vector<CsvColumn> columns;
  for (const Setting& entry : stored.items()) {
    CsvColumn& column = columns.emplace_back(CsvColumn{.name = entry["name"].text()});
    if (const Setting* fill = entry.find("fill")) column.fill = fill->real();
    const Setting* categories = entry.find("categories");
    if (categories == nullptr) continue;
    column.kind = entry["folded"].flag() ? Kind::word : Kind::category;
    if (const Setting* numeric = entry.find("numeric")) {
      column.compares_numbers = true;
      column.is_numeric = numeric->flag();
    }
    for (const std::string& name : texts_of(*categories))
      column.categories.emplace(name, std::ssize(column.categories));
  }
  return columns;
}

}  // namespace

Options csv_options() {
  using namespace option;  // Every line here is a declaration.
  const auto columns = [](std::string name, std::string help, double most = 1e6) {
    return either(std::move(name), std::move(help), {text(), list({}, {}, text()).at_most(most)})
        .defaults_to(nullptr);
  };
  return with_text_options(
      {file_set_option(), columns("target", "The column to predict, or several of numbers."),
       columns("features", "What the model takes. By default, all that no other key names."),
       columns("drop", "Columns to leave out."),
       columns("categorical", "Columns of categories, besides those of words or codes."),
       columns("text", "A column of text, or a pair. Then only listed `features` count.", 2),
       either(
           "missing",
           "What becomes of a feature's missing number: an error, the column's mean, a number, or "
           "that its row is dropped.",
           {choice({}, {}, {"error", "mean", "drop"}), real()})
           .defaults_to("error"),
       flag("standardize_target", "Trains on targets of mean 0 and deviation 1.")
           .defaults_to(false),
       text("separator", "A character, or `tab`. By default the header shows it.")
           .defaults_to(nullptr),
       choice("decimal", "The decimal separator.", {"auto", "point", "comma"}).defaults_to("auto"),
       flag("header", "Without one, columns are named 1, 2 and so on.").defaults_to(true),
       integer("skip_lines", "Lines above the header. By default it is looked for.")
           .defaults_to(nullptr)
           .at_least(0),
       flag("quotes", "Whether quotes enclose cells, or are plain text.").defaults_to(true)});
}

std::string CsvColumn::category(std::string_view cell) const {
  if (kind == Kind::word) return unicode::folded(cell);
  if (is_numeric && is_missing(cell)) return {};
  const std::string text = unicode::normalized(cell, unicode::Form::nfc);
  return compares_numbers ? canonical(is_numeric ? with_decimal_point(text) : text) : text;
}

std::optional<double> CsvColumn::number(std::string_view cell, const Dialect& dialect) const {
  const std::optional<double> parsed = dialect.number(cell);
  if (parsed || is_missing(cell)) return parsed;
  const char* remedy = "mend it, or list the column in 'categorical', 'text' or 'drop'";
  if (cell.find_first_not_of("+-0123456789., '") == std::string_view::npos &&
      cell.find_first_of("., '") != std::string_view::npos) {
    remedy = dialect.has_decimal_comma
                 ? "this file's numbers have a decimal comma, and may have no other separator"
                 : "this file's numbers have a decimal point, and may have no other separator";
  }
  throw BadSample(fmt::format("column {} has {}, which is not a number; {}", excerpt(name),
                              excerpt(cell), remedy));
}

CsvSchema CsvSchema::choose(const Setting& settings, const CsvLayout& layout, int version) {
  const std::set<size_t> categorical = places_of(settings["categorical"], layout);
  const Setting& missing = settings["missing"];
  const auto column_of = [&](std::string name, const ColumnSurvey& survey, size_t place,
                             bool is_words) {
    if (!categorical.contains(place))
      return CsvColumn{std::move(name), is_words ? Kind::word : Kind::number};
    return CsvColumn{.name = std::move(name),
                     .kind = Kind::category,
                     .compares_numbers = version > 1,
                     .is_numeric = version > 1 && survey.is_all_numbers()};
  };

  CsvSchema schema{.texts = texts_of(settings["text"]), .drops_missing = missing.is("drop")};
  for (const std::string& name : texts_of(settings["target"])) {
    const size_t place = layout.place_of(name);
    const ColumnSurvey survey(layout, place);
    const CsvColumn& column =
        schema.targets.emplace_back(column_of(name, survey, place, !survey.is_mostly_numbers()));
    if (column.kind != Kind::number && settings["target"].items().size() > 1) {
      settings["target"].reject(
          fmt::format("of several targets each must be a number, unlike '{}'", name));
    }
    if (version > 1 && column.kind == Kind::word && !survey.list_of_numbers().empty()) {
      settings["target"].reject(fmt::format(
          "{} is several numbers; give each a column of its own and list those, or list the column "
          "in 'categorical' if each combination is one class",
          excerpt(survey.list_of_numbers())));
    }
  }
  if (schema.has_labels() && settings["standardize_target"].flag())
    settings["standardize_target"].reject("the target is a class, not a number");

  for (const size_t place : places_of_features(settings, layout)) {
    const ColumnSurvey survey(layout, place);
    if (version > 1 && !categorical.contains(place) && survey.is_identifying_words()) {
      settings.reject(problem_of_identifiers(layout.header[place]));
    }
    CsvColumn& column = schema.features.emplace_back(
        column_of(std::string(layout.header[place]), survey, place,
                  version > 1 ? survey.is_categories() : survey.is_plain_words()));
    if (column.kind != Kind::number || missing.is("error") || missing.is("drop")) continue;
    column.fill = missing.is("mean") ? 0 : missing.real();
  }
  return schema;
}

std::vector<std::string> columns_named_in(const Setting& settings) {
  std::vector<std::string> names;
  for (const char* key : {"target", "features", "text", "categorical", "drop"})
    std::ranges::move(texts_of(settings[key]), std::back_inserter(names));
  return names;
}

std::string problem_of_identifiers(std::string_view column) {
  return fmt::format(
      "column {} holds identifiers, such as names or addresses, which the model's file would list "
      "as "
      "categories; put it in 'drop' or 'text', or in 'categorical' if they may be passed on",
      excerpt(column));
}

std::vector<std::string> identifier_columns(const Setting& settings) {
  const StreamedFiles files(settings["path"]);
  const CsvLayout layout = CsvFile(files, 0, settings).find_layout(columns_named_in(settings));
  const std::set<size_t> categorical = places_of(settings["categorical"], layout);
  const std::vector<size_t> features = places_of_features(settings, layout);
  // A quantity may well depend on a count, such as of days. A class does only if the rows are
  // sorted.
  const std::vector<std::string> targets = texts_of(settings["target"]);
  const bool has_classes =
      targets.size() == 1 && ColumnSurvey(layout, layout.place_of(targets[0])).repeats();
  std::vector<std::string> names;
  for (const size_t place : features) {
    const ColumnSurvey survey(layout, place);
    const bool numbers_rows =
        has_classes && place == 0 && features.size() > 1 && survey.counts_rows();
    if (!categorical.contains(place) &&
        (numbers_rows || survey.is_identifying_numbers() || survey.is_identifying_words()))
      names.emplace_back(layout.header[place]);
  }
  return names;
}

CsvSchema CsvSchema::parse(const Setting& stored) {
  return {parse_columns(stored["features"]), texts_of(stored["texts"]),
          parse_columns(stored["targets"]), stored["drops_missing"].flag()};
}

Setting CsvSchema::store() const {
  return Setting::map({{"features", store_columns(features)},
                       {"texts", list_of(texts)},
                       {"targets", store_columns(targets)},
                       {"drops_missing", drops_missing}});
}

std::vector<std::string> CsvSchema::names() const {
  std::vector<std::string> all;
  for (const CsvColumn& column : features) all.push_back(column.name);
  all.insert(all.end(), texts.begin(), texts.end());
  for (const CsvColumn& column : targets) all.push_back(column.name);
  return all;
}

std::vector<std::string> CsvSchema::names_of_numbers() const {
  std::vector<std::string> numeric;
  for (const std::vector<CsvColumn>* columns : {&features, &targets}) {
    for (const CsvColumn& column : *columns) {
      if (column.kind == Kind::number) numeric.push_back(column.name);
    }
  }
  return numeric;
}

}  // namespace tutti
