#pragma once

// Looks out for a last row of totals, which would pass for a sample.

#include <array>

#include "io/data/formats/tables/csv_rows.h"

namespace tutti {

class TotalsWatch {
 public:
  /// Release 0.1 went by words alone, and its runs must resume: that is `version` 1.
  TotalsWatch(const Dialect& dialect, int version) : dialect_(dialect), version_(version) {}

  void see(const CsvRow& row);
  /// That of the last row, if it alone begins with a word such as "Total", has the sums of the
  /// numbers above it, or has their means under a word such as "Average".
  std::optional<int64_t> line() const;

 private:
  struct Sum {
    double total = 0;
    double largest = 0;
    int64_t terms = 0;
    int64_t zeros = 0;
  };

  bool add_up(const Cells& cells, bool is_called_mean);

  const Dialect& dialect_;
  int version_;
  std::array<Sum, 8> sums_;  ///< Of the first and the last columns, which keeps a wide row cheap.
  int64_t called_total_ = 0;
  int64_t called_mean_ = 0;
  int64_t last_line_ = 0;
  bool is_last_called_total_ = false;
  bool has_last_the_sums_ = false;
};

}  // namespace tutti
