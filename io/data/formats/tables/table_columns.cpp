#include "io/data/formats/tables/table_columns.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "io/data/dataset/dataset.h"
#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/images/image_dataset.h"
#include "io/data/formats/tables/table_survey.h"
#include "io/data/sources/file_set.h"
#include "io/data/text/text_coder.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

using Kind = TableColumn::Kind;

constexpr std::array<std::string_view, 4> kZoneNames{"", "utc", "zero_offset", "other_offset"};

std::set<size_t> places_of(const Setting& names, const CsvLayout& layout) {
  std::set<size_t> places;
  for (const std::string& name : texts_of(names)) places.insert(layout.place_of(name));
  return places;
}

Setting store_columns(const std::vector<TableColumn>& columns) {
  std::vector<Setting> stored;
  for (const TableColumn& column : columns) {
    stored.push_back(Setting::map({{"name", column.name}}));
    if (column.fill) stored.back().set("fill", *column.fill);
    if (column.is_timedelta) stored.back().set("timedelta", true);
    if (column.is_boolean) stored.back().set("boolean", true);
    if (column.kind == Kind::moment) {
      stored.back().set("dates", column.has_dates);
      stored.back().set("times", column.has_times);
      std::vector<std::string> zones;
      for (const Moment::Zone zone : column.zones)
        zones.emplace_back(kZoneNames.at(static_cast<size_t>(zone)));
      if (!zones.empty()) stored.back().set("zones", list_of(zones));
    }
    if (column.kind == Kind::number || column.kind == Kind::moment) continue;
    if (column.kind == Kind::labels) stored.back().set("separator", column.separator);
    if (column.first_embedding) stored.back().set("first_embedding", *column.first_embedding);
    if (column.is_text) stored.back().set("text", true);
    stored.back().set("folded", column.kind == Kind::word);
    if (column.compares_numbers) stored.back().set("numeric", column.is_numeric);
    stored.back().set("categories", list_of(column.category_names()));
  }
  return Setting::list(std::move(stored));
}

std::vector<TableColumn> parse_columns(const Setting& stored) {
  std::vector<TableColumn> columns;
  for (const Setting& entry : stored.items()) {
    TableColumn& column = columns.emplace_back(TableColumn{.name = entry["name"].text()});
    if (const Setting* fill = entry.find("fill")) column.fill = fill->real();
    column.is_timedelta = entry.find("timedelta") != nullptr;
    column.is_boolean = entry.find("boolean") != nullptr;
    if (const Setting* dates = entry.find("dates")) {
      column.kind = Kind::moment;
      column.has_dates = dates->flag();
      column.has_times = entry["times"].flag();
    }
    if (const Setting* zones = entry.find("zones")) {
      for (const std::string& name : texts_of(*zones))
        column.zones.insert(Moment::Zone(std::ranges::find(kZoneNames, name) - kZoneNames.begin()));
    }
    const Setting* categories = entry.find("categories");
    if (categories == nullptr) continue;
    column.kind = entry["folded"].flag() ? Kind::word : Kind::category;
    column.is_text = entry.find("text") != nullptr;
    if (const Setting* separator = entry.find("separator")) {
      column.kind = Kind::labels;
      column.separator = separator->text();
    }
    if (const Setting* first = entry.find("first_embedding"))
      column.first_embedding = first->integer();
    if (const Setting* numeric = entry.find("numeric")) {
      column.compares_numbers = true;
      column.is_numeric = numeric->flag();
    }
    for (const std::string& name : texts_of(*categories))
      column.categories.emplace(name, std::ssize(column.categories));
  }
  return columns;
}

bool takes_other_columns(const Setting& settings) {
  return texts_of(settings["features"]).empty() && texts_of(settings["text"]).empty() &&
         settings["image"].is_null();
}

/// An index comes before the named columns, and a margin is mostly empty.
void refuse_unnamed_values(const Setting& settings, const CsvLayout& layout) {
  if (!takes_other_columns(settings)) return;
  const std::vector<std::string> named = columns_named_in(settings);
  bool follows_a_name = false;
  for (size_t place = 0; place < layout.header.size(); ++place) {
    const std::string_view name = layout.header[place];
    follows_a_name = follows_a_name || !is_unnamed(name);
    if (!follows_a_name || !is_unnamed(name) || name.starts_with("Unnamed: 0") ||
        std::ranges::count(named, name) > 0)
      continue;
    const auto has_value = [&](const Cells& row) { return !is_missing(row[place]); };
    if (2 * std::ranges::count_if(layout.first_rows, has_value) <= std::ssize(layout.first_rows))
      continue;
    settings.reject(fmt::format(
        "column {} has values, but {}; give it a name, or list the columns to take in 'features'",
        place + 1, name.empty() ? "no name" : "only the name " + excerpt(name)));
  }
}

/// Leaving out any other column would move those after it.
std::vector<int64_t> widths_of(const TableSchema& schema, const CsvLayout& layout) {
  const auto all = static_cast<int64_t>(layout.header.size());
  std::set<size_t> targets;
  for (const TableColumn& target : schema.targets) targets.insert(layout.place_of(target.name));
  const auto follows_a_target = [&](const std::string& name) {
    const size_t place = layout.place_of(name);
    return !targets.empty() && !targets.contains(place) && place > *targets.begin();
  };
  if (std::ranges::any_of(schema.names(), follows_a_target)) return {all};
  return {all, all - std::ssize(targets)};
}

}  // namespace

Options table_options() {
  using namespace option;  // Every line here is a declaration.
  const auto columns = [](std::string name, std::string help, double most = 1e6) {
    return either(std::move(name), std::move(help), {text(), list({}, {}, text()).at_most(most)})
        .defaults_to(nullptr);
  };
  return with_image_options(with_text_options(
      {file_set_option(), columns("target", "The column to predict, or several of numbers."),
       columns("features", "What the model takes. By default, all that no other key names."),
       columns("drop", "Columns to leave out."),
       columns("categorical", "Columns of categories, besides those of words or codes."),
       columns("text", "A column of text, or a pair. Then only listed `features` count.", 2),
       text("image",
            "A column of images: their paths or, in Parquet, their bytes. Then only listed "
            "`features` count.")
           .defaults_to(nullptr),
       path("image_root",
            "The folder that those paths start from. By default it is looked for beside the table.")
           .defaults_to(nullptr),
       text("label_separator", "Makes the target a set of labels, with this between them.")
           .defaults_to(nullptr),
       integer("max_one_hot",
               "A column with more categories gets embeddings, unless the model is imported.")
           .defaults_to(100)
           .at_least(0),
       choice("date_order", "Of the day, month and year in a date such as 03/04/2020.",
              {"auto", "dmy", "mdy", "ymd"})
           .defaults_to("auto"),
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
       flag("quotes", "Whether quotes enclose cells, or are plain text.").defaults_to(true),
       text("encoding",
            "Of a file that is not UTF-8 and has no byte-order mark, such as `windows-1252`.")
           .defaults_to(nullptr)}));
}

int64_t TableColumn::width() const {
  if (kind == Kind::moment) return (has_dates ? 8 : 0) + (has_times ? 2 : 0);
  return kind == Kind::number || first_embedding ? 1 : std::ssize(categories);
}

std::vector<std::string> TableColumn::category_names() const {
  std::vector<std::string> names(categories.size());
  for (const auto& [text, place] : categories) names[place] = text;
  return names;
}

std::vector<std::string> TableColumn::labels(std::string_view cell) const {
  require_utf8(cell);
  const auto refuse = [&](const char* problem) {
    throw BadSample(fmt::format("column {} has {}, {}", excerpt(name), excerpt(cell), problem));
  };
  if (cell.starts_with("[{") || cell.starts_with("[(") || cell.starts_with("[[") ||
      (cell.starts_with('{') && cell.find("': ") != std::string_view::npos))
    refuse("which is nested; keep a plain list of the labels, or list the column in 'drop'");
  std::vector<std::string> all = split_labels(cell, separator);
  const auto is_flag = [](const std::string& item) {
    return spells(item, "true") || spells(item, "false");
  };
  if (all.size() > 1 && std::ranges::all_of(all, is_flag))
    refuse("which are flags and no labels; give each a column of its own");
  for (std::string& label : all) {
    label = unicode::normalized(label, unicode::Form::nfc);
    if (!is_text) label = canonical(label);
  }
  std::ranges::sort(all);
  if (const auto twice = std::ranges::adjacent_find(all);
      twice != all.end() && parse_number(*twice)) {
    throw BadSample(
        fmt::format("column {} has {}, which names the label {} twice; if those are flags, give "
                    "each a column of its own",
                    excerpt(name), excerpt(cell), *twice));
  }
  return all;
}

std::optional<Moment> TableColumn::moment(std::string_view cell, const Dialect& dialect) const {
  const std::optional<Moment> parsed = parse_moment(cell, dialect.date_order);
  if ((parsed && (parsed->day || !has_dates)) || is_missing(cell) || spells(cell, "nat"))
    return parsed;
  throw BadSample(
      fmt::format("column {} has {}, which is not a date like the others; mend it, or list the "
                  "column in 'categorical' or 'drop'",
                  excerpt(name), excerpt(cell)));
}

std::string TableColumn::category(std::string_view cell) const {
  if (kind == Kind::word) return unicode::folded(cell);
  if (is_numeric && is_missing(cell)) return {};
  const std::string text = unicode::normalized(cell, unicode::Form::nfc);
  return compares_numbers && !is_text ? canonical(is_numeric ? with_decimal_point(text) : text)
                                      : text;
}

std::optional<double> TableColumn::number(std::string_view cell, const Dialect& dialect) const {
  if (is_timedelta) {
    const std::optional<double> seconds = parse_timedelta(cell);
    if (seconds || is_missing(cell)) return seconds;
    throw BadSample(fmt::format(
        "column {} has {}, which is not a duration like the others, such as '0 days 00:01:30'",
        excerpt(name), excerpt(cell)));
  }
  if (is_boolean && spells(cell, "true")) return 1;
  if (is_boolean && spells(cell, "false")) return 0;
  const std::optional<double> parsed = dialect.number(cell);
  if (parsed || is_missing(cell)) return parsed;
  const char* remedy = "mend it, or list the column in 'categorical', 'text' or 'drop'";
  if (cell.find_first_not_of("+-0123456789., '") == std::string_view::npos &&
      cell.find_first_of("., '") != std::string_view::npos) {
    remedy = dialect.has_decimal_comma
                 ? "this file's numbers seem to have a decimal comma; set 'decimal' if they do, "
                   "and the other mark then separates thousands"
                 : "this file's numbers seem to have a decimal point; set 'decimal' if they do, "
                   "and the other mark then separates thousands";
  }
  throw BadSample(fmt::format("column {} has {}, which is not a number; {}", excerpt(name),
                              excerpt(cell), remedy));
}

void TableColumn::require_zone_of_training(std::string_view cell, const Dialect& dialect) const {
  using enum Moment::Zone;
  if (zones.empty()) return;
  const Moment::Zone own = moment(cell, dialect).value_or(Moment()).zone;
  if (own == none || zones.contains(own)) return;
  const bool were_local = zones.contains(other_offset);
  const bool are_both_utc =
      own != other_offset && (!were_local || (own == zero_offset && zones.contains(utc)));
  if (are_both_utc) return;
  throw BadSample(fmt::format(
      "column {} has {}, but the training rows' times were {}, so its hour and day would mean "
      "something else; write it in their zone, or without a zone (pandas's to_json writes UTC, and "
      "its to_csv and to_parquet keep the zone)",
      excerpt(name), excerpt(cell), were_local ? "local" : "in UTC"));
}

TableSchema TableSchema::choose(const Setting& settings, const CsvLayout& layout, int version) {
  std::set<size_t> categorical = places_of(settings["categorical"], layout);
  const Setting& missing = settings["missing"];
  const auto column_of = [&](std::string name, const ColumnSurvey& survey, size_t place,
                             bool is_words) {
    if (!categorical.contains(place) && version > 1 && survey.is_lists_of_words())
      return TableColumn{std::move(name), Kind::labels};
    if (!categorical.contains(place) && version > 1 && survey.is_timedeltas())
      return TableColumn{.name = std::move(name), .is_timedelta = true};
    if (!categorical.contains(place))
      return TableColumn{std::move(name), is_words ? Kind::word : Kind::number};
    return TableColumn{.name = std::move(name),
                       .kind = Kind::category,
                       .compares_numbers = version > 1,
                       .is_numeric = version > 1 && survey.is_all_numbers()};
  };

  TableSchema schema{.texts = texts_of(settings["text"]), .drops_missing = missing.is("drop")};
  for (const std::string& name : texts_of(settings["target"])) {
    const size_t place = layout.place_of(name);
    const ColumnSurvey survey(layout, place);
    TableColumn& column =
        schema.targets.emplace_back(column_of(name, survey, place, !survey.is_mostly_numbers()));
    if (settings["target"].items().size() > 1 && survey.is_booleans())
      column = {.name = name, .is_boolean = true};
    if (const Setting& separator = settings["label_separator"]; !separator.is_null()) {
      // Lists in brackets need none, and among them an empty cell is no empty set.
      column = {.name = name,
                .kind = Kind::labels,
                .separator = survey.is_lists() ? "" : separator.text()};
    }
    column.is_text = column.kind != Kind::number && layout.traits_of(place).is_text();
    if (column.kind != Kind::number && settings["target"].items().size() > 1) {
      settings["target"].reject(
          fmt::format("of several targets each must be a number, unlike '{}'", name));
    }
    if (column.kind == Kind::labels && settings["label_separator"].is_null() &&
        survey.is_sequences()) {
      settings["target"].reject(
          "its lists repeat their items, as sequences do. For a label of each word take the format "
          "'tagged'; if they are sets, set 'label_separator'");
    }
    if (version > 1 && column.kind == Kind::word && !survey.list_of_numbers().empty()) {
      settings["target"].reject(
          fmt::format("{} is several numbers; set 'label_separator' if they are labels, give each "
                      "a column of its own and list those, or list the column "
                      "in 'categorical' if each combination is one class",
                      excerpt(survey.list_of_numbers())));
    }
  }
  if (!settings["image"].is_null()) schema.image = settings["image"].text();
  if (schema.image && !schema.texts.empty())
    settings["image"].reject("a table gives images or texts, and not both");
  if ((schema.has_labels() || schema.is_multi_label()) && settings["standardize_target"].flag())
    settings["standardize_target"].reject("the target is a class, not a number");

  if (version > 1) refuse_unnamed_values(settings, layout);
  for (const size_t place : places_of_features(settings, layout)) {
    const ColumnSurvey survey(layout, place);
    if (version > 1 && !categorical.contains(place)) {
      if (survey.is_lists() && !survey.is_lists_of_words() && !survey.list_of_numbers().empty()) {
        settings.reject(fmt::format(
            "column {} holds lists of numbers, and a feature is one number; give each a column of "
            "its own, or put it in 'drop', or in 'categorical' if each list is a category",
            excerpt(layout.header[place])));
      }
      if (survey.is_identifying_words())
        settings.reject(problem_of_identifiers(layout.header[place]));
      if (layout.traits_of(place).is_category && survey.is_all_numbers()) {
        if (survey.is_identifying_codes())
          settings.reject(problem_of_identifiers(layout.header[place]));
        categorical.insert(place);
      }
    }
    TableColumn& column = schema.features.emplace_back(
        column_of(std::string(layout.header[place]), survey, place,
                  version > 1 ? survey.is_categories() : survey.is_plain_words()));
    if (version > 1 && !categorical.contains(place) && survey.is_mostly_moments())
      column.kind = Kind::moment;
    column.is_text = column.kind != Kind::number && layout.traits_of(place).is_text();
    if (missing.is("error") || missing.is("drop")) continue;
    if (column.kind == Kind::moment) column.fill = 0;
    if (column.kind == Kind::number) column.fill = missing.is("mean") ? 0 : missing.real();
  }
  if (const Setting* header = settings.find("header");
      version > 1 && header != nullptr && !header->flag())
    schema.widths = widths_of(schema, layout);
  return schema;
}

bool is_unnamed(std::string_view column) {
  return column.empty() || column.starts_with("Unnamed: ");
}

std::vector<std::string> columns_named_in(const Setting& settings) {
  std::vector<std::string> names;
  for (const char* key : {"target", "features", "text", "image", "categorical", "drop"})
    std::ranges::move(texts_of(settings[key]), std::back_inserter(names));
  return names;
}

std::string problem_of_identifiers(std::string_view column) {
  return fmt::format(
      "column {} holds identifiers, such as names or addresses, which the model's file would list "
      "as categories; put it in 'drop' or 'text', or in 'categorical' if they may be passed on",
      excerpt(column));
}

std::vector<size_t> places_of_features(const Setting& settings, const CsvLayout& layout) {
  std::set<size_t> taken;
  for (const char* key : {"target", "text", "image", "drop"})
    taken.merge(places_of(settings[key], layout));
  std::vector<size_t> places;
  for (const std::string& name : texts_of(settings["features"])) {
    places.push_back(layout.place_of(name));
    if (taken.contains(places.back()))
      settings["features"].reject(
          fmt::format("'{}' is also in 'target', 'text', 'image' or 'drop'", name));
  }
  if (!takes_other_columns(settings)) return places;
  const std::set<size_t> categorical = places_of(settings["categorical"], layout);
  for (size_t place = 0; place < layout.header.size(); ++place) {
    const std::string_view name = layout.header[place];
    if (layout.traits_of(place).is_index && !categorical.contains(place)) continue;
    if (!is_unnamed(name) && !taken.contains(place)) places.push_back(place);
  }
  if (places.empty() && !texts_of(settings["drop"]).empty()) {
    settings.reject(fmt::format(
        "no column is left for the model to take without '{}', as identifiers and constants teach "
        "it nothing; add a column of features, or name one in 'text' or 'categorical'",
        fmt::join(texts_of(settings["drop"]), "', '")));
  }
  if (places.empty()) {
    settings.reject(
        fmt::format("no column is left for the model to take; {}",
                    layout.traits.empty() ? "check 'separator'" : "name some in 'features'"));
  }
  return places;
}

TableSchema TableSchema::parse(const Setting& stored) {
  TableSchema schema{parse_columns(stored["features"]), texts_of(stored["texts"]),
                     parse_columns(stored["targets"]), stored["drops_missing"].flag()};
  if (const Setting* image = stored.find("image")) schema.image = image->text();
  if (const Setting* widths = stored.find("widths")) schema.widths = widths->integers();
  if (const Setting* order = stored.find("date_order"))
    schema.date_order = date_order_named(order->text());
  return schema;
}

Setting TableSchema::store() const {
  Setting stored = Setting::map({{"features", store_columns(features)},
                                 {"texts", list_of(texts)},
                                 {"targets", store_columns(targets)},
                                 {"drops_missing", drops_missing}});
  if (image) stored.set("image", *image);
  if (!widths.empty()) stored.set("widths", list_of(widths));
  if (date_order)
    stored.set("date_order", std::string(kDateOrderNames.at(static_cast<size_t>(*date_order))));
  return stored;
}

std::vector<std::string> TableSchema::names() const {
  std::vector<std::string> all;
  for (const TableColumn& column : features) all.push_back(column.name);
  all.insert(all.end(), texts.begin(), texts.end());
  for (const TableColumn& column : targets) all.push_back(column.name);
  if (image) all.push_back(*image);
  return all;
}

std::vector<std::string> TableSchema::names_of(TableColumn::Kind kind) const {
  std::vector<std::string> chosen;
  for (const std::vector<TableColumn>* columns : {&features, &targets}) {
    for (const TableColumn& column : *columns) {
      if (column.kind == kind) chosen.push_back(column.name);
    }
  }
  return chosen;
}

}  // namespace tutti
