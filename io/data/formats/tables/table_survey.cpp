#include "io/data/formats/tables/table_survey.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <nlohmann/json.hpp>
#include <regex>

#include "io/data/dataset/setting_json.h"
#include "io/data/dataset/words.h"
#include "io/data/formats/tables/cell_patterns.h"
#include "io/data/formats/tables/identifiers.h"
#include "io/data/formats/tables/table_columns.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

/// A date, a time, a price, a percentage, or a number with separators.
bool is_measurement(std::string_view cell) {
  static const std::regex pattern(
      R"(\d[-/.]\d+[-/.]\d|\d[:/]\d|^\d{4}-\d\d$|)"
      R"(\d.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|)"
      R"(\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-. ]+\d|)"
      R"(^[^a-z\d<>]*\d[\d.,' ]*[^a-z\d+]*$|^[a-z$]+ [\d,]+[.,]\d\d$|^[-+]?\d+[.,]\d+ ?[^-\d]*$)",
      std::regex::icase);
  const bool is_interval =
      cell.find_first_of("([") == 0 && cell.find(", ") != std::string_view::npos;
  return !is_interval && std::ranges::any_of(cell, is_digit) && holds(cell, pattern);
}

/// A digest or a UUID, which may begin with a digit.
bool is_hash(std::string_view cell) {
  constexpr size_t kLeastLetters = 12;
  return cell.size() >= kLeastLetters &&
         cell.find_first_not_of("0123456789abcdefABCDEF-") == std::string_view::npos;
}

std::string letters_of(std::string_view cell) {
  std::string letters(cell);
  std::erase_if(letters, [](unsigned char c) { return c < 0x80 && std::isalpha(c) == 0; });
  return letters;
}

/// Whether a cell is no ordinary word in small letters, in capitals or capitalised.
bool is_symbol(std::string_view cell) {
  static const std::regex inner_capital("[A-Za-z][A-Z]");
  static const std::regex small("[a-z]");
  const std::string letters = letters_of(cell);
  if (letters.size() <= 2) return !spells(letters, "no") && !spells(letters, "ok");
  return holds(cell, inner_capital) && holds(cell, small);
}

bool is_in_brackets(std::string_view cell) { return cell.starts_with('[') && cell.ends_with(']'); }

/// Whether it is a tuple or a set of texts, as Python prints those.
bool is_other_collection(std::string_view cell) {
  const bool is_enclosed = (cell.starts_with('(') && cell.ends_with(')')) ||
                           (cell.starts_with('{') && cell.ends_with('}'));
  return is_enclosed && (cell.size() == 2 || cell[1] == '\'' || cell[1] == '"');
}

/// Removes a literal from the front, and returns its text.
std::string take_quoted(std::string_view& rest) {
  size_t end = 1;
  while (end < rest.size() && rest[end] != rest[0]) end += rest[end] == '\\' ? 2 : 1;
  const std::string_view written = rest.substr(1, end - 1);
  rest.remove_prefix(std::min(end + 1, rest.size()));
  const std::string text = written.find('\\') == written.npos ? "" : unicode::unescaped(written);
  return std::string(trimmed(text.empty() ? written : text));
}

/// As Python and NumPy print one, without its brackets. An item may be as in np.int64(3).
std::vector<std::string> items_of_list(std::string_view rest) {
  std::vector<std::string> items;
  const char separator = rest.find(',') != std::string_view::npos ? ',' : ' ';
  while (true) {
    rest.remove_prefix(std::min(rest.find_first_not_of(", \n"), rest.size()));
    const size_t call = rest.starts_with("np.") ? rest.find_first_of("(,") : rest.npos;
    const bool is_scalar = call != rest.npos && rest[call] == '(';
    if (is_scalar) rest.remove_prefix(call + 1);
    if (rest.empty()) return items;
    if (rest[0] == '\'' || rest[0] == '"') {
      items.push_back(take_quoted(rest));
    } else {
      const std::string_view written = rest.substr(0, rest.find(is_scalar ? ')' : separator));
      rest.remove_prefix(written.size());
      const std::string_view item = trimmed(written);
      if (item == "np.True_" || item == "np.False_") {
        items.emplace_back(item.substr(3, item.size() - 4));
      } else if (item != "nan" && item != "None") {
        items.emplace_back(item);
      }
    }
    if (is_scalar && rest.starts_with(')')) rest.remove_prefix(1);
  }
}

/// Whether a list is the words of an English text, rather than labels.
bool is_split_sentence(std::string_view list) {
  constexpr std::array kSmallWords{"the", "and", "of",  "is",  "at",
                                   "to",  "in",  "has", "was", "with"};
  const std::vector<std::string> words = split_labels(list, {});
  return std::ranges::count_if(kSmallWords, [&](const char* small) {
           return std::ranges::count(words, small) > 0;
         }) > 1;
}

}  // namespace

bool is_missing(std::string_view cell) {
  const auto markers = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-"};
  return std::ranges::any_of(markers, [&](const char* marker) { return spells(cell, marker); });
}

bool may_be_duration(std::string_view column, std::string_view time) {
  static const std::regex span(
      "(^| )(duration|elapsed|length|runtime|lap|pace|wait|delay|spent|taken|score|ratio)( |$)");
  static const std::regex clock(
      "(^| )(hour|clock|of day|start|end|arrival|departure|opens|closes|at)( |$)");
  // Only a time of day has am, pm or a zone.
  if (time.find_first_not_of("0123456789:.,") != std::string_view::npos) return false;
  const std::string words = as_words(column);
  return holds(words, span) || (time.find(':') == 1 && !holds(words, clock));
}

std::vector<std::string> split_labels(std::string_view cell, std::string_view separator) {
  std::vector<std::string> labels;
  if (cell == "set()") return labels;
  if (!is_in_brackets(cell) && !is_other_collection(cell)) {
    while (!cell.empty()) {
      const size_t end =
          separator.empty() ? cell.size() : std::min(cell.find(separator), cell.size());
      labels.emplace_back(trimmed(cell.substr(0, end)));
      cell.remove_prefix(std::min(end + separator.size(), cell.size()));
    }
  } else if (is_in_brackets(cell) && cell.find('[', 1) > cell.find('"') &&
             nlohmann::json::accept(cell)) {
    for (const nlohmann::json& item : nlohmann::json::parse(cell)) {
      if (item.is_primitive() && !item.is_null())
        labels.emplace_back(trimmed(item.is_string() ? item.get<std::string>() : item.dump()));
    }
  } else {
    labels = items_of_list(cell.substr(1, cell.size() - 2));
  }
  std::erase(labels, "");
  return labels;
}

std::string_view SymbolSpellings::add(std::string_view cell) {
  if (seen_.contains(cell)) return {};
  const std::string& kept = *seen_.emplace(cell).first;
  std::vector<std::string_view>& spellings = by_letters_[unicode::folded(cell)];
  for (const std::string_view other : spellings) {
    if (letters_of(other) != letters_of(cell) && (is_symbol(other) || is_symbol(cell)))
      return other;
  }
  spellings.push_back(kept);
  return {};
}

CsvLayout with_late_values(CsvLayout layout, const TableFiles& tables, const Setting& settings) {
  std::vector<size_t> used = places_of_features(settings, layout);
  for (const std::string& name : texts_of(settings["target"]))
    used.push_back(layout.place_of(name));
  std::map<size_t, Cells> late;
  for (const size_t place : used) {
    const auto lacks_it = [&](const Cells& row) { return is_missing(row[place]); };
    if (std::ranges::all_of(layout.first_rows, lacks_it)) late[place] = {};
  }
  const auto wants_more = [](const auto& column) { return column.second.size() < kFirstRows; };
  for (size_t file = 0; file < tables.count() && std::ranges::any_of(late, wants_more); ++file) {
    const CsvLayout own = tables[file].find_layout(columns_named_in(settings));
    std::vector<std::pair<size_t, Cells*>> sought;
    for (auto& [place, values] : late) {
      if (const auto found = own.names.find(layout.header[place]); !found.empty())
        sought.emplace_back(found.front(), &values);
    }
    tables[file].for_each_row(own, [&](const CsvRow& row) {
      for (const auto& [place, values] : sought) {
        if (values->size() < kFirstRows && !is_missing(row.cells[place]))
          values->add(row.cells[place]);
      }
      return std::ranges::any_of(late, wants_more);
    });
  }
  size_t rows = 0;
  for (const auto& [place, values] : late) rows = std::max(rows, values.size());
  for (size_t i = 0; i < rows; ++i) {
    Cells& row = layout.first_rows.emplace_back();
    for (const auto& [place, values] : late) {
      while (row.size() < place) row.add({});
      row.add(values[i]);
    }
  }
  return layout;
}

ColumnSurvey::ColumnSurvey(const CsvLayout& layout, size_t column) : name_(layout.header[column]) {
  std::optional<double> previous;
  for (const Cells& row : layout.first_rows) {
    const std::string_view cell = row[column];
    if (is_missing(cell) || !problem_of_cell(cell).empty()) continue;
    ++cells_;
    values_.insert(cell);
    if (std::ranges::any_of(cell, is_digit)) ++with_digits_;
    const std::optional<double> number =
        is_address(cell) ? std::nullopt : number_in_any_dialect(cell);
    if (number) ++numbers_;
    if (number && *number == std::floor(*number)) ++whole_numbers_;
    counts_ = counts_ && (previous ? number == *previous + 1 : number == 0 || number == 1);
    previous = number;
  }
}

bool ColumnSurvey::is_mostly_different() const {
  return values_.size() >= kFewValues && !repeats();
}

bool ColumnSurvey::is_grades() const {
  constexpr size_t kMostGrades = 12;
  return values_.size() <= kMostGrades && repeats();
}

bool ColumnSurvey::is_versions_or_ratios() const {
  static const std::regex name("(^| )(aspect|ratio)$");
  static const std::regex ratio(R"(^[\d.]+:[\d.]+$)");
  const bool may_be_ratios = is_grades() && holds(as_words(name_), name);
  const auto fits = [&](std::string_view cell) {
    return is_version(name_, cell) || (may_be_ratios && holds(cell, ratio));
  };
  return 2 * std::ranges::count_if(values_, fits) > std::ssize(values_);
}

bool ColumnSurvey::is_categories() const {
  if (is_plain_words()) return true;
  if (is_mostly_numbers()) return false;
  if (is_versions_or_ratios()) return true;
  // 1st, 2nd and 3rd are categories, and so are 18-24 and 25-34. Many such as 12kg are quantities.
  const bool are_grades = is_grades();
  const auto is_quantity = [&](std::string_view cell) {
    return !is_hash(cell) && ((!are_grades && is_digit(cell.front())) || is_measurement(cell));
  };
  return 2 * std::ranges::count_if(values_, is_quantity) < std::ssize(values_);
}

bool ColumnSurvey::is_mostly_moments() const {
  return !is_mostly_numbers() && !is_versions_or_ratios() &&
         2 * std::ranges::count_if(values_, is_moment) > std::ssize(values_);
}

bool ColumnSurvey::is_timedeltas() const {
  const auto fits = [](std::string_view cell) { return parse_timedelta(cell).has_value(); };
  const auto has_time = [](std::string_view cell) { return cell.find_first_of(":T") != cell.npos; };
  return cells_ > 0 && std::ranges::all_of(values_, fits) &&
         (!is_grades() || std::ranges::any_of(values_, has_time));
}

bool ColumnSurvey::is_booleans() const {
  const auto fits = [](std::string_view cell) {
    return spells(cell, "true") || spells(cell, "false");
  };
  return cells_ > 0 && std::ranges::all_of(values_, fits);
}

bool ColumnSurvey::is_lists() const {
  return !values_.empty() && std::ranges::all_of(values_, is_in_brackets);
}

bool ColumnSurvey::is_lists_of_words() const {
  const auto has_quotes = [](std::string_view cell) {
    return cell.find_first_of("'\"") != std::string_view::npos;
  };
  return is_lists() && std::ranges::any_of(values_, has_quotes);
}

bool ColumnSurvey::is_sequences() const {
  const auto repeats_an_item = [](std::string_view cell) {
    const std::vector<std::string> items = split_labels(cell, {});
    return std::set(items.begin(), items.end()).size() < items.size();
  };
  return is_lists() && 4 * std::ranges::count_if(values_, repeats_an_item) > std::ssize(values_);
}

// Names of several words, such as New York and New Jersey, have more words than there are names.
// Grades such as low and very low have few, but one of them never stands alone. Points of the
// compass such as North East do, and never come to three.
std::optional<char> ColumnSurvey::label_separator() const {
  for (const char separator : std::string_view("|;, ")) {
    std::set<std::string> labels;
    std::set<size_t> sizes;
    size_t alone = 0;
    for (const std::string_view cell : values_) {
      const std::vector<std::string> own = split_labels(cell, {&separator, 1});
      if (std::set(own.begin(), own.end()).size() < own.size()) return std::nullopt;
      labels.insert(own.begin(), own.end());
      alone += own.size() == 1 ? 1 : 0;
      sizes.insert(own.size());
    }
    const bool stand_alone = separator == ' '
                                 ? alone == labels.size() && sizes.upper_bound(2) != sizes.end()
                                 : 2 * alone >= labels.size();
    const bool combine_freely = sizes.size() > 2 && 2 * labels.size() <= values_.size();
    if (labels.size() < values_.size() && (stand_alone || combine_freely) && !is_all_numbers())
      return separator;
  }
  return std::nullopt;
}

bool ColumnSurvey::is_padded_codes() const {
  const auto is_whole = [](std::string_view value) { return std::ranges::all_of(value, is_digit); };
  const auto is_padded = [](std::string_view value) { return value.size() > 2 && value[0] == '0'; };
  return repeats() && std::ranges::all_of(values_, is_whole) &&
         std::ranges::any_of(values_, is_padded);
}

bool ColumnSurvey::is_initials() const {
  return cells_ > 0 && std::ranges::all_of(values_, [](std::string_view cell) {
           return cell.size() == 2 &&
                  std::ranges::all_of(cell, [](char c) { return c >= 'A' && c <= 'Z'; });
         });
}

bool ColumnSurvey::is_identifying_words() const {
  if (is_mostly_numbers()) return std::ranges::any_of(values_, is_international_phone);
  if (is_lists_of_words())
    return values_.size() >= kFewValues && std::ranges::any_of(values_, is_split_sentence);
  if (is_timedeltas()) return false;
  if (has_identifiers(name_, values_)) return true;
  return is_categories() ? is_mostly_different() || is_personal_data(name_, values_)
                         : are_street_addresses(values_);
}

bool ColumnSurvey::is_identifying_numbers() const {
  static const std::regex key(
      "(^| )(id|idx|uid|key|ssn)$|^id |^(user|customer|patient|passenger|row)id$|"
      "^(#|index|no|nr|row|(row|serial|sr|s|case|record|sample) ?(no|nr|num|number|index))$");
  return whole_numbers_ == cells_ && is_mostly_different() && holds(as_words(name_), key);
}

bool ColumnSurvey::is_identifying_codes() const {
  return is_mostly_different() || is_personal_data(name_, values_);
}

bool ColumnSurvey::counts_rows() const { return counts_ && values_.size() >= kFewValues; }

std::string_view ColumnSurvey::list_of_numbers() const {
  // pandas's `cut` names a class as (1, 3] or [1, 3).
  const auto found = std::ranges::find_if(values_, [](std::string_view cell) {
    const bool is_interval = (cell.starts_with('(') && cell.ends_with(']')) ||
                             (cell.starts_with('[') && cell.ends_with(')'));
    const bool has_one_fraction = is_in_brackets(cell) && cell.find('.') != cell.npos &&
                                  parse_number(cell.substr(1, cell.size() - 2));
    return has_one_fraction || (!is_interval && lists_numbers(cell));
  });
  return found == values_.end() ? std::string_view() : *found;
}

}  // namespace tutti
