#include "io/data/formats/tables/csv_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "io/data/dataset/dataset.h"
#include "io/data/dataset/words.h"
#include "io/data/text/unicode.h"

namespace tutti {
namespace {

constexpr int64_t kMaxTitleLines = 50;
constexpr int64_t kFirstBytes = int64_t{1} << 20;

std::string names_in(const Cells& cells) {
  constexpr size_t kMost = 12;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(cells.size(), kMost); ++i) {
    if (!cells[i].empty()) names.push_back(excerpt(cells[i]));
  }
  return fmt::format("{}{}", fmt::join(names, ", "), cells.size() > kMost ? ", ..." : "");
}

size_t count_filled(const Cells& cells) {
  size_t filled = 0;
  for (size_t i = 0; i < cells.size(); ++i) filled += cells[i].empty() ? 0 : 1;
  return filled;
}

bool has_number(const Cells& cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (number_in_any_dialect(cells[i])) return true;
  }
  return false;
}

bool has_no_fraction(const Cells& cells) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (cells[i].find_first_of(".,") != std::string_view::npos) return false;
  }
  return true;
}

/// As pandas names the columns of an array.
bool counts_from_zero(const Cells& header) {
  for (size_t i = 0; i < header.size(); ++i) {
    if (header[i] != std::to_string(i)) return false;
  }
  return true;
}

/// Whether what was taken for the header is rather a title above this row. A title has a cell or
/// two, even if a spreadsheet has padded it with empty ones. A row of data must not win over a
/// header that leaves a column unnamed, as pandas does its index, though a cell may spell a name.
bool is_title_above(const Cells& header, const Cells& row, bool has_names_to_go_by) {
  const size_t filled = count_filled(header);
  const bool lies_under = row.used() <= header.used();
  if (lies_under && has_number(row)) return false;
  const bool may_be_data = !has_names_to_go_by || lies_under || has_number(row);
  return count_filled(row) > (may_be_data && filled > 1 ? 2 * filled : filled);
}

}  // namespace

ColumnNames::ColumnNames(const Cells& header) {
  for (size_t i = 0; i < header.size(); ++i) {
    exact_[std::string(header[i])].push_back(i);
    folded_[unicode::folded(header[i])].push_back(i);
  }
}

std::span<const size_t> ColumnNames::find(std::string_view name) const {
  if (const auto found = exact_.find(name); found != exact_.end()) return found->second;
  const auto found = folded_.find(unicode::folded(name));
  return found == folded_.end() ? std::span<const size_t>() : found->second;
}

char digit_of(const ColumnTraits& traits) {
  return static_cast<char>('0' + (traits.is_index ? 1 : 0) + (traits.has_texts ? 2 : 0) +
                           (traits.has_numbers ? 4 : 0) + (traits.is_category ? 8 : 0));
}

ColumnTraits CsvLayout::traits_of(size_t place) const {
  const int bits = place < traits.size() ? traits[place] - '0' : 0;
  return {.is_index = (bits & 1) != 0,
          .has_texts = (bits & 2) != 0,
          .has_numbers = (bits & 4) != 0,
          .is_category = (bits & 8) != 0};
}

void CsvFile::for_each_row(const CsvLayout& layout,
                           const std::function<bool(const CsvRow&)>& visit) const {
  using State = RowParser::State;
  LineReader lines(files_, file_, settings_["path"]);
  while (lines.number() < layout.lines_before && lines.next()) {
  }
  Cells cells;
  while (std::optional<std::string_view> text = lines.next()) {
    const int64_t start = lines.position() - std::ssize(*text);
    const int64_t line = lines.number();
    RowParser parser(layout.dialect, cells);
    State state = parser.feed(*text);
    while (state == State::open && lines.position() - start < LineReader::kMaxLineBytes) {
      text = lines.next();
      state = text ? parser.feed(*text) : parser.finish();
    }
    if (state != State::ended) {
      cells.clear();
    } else if (cells.size() == 0 || (cells.size() > 1 && cells.repeat(layout.own_header) &&
                                     settings_["header"].flag() && !layout.may_equal_header)) {
      continue;
    }
    add_keys(layout.dialect, cells);
    const std::optional<int64_t> number = is_converted_ ? as_class_number(cells[0]) : std::nullopt;
    if (!visit({start, lines.position(), number.value_or(line), cells})) return;
  }
}

std::optional<CsvLayout> CsvFile::find_header(const Dialect& dialect,
                                              const std::vector<std::string>& wanted) const {
  const Setting& skipped = settings_["skip_lines"];
  CsvLayout layout{.dialect = dialect, .lines_before = skipped.is_null() ? 0 : skipped.integer()};
  const int64_t last_line = layout.lines_before + kMaxTitleLines;
  std::optional<CsvLayout> found;
  for_each_row(layout, [&](const CsvRow& row) {
    if (row.is_empty() || (row.cells.size() == 0 && settings_["header"].flag())) return true;
    if (!settings_["header"].flag()) {
      found = layout;
      for (size_t i = 1; i <= row.cells.size(); ++i) found->header.add(std::to_string(i));
      found->names = ColumnNames(found->header);
      return false;
    }
    if (!found || is_title_above(found->header, row.cells, !wanted.empty())) {
      CsvLayout candidate{.dialect = dialect,
                          .header = row.cells,
                          .lines_before = row.line,
                          .names = ColumnNames(row.cells)};
      for (size_t i = 0; i < row.cells.size(); ++i)
        candidate.lines_before += std::ranges::count(row.cells[i], '\n');
      const auto lacks = [&](const std::string& name) {
        return candidate.names.find(name).empty();
      };
      if (std::ranges::none_of(wanted, lacks)) found = std::move(candidate);
    }
    return skipped.is_null() && row.line < last_line;
  });
  return found;
}

std::string CsvFile::find_number_format(CsvLayout& layout, const std::vector<std::string>& columns,
                                        std::string_view usual) const {
  Dialect& dialect = layout.dialect;
  dialect.has_decimal_comma = settings_["decimal"].is("comma");
  dialect.has_thousands = true;
  if (!settings_["decimal"].is("auto")) return {};
  const auto has = [](std::string_view text, char mark) { return text.find(mark) != text.npos; };
  // Among commas or tabs, 1.234 is a fraction, unless the other file had points for thousands.
  const bool doubts_points = dialect.separator == ';' || (usual == ",." && !is_converted_);
  int64_t points = 0;
  int64_t commas = 0;
  std::string marks;
  std::string doubtful;
  std::vector<size_t> places;
  for (const std::string& name : columns) places.push_back(layout.place_of(name));
  const auto look_at = [&](const Cells& row) {
    for (const size_t i : places) {
      if (row[i].find_first_of(".,") == std::string_view::npos) continue;
      const std::optional<double> with_point = Dialect{.has_thousands = true}.number(row[i]);
      const std::optional<double> with_comma =
          Dialect{.has_decimal_comma = true, .has_thousands = true}.number(row[i]);
      if (with_point == with_comma) continue;
      for (const char mark : {'.', ','}) {
        if (has(row[i], mark) && !has(marks, mark)) marks += mark;
      }
      if (!with_point || !with_comma) {
        ++(with_point ? points : commas);
      } else if (doubtful.empty() && (has(row[i], ',') || doubts_points)) {
        doubtful = row[i];
      }
    }
  };
  std::ranges::for_each(layout.first_rows, look_at);
  // A sorted file may begin with small whole numbers, and have 1.234 only much later.
  if (marks.empty() && doubts_points && !places.empty() && version_ > 1) {
    for_each_row(layout, [&](const CsvRow& row) {
      look_at(row.cells);
      return points == commas;
    });
  }
  if (points == commas && !doubtful.empty()) {
    // A mark means what it did in the other file, if that had it.
    const bool is_settled = points == 0 && (dialect.separator == ';' || has(marks, ',')) &&
                            std::ranges::all_of(marks, [&](char mark) { return has(usual, mark); });
    if (!is_settled) {
      throw InputError(
          fmt::format("{}: {} may be a fraction or thousands; set 'decimal' to comma or point",
                      files_.path(file_).string(), excerpt(doubtful)));
    }
    ++(usual.starts_with(',') ? commas : points);
  }
  dialect.has_decimal_comma = commas > points;
  dialect.has_thousands = (points == 0) != (commas == 0);
  if (!dialect.has_thousands || (!has(marks, ',') && dialect.separator != ';')) return {};
  const std::string both = dialect.has_decimal_comma ? ",." : ".,";
  return has(marks, both[1]) ? both : both.substr(0, 1);
}

std::optional<DateOrder> CsvFile::find_date_order(const CsvLayout& layout,
                                                  const std::vector<std::string>& columns,
                                                  std::optional<DateOrder> usual) const {
  if (const std::optional<DateOrder> given = date_order_named(settings_["date_order"].text()))
    return given;
  DateOrderFinder finder;
  const auto add = [&](const Cells& row) {
    for (const std::string& name : columns) finder.add(row[layout.place_of(name)]);
    return !finder.is_certain();
  };
  if (!columns.empty()) for_each_row(layout, [&](const CsvRow& row) { return add(row.cells); });
  if (finder.is_certain()) return finder.order();
  if (usual && finder.admits(*usual)) return usual;
  if (finder.doubt().empty()) return std::nullopt;
  throw InputError(
      fmt::format("{}: {}", files_.path(file_).string(), problem_of_date_order(finder.doubt())));
}

void CsvFile::add_key_columns(CsvLayout& layout) const {
  layout.own_header = layout.header;
  layout.dialect.own_cells = layout.header.used();
  std::vector<std::string> names;
  for (const auto& [name, value] : partition_) {
    const auto is_it = [&](size_t place) { return layout.header[place] == name; };
    if (std::ranges::any_of(layout.names.find(name), is_it)) continue;
    names.push_back(name);
    layout.dialect.keys.push_back(value);
  }
  if (names.empty()) return;
  layout.header.insert(layout.dialect.own_cells, names);
  layout.names = ColumnNames(layout.header);
}

CsvLayout CsvFile::find_layout(const std::vector<std::string>& wanted) const {
  const Setting& given = settings_["separator"];
  std::string separators = given.is_null() ? ",\t;|" : given.text();
  if (given.is("tab") || given.is("\\t")) separators = "\t";
  if (!given.is_null() && separators.size() != 1)
    given.reject("give one character, or the word tab");
  const auto widest = [&](const std::vector<std::string>& names) {
    std::optional<CsvLayout> best;
    for (const char separator : separators) {
      auto found = find_header({separator, settings_["quotes"].flag()}, names);
      if (found && (!best || found->header.size() > best->header.size())) best = std::move(found);
    }
    return best;
  };
  std::vector<std::string> in_header = wanted;
  for (const auto& key : partition_) std::erase(in_header, key.first);
  std::optional<CsvLayout> layout = widest(in_header);
  if (!layout) layout = widest({});
  const std::string path = files_.path(file_).string();
  if (!layout) throw InputError(fmt::format("{} has no rows", path));
  add_key_columns(*layout);
  if (is_converted_)
    layout->traits = trimmed(LineReader(files_, file_, settings_["path"]).next().value_or(""));
  for (size_t i = 0; i < layout->header.size(); ++i) {
    if (!unicode::is_valid(layout->header[i]))
      throw InputError(
          fmt::format("{}: its header is not UTF-8; set 'encoding', as to windows-1252", path));
  }
  for (const std::string& name : wanted) {
    if (!layout->names.find(name).empty()) continue;
    throw InputError(fmt::format(
        "{} has no column {}, but {}; check the name, or if the file has no header, set 'header: "
        "false' and give columns by their numbers from 1",
        path, excerpt(name), names_in(layout->header)));
  }
  for_each_row(*layout, [&](const CsvRow& row) {
    if (row.is_empty()) return true;
    layout->first_rows.push_back(row.cells);
    return layout->first_rows.size() < kFirstRows && row.end - files_.start(file_) < kFirstBytes;
  });
  layout->may_equal_header = version_ > 1 && counts_from_zero(layout->own_header) &&
                             std::ranges::all_of(layout->first_rows, has_no_fraction);
  return *layout;
}

}  // namespace tutti
