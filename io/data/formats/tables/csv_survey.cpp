#include "io/data/formats/tables/csv_survey.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <regex>

#include "io/data/dataset/words.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

/// Fewer different values than this say nothing by being different.
constexpr size_t kFewValues = 8;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Only a cell's start is looked at, since `std::regex` recurses for each character.
bool holds(std::string_view cell, const std::regex& pattern) {
  constexpr size_t kMostLetters = 100;
  cell = cell.substr(0, kMostLetters);
  return std::regex_search(cell.begin(), cell.end(), pattern);
}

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

/// "passenger id", for PassengerId or passenger_id.
std::string as_words(std::string_view name) {
  std::string words;
  bool follows_small = false;
  for (const unsigned char letter : name) {
    if (follows_small && std::isupper(letter) != 0) words += ' ';
    follows_small = std::islower(letter) != 0;
    words += letter == '_' || letter == '-' || letter == '.'
                 ? ' '
                 : static_cast<char>(std::tolower(letter));
  }
  return std::string(trimmed(words));
}

}  // namespace

bool is_missing(std::string_view cell) {
  const auto markers = {"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-"};
  return std::ranges::any_of(markers, [&](const char* marker) { return spells(cell, marker); });
}

bool is_address(std::string_view cell) {
  static const std::regex pattern(R"(\w@[\w-]+\.\w|://|^[/~][\w.-]*/\w|^[A-Za-z]:\\)");
  static const std::regex host(R"(^\d{1,3}(\.\d{1,3}){3}$)");
  return (cell.find_first_of("@/\\") != std::string_view::npos && holds(cell, pattern)) ||
         (std::ranges::count(cell, '.') == 3 && holds(cell, host));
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

ColumnSurvey::ColumnSurvey(const CsvLayout& layout, size_t column) : name_(layout.header[column]) {
  std::optional<double> previous;
  for (const Cells& row : layout.first_rows) {
    const std::string_view cell = row[column];
    if (is_missing(cell)) continue;
    ++cells_;
    values_.insert(cell);
    if (std::ranges::any_of(cell, is_digit)) ++with_digits_;
    const std::optional<double> number =
        Dialect{.has_decimal_comma = cell.find(',') != std::string_view::npos}.number(cell);
    if (number) ++numbers_;
    if (number && *number == std::floor(*number)) ++whole_numbers_;
    counts_ = counts_ && (previous ? number == *previous + 1 : number == 0 || number == 1);
    previous = number;
  }
}

bool ColumnSurvey::is_mostly_different() const {
  return values_.size() >= kFewValues && !repeats();
}

bool ColumnSurvey::is_categories() const {
  if (is_plain_words()) return true;
  if (is_mostly_numbers()) return false;
  // 1st, 2nd and 3rd are categories, and so are 18-24 and 25-34. Many such as 12kg are quantities.
  constexpr size_t kMostGrades = 12;
  const bool are_grades = values_.size() <= kMostGrades && repeats();
  const auto is_quantity = [&](std::string_view cell) {
    return !is_hash(cell) && ((!are_grades && is_digit(cell.front())) || is_measurement(cell));
  };
  return 2 * std::ranges::count_if(values_, is_quantity) < std::ssize(values_);
}

bool ColumnSurvey::is_initials() const {
  return cells_ > 0 && std::ranges::all_of(values_, [](std::string_view cell) {
           return cell.size() == 2 &&
                  std::ranges::all_of(cell, [](char c) { return c >= 'A' && c <= 'Z'; });
         });
}

bool ColumnSurvey::is_identifying_words() const {
  static const std::regex personal(
      "(^| )(surname|username|login|e ?mail|phone|address)$|^(name|account|person)$|"
      "^((first|last|full|user|customer|client|patient|employee|person|account) "
      "?name|(user|customer|client|patient|employee|account)( ?id)?)$");
  static const std::regex secret(
      "(^| )(ssn|iban|passport|password|passwd|pwd|secret|(api|access|auth|secret|private) "
      "?(key|token))$");
  if (is_mostly_numbers()) return false;
  if (std::ranges::any_of(values_, is_address)) return true;
  // Two values are an answer, such as whether a row has one.
  if (values_.size() > 2 && holds(as_words(name_), secret)) return true;
  if (!is_categories()) return false;
  return is_mostly_different() ||
         (values_.size() >= kFewValues && holds(as_words(name_), personal));
}

bool ColumnSurvey::is_identifying_numbers() const {
  static const std::regex key(
      "(^| )(id|idx|uid|key|ssn)$|^id |^(user|customer|patient|passenger|row)id$|"
      "^(#|index|no|nr|row|(row|serial|sr|s|case|record|sample) ?(no|nr|num|number|index))$");
  return whole_numbers_ == cells_ && is_mostly_different() && holds(as_words(name_), key);
}

bool ColumnSurvey::counts_rows() const { return counts_ && values_.size() >= kFewValues; }

std::string_view ColumnSurvey::list_of_numbers() const {
  const auto found = std::ranges::find_if(values_, lists_numbers);
  return found == values_.end() ? std::string_view() : *found;
}

}  // namespace tutti
