#pragma once

// What a table's columns mean, and how their cells become numbers.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/options/option.h"
#include "io/data/formats/tables/csv_rows.h"

namespace tutti {

struct TableColumn {
  enum class Kind : uint8_t {
    number,
    category,
    /// A category because its first cells are words. As a feature, it takes them however they are
    /// typed, and a number among them would be a misreading.
    word,
    moment,  ///< A date, a time, or both.
    labels,  ///< A set of categories.
  };

  std::string name;
  Kind kind = Kind::number;
  std::map<std::string, int64_t, std::less<>> categories;  ///< Their places in the one-hot code.
  std::optional<double> fill;                              ///< For a number that is missing.
  bool compares_numbers = false;  ///< Whether equal numbers are one category.
  bool is_numeric = false;  ///< Whether the categories are all numbers, so that NA is none of them.
  bool is_text = false;     ///< Whether training's file stores it so. Then 3.1 and 3.10 differ.
  /// If its categories have embeddings, the row of the first. Row 0 is for any that is not known.
  std::optional<int64_t> first_embedding;
  bool is_timedelta = false;  ///< Whether its numbers are the seconds of pandas's durations.
  bool is_boolean = false;    ///< Whether it has true and false for 1 and 0.
  bool has_dates = false;     ///< In the training rows.
  bool has_times = false;
  std::set<Moment::Zone> zones;  ///< Those that the training rows name.
  std::string separator;         ///< Between labels.

  bool is_category() const { return kind == Kind::category || kind == Kind::word; }
  /// How many features it gives.
  int64_t width() const;
  /// In the order of their places.
  std::vector<std::string> category_names() const;
  /// Of a cell of labels. Throws a `BadSample` if one is there twice.
  std::vector<std::string> labels(std::string_view cell) const;
  /// Nothing if it is missing. Throws a `BadSample` if the cell is anything else but a moment.
  std::optional<Moment> moment(std::string_view cell, const Dialect& dialect) const;
  /// Throws a `BadSample` for a time in UTC if training had local ones, and the reverse, since the
  /// features are those of the clock on the wall.
  void require_zone_of_training(std::string_view cell, const Dialect& dialect) const;
  /// The category that a cell stands for, or an empty text for none.
  std::string category(std::string_view cell) const;
  /// Nothing if it is missing. Throws a `BadSample` if the cell is anything else but a number.
  std::optional<double> number(std::string_view cell, const Dialect& dialect) const;
};

/// The keys of the formats `csv`, `parquet` and `jsonl`.
Options table_options();

/// As a spreadsheet's margin is, and the row numbers that pandas writes.
bool is_unnamed(std::string_view column);
/// The columns that the format's resolved settings name.
std::vector<std::string> columns_named_in(const Setting& settings);
/// The places of those that the model takes as features.
std::vector<size_t> places_of_features(const Setting& settings, const CsvLayout& layout);
/// Why a column of names or addresses is refused, and what to do.
std::string problem_of_identifiers(std::string_view column);

/// The columns that a model takes and predicts.
struct TableSchema {
  std::vector<TableColumn> features;
  std::vector<std::string> texts;
  std::vector<TableColumn> targets;
  bool drops_missing = false;
  std::optional<std::string> image;
  std::optional<DateOrder> date_order;  ///< If the training set showed one.
  /// Without a header, how many columns a file may have: all, or all but targets after the inputs.
  std::vector<int64_t> widths;

  /// From the format's settings and the first file, with nothing fitted yet.
  static TableSchema choose(const Setting& settings, const CsvLayout& layout, int version);
  static TableSchema parse(const Setting& stored);
  Setting store() const;

  /// Those of the features, the texts, the targets and the image, in that order.
  std::vector<std::string> names() const;
  std::vector<std::string> names_of(TableColumn::Kind kind) const;
  /// Whether the target is one column of classes' names.
  bool has_labels() const { return targets.size() == 1 && targets[0].is_category(); }
  bool is_multi_label() const {
    return targets.size() == 1 && targets[0].kind == TableColumn::Kind::labels;
  }
};

}  // namespace tutti
