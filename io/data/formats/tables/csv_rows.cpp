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
constexpr size_t kFirstRows = 1000;
constexpr int64_t kFirstBytes = int64_t{1} << 20;

/// RFC 4180, with blanks allowed around quotes. It takes a row a line at a time, since a cell in
/// quotes may have several. (libcsv would do, but conda-forge lacks it.)
class RowParser {
 public:
  enum class State : uint8_t { open, ended, malformed };

  RowParser(const Dialect& dialect, Cells& cells) : dialect_(dialect), cells_(cells) {
    cells_.clear();
  }

  State feed(std::string_view text) {
    for (const char letter : text) {
      const bool is_quote = letter == '"' && dialect_.has_quotes;
      if (place_ == Place::quoted) {
        if (is_quote) place_ = Place::after_quote;
        if (!is_quote) cell_ += letter;
      } else if (letter == dialect_.separator) {
        end_cell();
      } else if (letter == '\n' || letter == '\r') {
        return finish();
      } else if (!take(letter, is_quote)) {
        return State::malformed;
      }
    }
    return State::open;
  }

  State finish() {
    if (place_ == Place::quoted) return State::malformed;
    if (!std::exchange(has_ended_, true) && (place_ != Place::start || cells_.size() > 0))
      end_cell();
    return State::ended;
  }

 private:
  enum class Place : uint8_t { start, bare, quoted, after_quote, closed };

  /// A character outside quotes. Returns whether it may stand there.
  bool take(char letter, bool is_quote) {
    if (is_quote) {
      if (place_ == Place::start) cell_.clear();
      if (place_ == Place::after_quote) cell_ += letter;
      const Place before = std::exchange(place_, Place::quoted);
      return before == Place::start || before == Place::after_quote;
    }
    const bool is_blank = letter == ' ' || letter == '\t';
    if (place_ == Place::after_quote || place_ == Place::closed) {
      place_ = Place::closed;
      return is_blank;
    }
    if (!is_blank) place_ = Place::bare;
    cell_ += letter;
    return true;
  }

  void end_cell() {
    cells_.add(cell_);
    cell_.clear();
    place_ = Place::start;
  }

  const Dialect& dialect_;
  Cells& cells_;
  std::string cell_;
  Place place_ = Place::start;
  bool has_ended_ = false;
};

/// Whether a number such as 1,234 or 12.500 may be thousands, with the mark as their separator.
bool may_be_thousands(std::string_view cell, char mark) {
  if (cell.starts_with('-') || cell.starts_with('+')) cell.remove_prefix(1);
  const size_t place = cell.find(mark);
  return place >= 1 && place <= 3 && cell.size() == place + 4 && cell[0] != '0' &&
         cell.find_first_of("eE") == std::string_view::npos;
}

std::string names_in(const Cells& cells) {
  constexpr size_t kMost = 12;
  std::vector<std::string> names;
  for (size_t i = 0; i < std::min(cells.size(), kMost); ++i) names.push_back(excerpt(cells[i]));
  return fmt::format("{}{}", fmt::join(names, ", "), cells.size() > kMost ? ", ..." : "");
}

size_t count_filled(const Cells& cells) {
  size_t filled = 0;
  for (size_t i = 0; i < cells.size(); ++i) filled += cells[i].empty() ? 0 : 1;
  return filled;
}

}  // namespace

void TotalsWatch::see(const CsvRow& row) {
  size_t first = 0;
  while (first < row.cells.size() && row.cells[first].empty()) ++first;
  const std::string_view cell = row.cells[first];
  const auto words = {"total", "totals", "total:", "grand total", "sum", "all"};
  const bool is_total = std::ranges::any_of(words, [&](auto word) { return spells(cell, word); });
  count_ += is_total ? 1 : 0;
  latest_ = is_total ? std::optional(row.line) : std::nullopt;
}

void throw_stray_quote() {
  throw BadSample(
      "a quote is never closed, or stands within a cell; double it and put the cell in quotes, or "
      "set 'quotes: false' if quotes are plain text in this file");
}

std::optional<double> Dialect::number(std::string_view cell) const {
  if (!has_decimal_comma) return parse_number(cell);
  if (cell.find('.') != std::string_view::npos) return std::nullopt;
  std::string text(cell);
  std::ranges::replace(text, ',', '.');
  return parse_number(text);
}

std::string with_decimal_point(std::string_view cell) {
  std::string text(cell);
  if (Dialect{.has_decimal_comma = true}.number(cell)) std::ranges::replace(text, ',', '.');
  return text;
}

std::string_view Cells::operator[](size_t cell) const { return trimmed(with_blanks(cell)); }

std::string_view Cells::with_blanks(size_t cell) const {
  if (cell >= ends_.size()) return {};
  const size_t start = cell == 0 ? 0 : ends_[cell - 1];
  return {text_.data() + start, ends_[cell] - start};
}

size_t Cells::used() const {
  size_t count = size();
  while (count > 0 && (*this)[count - 1].empty()) --count;
  return count;
}

bool Cells::operator==(const Cells& other) const {
  for (size_t i = 0; i < size(); ++i) {
    if ((*this)[i] != other[i]) return false;
  }
  return size() == other.size();
}

void Cells::add(std::string_view cell) {
  if (std::ranges::find(cell, '\r') == cell.end()) {
    text_ += cell;
  } else {
    // A cell of several lines reads the same whichever system saved it.
    while (!cell.empty()) {
      text_ += take_line(cell);
      if (!cell.empty()) text_ += '\n';
    }
  }
  ends_.push_back(text_.size());
}

void Cells::clear() {
  text_.clear();
  ends_.clear();
}

void parse_cells(std::string_view row, const Dialect& dialect, Cells& cells) {
  RowParser parser(dialect, cells);
  if (parser.feed(row) == RowParser::State::malformed ||
      parser.finish() == RowParser::State::malformed) {
    throw_stray_quote();
  }
}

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
    } else if (cells.size() == 0 || (cells == layout.header && settings_["header"].flag())) {
      continue;
    }
    if (!visit({start, lines.position(), line, cells})) return;
  }
}

std::optional<CsvLayout> CsvFile::find_header(const Dialect& dialect,
                                              const std::vector<std::string>& wanted) const {
  const Setting& skipped = settings_["skip_lines"];
  CsvLayout layout{.dialect = dialect, .lines_before = skipped.is_null() ? 0 : skipped.integer()};
  const int64_t last_line = layout.lines_before + kMaxTitleLines;
  std::optional<CsvLayout> found;
  for_each_row(layout, [&](const CsvRow& row) {
    if (row.is_empty()) return true;
    if (!settings_["header"].flag()) {
      found = layout;
      for (size_t i = 1; i <= row.cells.size(); ++i) found->header.add(std::to_string(i));
      found->names = ColumnNames(found->header);
      return false;
    }
    // A title has a cell or two, even if a spreadsheet has padded it with empty ones. Without names
    // to go by, a row of data must not win over a header for a margin that has none.
    const size_t filled = found ? count_filled(found->header) : 0;
    const size_t own = count_filled(row.cells);
    if (own > (wanted.empty() && filled > 1 ? 2 * filled : filled)) {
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

bool CsvFile::has_decimal_comma(const CsvLayout& layout,
                                const std::vector<std::string>& columns) const {
  if (!settings_["decimal"].is("auto")) return settings_["decimal"].is("comma");
  int64_t votes_for_comma = 0;
  std::string doubtful;
  for (const std::string& name : columns) {
    const size_t i = layout.place_of(name);
    for (const Cells& row : layout.first_rows) {
      const bool has_comma = row[i].find(',') != std::string_view::npos;
      if (!has_comma && row[i].find('.') == std::string_view::npos) continue;
      if (!Dialect{.has_decimal_comma = has_comma}.number(row[i])) continue;
      if (!may_be_thousands(row[i], has_comma ? ',' : '.')) {
        votes_for_comma += has_comma ? 1 : -1;
      } else if (doubtful.empty() && (has_comma || layout.dialect.separator == ';')) {
        doubtful = row[i];
      }
    }
  }
  if (votes_for_comma == 0 && !doubtful.empty()) {
    throw InputError(fmt::format(
        "{}: {} may be a fraction or thousands; set 'decimal' to comma or point, and save numbers "
        "without separators of thousands",
        files_.path(file_).string(), excerpt(doubtful)));
  }
  return votes_for_comma > 0;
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
  std::optional<CsvLayout> layout = widest(wanted);
  if (!layout) layout = widest({});
  const std::string path = files_.path(file_).string();
  if (!layout) throw InputError(fmt::format("{} has no rows", path));
  for (size_t i = 0; i < layout->header.size(); ++i) {
    if (!unicode::is_valid(layout->header[i]))
      throw InputError(fmt::format("{}: its header is not UTF-8; save the file as UTF-8", path));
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
  return *layout;
}

}  // namespace tutti
