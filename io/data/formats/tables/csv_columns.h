#pragma once

// What a table's columns mean, and how their cells become numbers.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/options/option.h"
#include "io/data/formats/tables/csv_rows.h"

namespace tutti {

struct CsvColumn {
  enum class Kind : uint8_t {
    number,
    category,
    /// A category because its first cells are words. As a feature, it takes them however they are
    /// typed, and a number among them would be a misreading.
    word,
  };

  std::string name;
  Kind kind = Kind::number;
  std::map<std::string, int64_t, std::less<>> categories;  ///< Their places in the one-hot code.
  std::optional<double> fill;                              ///< For a number that is missing.
  bool compares_numbers = false;  ///< Whether equal numbers are one category.
  bool is_numeric = false;  ///< Whether the categories are all numbers, so that NA is none of them.

  int64_t width() const { return kind == Kind::number ? 1 : std::ssize(categories); }
  /// The category that a cell stands for, or an empty text for none.
  std::string category(std::string_view cell) const;
  /// Nothing if it is missing. Throws a `BadSample` if the cell is anything else but a number.
  std::optional<double> number(std::string_view cell, const Dialect& dialect) const;
};

/// The keys of the format `csv`.
Options csv_options();

/// The columns that the format's resolved settings name.
std::vector<std::string> columns_named_in(const Setting& settings);
/// Those of their features that only tell rows apart: row numbers, ids, names and addresses.
std::vector<std::string> identifier_columns(const Setting& settings);
/// Why such a column of words is refused, and what to do.
std::string problem_of_identifiers(std::string_view column);

/// The columns that a model takes and predicts.
struct CsvSchema {
  std::vector<CsvColumn> features;
  std::vector<std::string> texts;
  std::vector<CsvColumn> targets;
  bool drops_missing = false;

  /// From the format's settings and the first file, with nothing fitted yet.
  static CsvSchema choose(const Setting& settings, const CsvLayout& layout, int version);
  static CsvSchema parse(const Setting& stored);
  Setting store() const;

  /// Those of the features, the texts and the targets, in that order.
  std::vector<std::string> names() const;
  std::vector<std::string> names_of_numbers() const;
  /// Whether the target is one column of classes' names.
  bool has_labels() const {
    return targets.size() == 1 && targets[0].kind != CsvColumn::Kind::number;
  }
};

}  // namespace tutti
