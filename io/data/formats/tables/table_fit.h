#pragma once

// Learns a table's categories, means and kinds of dates from the rows that are trained on.

#include <set>
#include <utility>

#include "io/data/dataset/running_moments.h"
#include "io/data/formats/tables/table_record.h"
#include "io/data/formats/tables/table_survey.h"

namespace tutti {

class TableFit {
 public:
  /// The schema must outlive it.
  TableFit(TableSchema& schema, const Setting& settings, const Opening& opening);

  /// Whether there is anything to learn.
  bool is_needed() const;
  /// Throws a `BadSample`, which leaves the place to the caller, for what cannot be a category.
  void add(const TableRecord& record);
  /// Completes the schema, and returns the targets' scale.
  Scale finish();

 private:
  void add_category(size_t feature, std::string_view cell, const Dialect& dialect);

  TableSchema& schema_;
  int version_;
  bool fills_;
  size_t most_one_hot_;
  std::vector<RunningMoments> means_;
  std::vector<RunningMoments> targets_;
  std::vector<SymbolSpellings> symbols_;
  /// Each feature with times of day, and the digits of an hour in it.
  std::set<std::pair<size_t, size_t>> time_widths_;
};

/// Watches the columns that a file stores as text and that are read as numbers. In those, "3.1" and
/// "3.10" may be one quantity or two codes.
class NumeralWatch {
 public:
  /// Why the row is refused, if it has the second of such a pair, or else an empty text.
  std::string problem_of(const TableSchema& schema, const CsvLayout& layout,
                         const TableBinding& binding, const TableRecord& record);

 private:
  /// For each column, the first spelling of each value.
  std::map<size_t, std::map<std::string, std::string>> spellings_;
};

/// Gives a multi-label target its labels: in the order of their values if all are numbers, and else
/// in byte order.
void set_labels(TableColumn& target, std::vector<std::string> labels);

/// Labels that differ only in how they are typed would quietly become different classes.
void refuse_near_twins(const std::vector<std::string>& names, const std::string& column,
                       const Setting& settings);

}  // namespace tutti
