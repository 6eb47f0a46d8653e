#include "io/data/formats/tables/table_fit.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>
#include <utility>

#include "core/base/error.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/identifiers.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

using Kind = TableColumn::Kind;

/// Of a column that nobody has declared, and that must be one-hot.
constexpr size_t kMaxWords = 100;
constexpr size_t kMaxCategories = 100'000;

/// Refuses what the first rows may not have shown.
void check_word(std::string_view column, std::string_view cell, SymbolSpellings& symbols) {
  if (is_identifier(column, cell)) throw BadSample(problem_of_identifiers(column));
  if (const std::string_view twin = symbols.add(cell); !twin.empty()) {
    throw BadSample(
        fmt::format("column {} has both {} and {}; list it in 'categorical' if they differ, or "
                    "else spell them alike",
                    excerpt(column), excerpt(twin), excerpt(cell)));
  }
}

/// A table that is sorted by person shows too few of them in its first rows.
void refuse_people(const TableColumn& column) {
  std::set<std::string_view> values;
  for (const auto& [name, place] : column.categories) {
    if (!is_missing(name)) values.insert(name);
  }
  if (is_personal_data(column.name, values)) throw InputError(problem_of_identifiers(column.name));
}

}  // namespace

TableFit::TableFit(TableSchema& schema, const Setting& settings, const Opening& opening)
    : schema_(schema),
      version_(opening.version),
      fills_(settings["missing"].is("mean")),
      most_one_hot_(opening.may_embed && version_ > 1 && schema.texts.empty() && !schema.image
                        ? settings["max_one_hot"].integer()
                        : SIZE_MAX),
      means_(schema.features.size()),
      targets_(settings["standardize_target"].flag() ? schema.targets.size() : 0),
      symbols_(schema.features.size()) {}

bool TableFit::is_needed() const {
  const auto is_number = [](const TableColumn& column) { return column.kind == Kind::number; };
  return fills_ || !targets_.empty() || !std::ranges::all_of(schema_.features, is_number);
}

void TableFit::add(const TableRecord& record) {
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    TableColumn& column = schema_.features[i];
    const std::string_view cell = record.feature(i);
    if (column.kind == Kind::number) {
      if (const auto value = fills_ ? column.number(cell, record.dialect()) : std::nullopt)
        means_[i].add(*value);
    } else if (column.kind != Kind::moment) {
      add_category(i, cell, record.dialect());
    } else if (const std::optional<Moment> moment = column.moment(cell, record.dialect())) {
      // Each time gets the same answer as others of its width, so the first of those is enough.
      if (!moment->day && time_widths_.emplace(i, cell.find(':')).second &&
          may_be_duration(column.name, cell)) {
        throw BadSample(fmt::format(
            "column {} has {}, which may be a time of day or a duration; write a duration as a "
            "number, or for a time of day put 'clock' in the column's name in place of any word "
            "such as 'duration', or list it in 'categorical' or 'drop'",
            excerpt(column.name), excerpt(cell)));
      }
      means_[i].add(moment->trend());
      if (moment->zone != Moment::Zone::none) column.zones.insert(moment->zone);
      column.has_dates = column.has_dates || moment->day;
      column.has_times = column.has_times || !moment->day || moment->seconds > 0;
    }
  }
  for (size_t i = 0; i < targets_.size(); ++i) targets_[i].add(record.target_number(i));
}

void TableFit::add_category(size_t feature, std::string_view cell, const Dialect& dialect) {
  TableColumn& column = schema_.features[feature];
  const bool is_guessed = column.kind != Kind::category;
  for (const std::string& category :
       column.kind == Kind::labels ? column.labels(cell) : std::vector{column.category(cell)}) {
    if (version_ > 1 && is_guessed)
      check_word(column.name, column.kind == Kind::labels ? category : cell, symbols_[feature]);
    if (category.empty() || !column.categories.emplace(category, 0).second) continue;
    if (column.kind == Kind::word && dialect.number(cell)) {
      throw BadSample(fmt::format(
          "column {} has the number {} among words; mend it, or list the column in 'categorical'",
          excerpt(column.name), excerpt(cell)));
    }
  }
  const size_t most =
      column.kind == Kind::word && most_one_hot_ == SIZE_MAX ? kMaxWords : kMaxCategories;
  if (column.categories.size() <= most) return;
  throw BadSample(fmt::format(
      "column {} has more than {} different values; list it in {}", excerpt(column.name), most,
      most == kMaxWords ? "'drop', 'text' or 'categorical'" : "'drop' or 'text'"));
}

Scale TableFit::finish() {
  int64_t embeddings = 1;
  for (size_t i = 0; i < schema_.features.size(); ++i) {
    TableColumn& column = schema_.features[i];
    if ((fills_ && column.kind == Kind::number) || (column.kind == Kind::moment && column.fill))
      column.fill = means_[i].mean();
    // Its weights would never train. As a column without categories it has none, and its later
    // values are marked as unseen.
    if (fills_ && column.kind == Kind::number && means_[i].count() == 0 && version_ > 1 &&
        schema_.features.size() > 1)
      column = {column.name, Kind::word};
    if (version_ > 1 && column.kind != Kind::category) refuse_people(column);
    int64_t count = 0;
    for (auto& [name, place] : column.categories) place = count++;
    if (column.is_category() && column.categories.size() > most_one_hot_)
      column.first_embedding = std::exchange(embeddings, embeddings + count);
  }
  Scale scale;
  for (const RunningMoments& target : targets_) {
    scale.means.push_back(target.mean());
    scale.deviations.push_back(target.deviation());
  }
  return scale;
}

std::string NumeralWatch::problem_of(const TableSchema& schema, const CsvLayout& layout,
                                     const TableBinding& binding, const TableRecord& record) {
  if (!binding.is_converted) return {};
  const size_t features = schema.features.size();
  for (size_t i = 0; i < features + schema.targets.size(); ++i) {
    const TableColumn& column = i < features ? schema.features[i] : schema.targets[i - features];
    const size_t own = i < features ? i : i + schema.texts.size();
    if (column.is_text || !layout.traits_of(binding.places[own]).has_texts) continue;
    const std::string cell(record.feature(own));
    if (!parse_number(cell)) continue;
    auto& seen = spellings_[i];
    const std::string value = canonical(cell);
    if (seen.size() < kMaxCategories) seen.try_emplace(value, cell);
    if (const auto first = seen.find(value); first != seen.end() && first->second != cell) {
      return fmt::format(
          "column {} stores text, and has both {} and {}; store it as numbers if they are equal, "
          "or else "
          "store all of it as text and list it in 'categorical'",
          excerpt(column.name), excerpt(first->second), excerpt(cell));
    }
  }
  return {};
}

void set_labels(TableColumn& target, std::vector<std::string> labels) {
  const bool are_numbers = std::ranges::all_of(
      labels, [](const std::string& one) { return parse_number(one).has_value(); });
  std::ranges::sort(labels, {}, [&](const std::string& label) {
    return std::pair(are_numbers ? parse_number(label) : std::nullopt, std::string_view(label));
  });
  for (const std::string& label : labels)
    target.categories.emplace(label, std::ssize(target.categories));
}

void refuse_near_twins(const std::vector<std::string>& names, const std::string& column,
                       const Setting& settings) {
  std::map<std::string, std::string> seen;
  for (const std::string& name : names) {
    if (const auto [twin, is_new] = seen.emplace(unicode::folded(name), name); !is_new) {
      settings.reject(fmt::format(
          "column {} has both {} and {}; spell them alike, or list the column in 'categorical' if "
          "they do differ",
          excerpt(column), excerpt(twin->second), excerpt(name)));
    }
  }
}

}  // namespace tutti
