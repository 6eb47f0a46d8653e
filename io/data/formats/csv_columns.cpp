#include "io/data/formats/csv_columns.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "io/data/dataset.h"
#include "io/data/file_set.h"
#include "io/data/setting_json.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"
#include "io/data/words.h"

namespace tutti {
namespace {

using Kind = CsvColumn::Kind;

/// The first cells of a column that are not missing.
struct Survey {
  Survey(const CsvLayout& layout, size_t column) {
    for (const Cells& row : layout.first_rows) {
      const std::string_view cell = row[column];
      if (is_missing(cell)) continue;
      ++cells;
      if (cell.find_first_of("0123456789") != std::string_view::npos) ++with_digits;
      if (Dialect{.has_decimal_comma = cell.find(',') != std::string_view::npos}.number(cell))
        ++numbers;
    }
  }

  int64_t cells = 0;
  int64_t with_digits = 0;
  int64_t numbers = 0;
};

std::set<size_t> places_of(const Setting& names, const CsvLayout& layout) {
  std::set<size_t> places;
  for (const std::string& name : texts_of(names)) places.insert(layout.find(name).value_or(0));
  return places;
}

Setting store_columns(const std::vector<CsvColumn>& columns) {
  std::vector<Setting> stored;
  for (const CsvColumn& column : columns) {
    stored.push_back(Setting::map({{"name", column.name}}));
    if (column.fill) stored.back().set("fill", *column.fill);
    if (column.kind == Kind::number) continue;
    stored.back().set("folded", column.kind == Kind::word);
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
       columns("categorical", "Columns of categories, besides those that hold only words."),
       columns("text", "A column of text, or a pair. Then only listed `features` count.", 2),
       either("missing",
              "What becomes of a missing number: an error, the column's mean, a number, or "
              "that its row is dropped.",
              {choice({}, {}, {"error", "mean", "drop"}), real()})
           .defaults_to("error"),
       flag("standardize_target", "Trains on targets of mean 0 and deviation 1.")
           .defaults_to(false),
       text("separator", "A character, or `tab`. By default the header shows it.")
           .defaults_to(nullptr),
       choice("decimal", "The mark before a fraction.", {"auto", "point", "comma"})
           .defaults_to("auto"),
       flag("header", "Without one, columns are named 1, 2 and so on.").defaults_to(true),
       integer("skip_lines", "Lines above the header. By default it is looked for.")
           .defaults_to(nullptr)
           .at_least(0),
       flag("quotes", "Whether quotes enclose cells, or are plain text.").defaults_to(true)});
}

bool is_missing(std::string_view cell) {
  const auto markers = {"", "na", "n/a", "#n/a", "nan", "null", "none", "?", "-"};
  return std::ranges::any_of(markers, [&](const char* marker) { return spells(cell, marker); });
}

std::string CsvColumn::category(std::string_view cell) const {
  return kind == Kind::word ? unicode::folded(cell) : unicode::normalized(cell, unicode::Form::nfc);
}

std::optional<double> CsvColumn::number(std::string_view cell, const Dialect& dialect) const {
  const std::optional<double> parsed = dialect.number(cell);
  if (parsed || is_missing(cell)) return parsed;
  const char* remedy = "mend it, or list the column in 'categorical', 'text' or 'drop'";
  if (cell.find_first_not_of("+-0123456789., '") == std::string_view::npos) {
    remedy = dialect.has_decimal_comma
                 ? "this file's numbers have a decimal comma, and may have no other separator"
                 : "this file's numbers have a decimal point, and may have no other separator";
  }
  throw BadSample(fmt::format("column {} has {}, which is not a number; {}", excerpt(name),
                              excerpt(cell), remedy));
}

CsvSchema CsvSchema::choose(const Setting& settings, const CsvLayout& layout) {
  const std::set<size_t> categorical = places_of(settings["categorical"], layout);
  std::set<size_t> taken = places_of(settings["drop"], layout);
  taken.merge(places_of(settings["text"], layout));
  const Setting& missing = settings["missing"];
  CsvSchema schema{.texts = texts_of(settings["text"]), .drops_missing = missing.is("drop")};

  for (const std::string& name : texts_of(settings["target"])) {
    const size_t place = layout.find(name).value_or(0);
    const Survey survey(layout, place);
    taken.insert(place);
    schema.targets.push_back({.name = name});
    if (2 * survey.numbers < survey.cells) schema.targets.back().kind = Kind::word;
    if (categorical.contains(place)) schema.targets.back().kind = Kind::category;
    if (schema.targets.back().kind != Kind::number && settings["target"].items().size() > 1) {
      settings["target"].reject(
          fmt::format("of several targets each must be a number, unlike '{}'", name));
    }
  }
  if (schema.has_labels() && settings["standardize_target"].flag())
    settings["standardize_target"].reject("the target is a class, not a number");

  std::vector<size_t> places;
  for (const std::string& name : texts_of(settings["features"])) {
    places.push_back(layout.find(name).value_or(0));
    if (taken.contains(places.back()))
      settings["features"].reject(fmt::format("'{}' is also in 'target', 'text' or 'drop'", name));
  }
  if (places.empty() && schema.texts.empty()) {
    // A column without a name is a spreadsheet's margin, or the row numbers that pandas writes.
    for (size_t place = 0; place < layout.header.size(); ++place) {
      const std::string_view name = layout.header[place];
      if (!name.empty() && !name.starts_with("Unnamed: ") && !taken.contains(place))
        places.push_back(place);
    }
    if (places.empty())
      settings.reject("no column is left for the model to take; check 'separator'");
  }
  for (const size_t place : places) {
    CsvColumn& column = schema.features.emplace_back(CsvColumn{std::string(layout.header[place])});
    // Dates, prices and percentages are not numbers either, and must not pass for categories.
    if (const Survey survey(layout, place); survey.cells > 0 && survey.with_digits == 0)
      column.kind = Kind::word;
    if (categorical.contains(place)) column.kind = Kind::category;
    if (column.kind != Kind::number || missing.is("error") || missing.is("drop")) continue;
    column.fill = missing.is("mean") ? 0 : missing.real();
  }
  return schema;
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
