#include "launch/experiments/comparison.h"
#include "io/data/dataset/words.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

namespace tutti {
namespace {

using Cell = Comparison::Cell;

Cell number_cell(std::optional<double> number) {
  if (!number) return {};
  const bool is_whole = std::abs(*number) >= 1000 && std::abs(*number) < 1e15;
  return {is_whole ? fmt::format("{:.0f}", *number) : fmt::format("{:.4g}", *number), number};
}

/// Headings with their curves: the loss and each metric that any run has evaluated.
std::vector<std::pair<std::string, std::string>> result_columns(const std::vector<RunView>& runs) {
  std::set<std::string> evaluated;
  for (const RunView& run : runs) {
    for (const auto& [curve, points] : run.history.curves) {
      if (curve.starts_with("eval/") && is_measure(curve)) evaluated.insert(curve);
    }
  }
  std::vector<std::pair<std::string, std::string>> columns;
  columns.reserve(evaluated.size());
  for (const std::string& curve : evaluated) columns.emplace_back(curve, curve);
  columns.emplace_back("train/loss", "train/loss");
  for (const std::string key : {"step", "seconds", "samples_per_second"})
    columns.emplace_back(key, "train/" + key);
  return columns;
}

}  // namespace

Comparison::Comparison(const std::vector<RunView>& runs) : headings{"run", "state"} {
  const auto results = result_columns(runs);
  const std::set<std::string> keys = differing_keys(runs);
  for (const auto& [heading, curve] : results) headings.push_back(heading);
  headings.insert(headings.end(), {"ranks", "exported_step"});
  first_setting = headings.size();
  headings.insert(headings.end(), keys.begin(), keys.end());
  for (const RunView& run : runs) {
    std::vector<Cell>& row = rows.emplace_back(std::vector<Cell>{{run.name}, {run.state}});
    for (const auto& [heading, curve] : results) row.push_back(number_cell(run.value(curve)));
    const std::optional<Environment>& environment = run.history.environment;
    row.push_back(environment ? number_cell(environment->hosts.size()) : Cell{});
    row.push_back(number_cell(run.exported_step()));
    for (const std::string& key : keys) row.push_back({run.setting(key)});
  }
}

std::string Comparison::text() const {
  std::vector<std::string> lines(rows.size() + 1);
  for (size_t column = 0; column < headings.size(); ++column) {
    std::vector<std::string> cells{printable(headings[column])};
    for (const std::vector<Cell>& row : rows) cells.push_back(printable(row[column].text));
    const size_t width = std::ranges::max(cells, {}, &std::string::size).size();
    const bool is_result = column >= 2 && column < first_setting;
    for (size_t i = 0; i < lines.size(); ++i)
      lines[i] += fmt::format(fmt::runtime(is_result ? "{:>{}}  " : "{:<{}}  "), cells[i], width);
  }
  for (std::string& line : lines) line.erase(line.find_last_not_of(' ') + 1);
  return fmt::format("{}\n", fmt::join(lines, "\n"));
}

std::string Comparison::csv() const {
  std::vector<std::string> fields(headings.size());
  std::ranges::transform(headings, fields.begin(), csv_field);
  std::string text = fmt::format("{}\r\n", fmt::join(fields, ","));
  for (const std::vector<Cell>& row : rows) {
    std::ranges::transform(row, fields.begin(), [](const Cell& cell) {
      return cell.number ? fmt::to_string(*cell.number) : csv_field(cell.text);
    });
    text += fmt::format("{}\r\n", fmt::join(fields, ","));
  }
  return text;
}

}  // namespace tutti
