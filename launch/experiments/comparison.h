#pragma once

// The table in which `tutti report` and `tutti sweep` compare runs.

#include "launch/experiments/run_view.h"

namespace tutti {

/// Runs side by side: a row for each, with its results and then the settings that differ.
struct Comparison {
  struct Cell {
    std::string text;              ///< For people. Empty where the run has no such thing.
    std::optional<double> number;  ///< The same in full, if it is a result.
  };

  explicit Comparison(const std::vector<RunView>& runs);

  /// Columns that line up in a terminal.
  std::string text() const;
  /// As RFC 4180 has it. Text that a spreadsheet would take for a formula starts with a quote.
  std::string csv() const;

  std::vector<std::string> headings;
  size_t first_setting = 0;  ///< Among the columns.
  std::vector<std::vector<Cell>> rows;
};

}  // namespace tutti
