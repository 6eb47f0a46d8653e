#pragma once

// What a table's first rows say about a column: whether it holds numbers, categories, or names for
// the rows, which a model must neither learn from nor keep.

#include <set>
#include <string>
#include <string_view>

#include <map>
#include "io/data/formats/tables/csv_rows.h"

namespace tutti {

class TableFiles;

/// Whether a cell is empty, or says so: NA, N/A, #N/A, NaN, <NA>, null, None, ? or -.
bool is_missing(std::string_view cell);
/// Whether a time without a date, such as 1:30, may as well be a duration, a score or a ratio.
bool may_be_duration(std::string_view column, std::string_view time);

/// The labels in a list such as ["a", "b"], ['a' 'b'] or [1, 2], or else between separators.
std::vector<std::string> split_labels(std::string_view cell, std::string_view separator);

/// Finds symbols in a column whose case may be their meaning: m and M, or Mbps and MBps.
class SymbolSpellings {
 public:
  /// Returns an earlier cell that may or may not mean the same as this one, or an empty text.
  std::string_view add(std::string_view cell);

 private:
  std::set<std::string, std::less<>> seen_;
  std::map<std::string, std::vector<std::string_view>> by_letters_;
};

/// The first file's layout, for surveys. A column that has no value in its first rows gets the
/// first ones that any file has, in further rows that are otherwise empty.
CsvLayout with_late_values(CsvLayout layout, const TableFiles& tables, const Setting& settings);

/// It looks at the cells that are not missing.
class ColumnSurvey {
 public:
  /// The layout must outlive it.
  ColumnSurvey(const CsvLayout& layout, size_t column);

  bool is_mostly_numbers() const { return 2 * numbers_ >= cells_; }
  bool is_all_numbers() const { return cells_ > 0 && numbers_ == cells_; }
  /// Whether a value comes up at least twice, on average.
  bool repeats() const { return 2 * std::ssize(values_) <= cells_; }
  /// Whether there are cells, and none has a digit.
  bool is_plain_words() const { return cells_ > 0 && with_digits_ == 0; }
  /// Whether they are words, or codes such as SI2 or 18-24, and not dates, prices or the like.
  bool is_categories() const;
  bool is_mostly_moments() const;
  /// Whether they are all true or false.
  bool is_booleans() const;
  /// Whether they are pandas's timedeltas. A few such as "30 days" may as well be categories.
  bool is_timedeltas() const;
  /// Whether there are any, and all are in brackets.
  bool is_lists() const;
  /// Whether they are all lists in brackets, and not of numbers alone.
  bool is_lists_of_words() const;
  /// Whether they are lists, and so many repeat an item that they are no sets.
  bool is_sequences() const;
  /// The character that joins labels into these cells, if they are sets of a few labels.
  std::optional<char> label_separator() const;
  /// Whether they are whole numbers that repeat, and some have a zero in front, as codes do.
  bool is_padded_codes() const;
  /// Whether they are codes of two capitals, among which NA may be North America.
  bool is_initials() const;
  /// Whether they are words that stand for a person or a row, such as names or addresses.
  bool is_identifying_words() const;
  /// Whether they are whole numbers that only tell the rows apart, by their column's name.
  bool is_identifying_numbers() const;
  /// The same, of numbers that are to be listed as categories.
  bool is_identifying_codes() const;
  /// Whether they are 0, 1, 2, ... or 1, 2, 3, ...
  bool counts_rows() const;
  /// A cell that is a list of numbers, or an empty text.
  std::string_view list_of_numbers() const;

 private:
  bool is_mostly_different() const;
  /// Whether a few values repeat.
  bool is_grades() const;
  /// Whether they are versions such as 1.2.10, or a few ratios such as 16:9, by the column's name.
  bool is_versions_or_ratios() const;

  std::string name_;
  std::set<std::string_view> values_;
  int64_t cells_ = 0;
  int64_t with_digits_ = 0;
  int64_t numbers_ = 0;
  int64_t whole_numbers_ = 0;
  bool counts_ = true;
};

}  // namespace tutti
