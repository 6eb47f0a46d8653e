#include "launch/experiments/comparison.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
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

std::set<std::string> differing_keys(const std::vector<RunView>& runs) {
  std::set<std::string> keys;
  for (const RunView& run : runs) {
    for (const auto& entry : run.settings) {
      const auto differs = [&](const RunView& other) {
        const auto found = other.settings.find(entry.first);
        return found == other.settings.end() ? !other.settings.empty()
                                             : found->second != entry.second;
      };
      const std::string section = entry.first.substr(0, entry.first.find('.'));
      if (section != "output" && section != "sweep" && std::ranges::any_of(runs, differs))
        keys.insert(entry.first);
    }
  }
  return keys;
}

/// Without what would move a terminal's cursor.
std::string printable(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, ' ');
  return text;
}

std::string csv_field(std::string text) {
  double number = 0;
  const char* end = text.data() + text.size();
  const bool is_number = std::from_chars(text.data(), end, number).ptr == end;
  if (!is_number && text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",;\"\r\n") == std::string::npos) return text;
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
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
    for (const std::string& key : keys)
      row.push_back({run.settings.contains(key) ? run.settings.at(key) : ""});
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
