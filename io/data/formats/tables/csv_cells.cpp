#include "io/data/formats/tables/csv_cells.h"

#include <algorithm>
#include <utility>

#include "io/data/dataset/dataset.h"
#include "io/data/dataset/words.h"
#include "io/data/sources/streamed_files.h"

namespace tutti {
namespace {

std::string with_line_feeds(std::string_view cell) {
  std::string text;
  while (!cell.empty()) {
    text += take_line(cell);
    if (!cell.empty()) text += '\n';
  }
  return text;
}

/// The digits of a whole part such as 1,234,567 or 12'345, or India's 1,23,456. Nothing unless one
/// separator divides it so.
std::optional<std::string> without_thousands(std::string_view whole, std::string_view mark) {
  const size_t first = whole.find_first_not_of("0123456789");
  if (first == 0 || first > 3 || whole[0] == '0') return std::nullopt;
  const auto marks = {mark,
                      std::string_view("'"),
                      std::string_view(" "),
                      std::string_view("\u00A0"),
                      std::string_view("\u202F"),
                      std::string_view("\u2019")};
  const auto* own = std::ranges::find_if(
      marks, [&](std::string_view one) { return whole.substr(first).starts_with(one); });
  if (own == marks.end()) return std::nullopt;
  std::string digits(whole.substr(0, first));
  for (whole.remove_prefix(first); whole.starts_with(*own);) {
    whole.remove_prefix(own->size());
    const std::string_view group = whole.substr(0, whole.find_first_not_of("0123456789"));
    whole.remove_prefix(group.size());
    if (group.size() != 3 && (group.size() != 2 || whole.empty() || *own != ","))
      return std::nullopt;
    digits += group;
  }
  return whole.empty() ? std::optional(digits) : std::nullopt;
}

}  // namespace

RowParser::State RowParser::feed(std::string_view text) {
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

RowParser::State RowParser::finish() {
  if (place_ == Place::quoted) return State::malformed;
  if (!std::exchange(has_ended_, true) && (place_ != Place::start || cells_.size() > 0)) end_cell();
  return State::ended;
}

bool RowParser::take(char letter, bool is_quote) {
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

void RowParser::end_cell() {
  if (!dialect_.keeps_line_ends && cell_.find('\r') != std::string::npos)
    cell_ = with_line_feeds(cell_);
  cells_.add(cell_);
  cell_.clear();
  place_ = Place::start;
}

void add_keys(const Dialect& dialect, Cells& cells) {
  if (!dialect.keys.empty() && cells.size() >= dialect.own_cells && cells.used() > 0)
    cells.insert(dialect.own_cells, dialect.keys);
}

void throw_stray_quote() {
  throw BadSample(
      "a quote is never closed, or stands within a cell; double it and put the cell in quotes, or "
      "set 'quotes: false' if quotes are plain text in this file");
}

std::optional<double> Dialect::number(std::string_view cell) const {
  if (!has_decimal_comma) {
    if (const std::optional<double> plain = parse_number(cell); plain || !has_thousands)
      return plain;
  }
  std::string text(cell);
  const size_t first = std::min(text.find_first_not_of("+-"), text.size());
  const size_t size = std::min(text.find(has_decimal_comma ? ',' : '.'), text.size()) - first;
  if (const auto digits =
          without_thousands(cell.substr(first, size), has_decimal_comma ? "." : ",");
      digits && has_thousands)
    text.replace(first, size, *digits);
  if (!has_decimal_comma) return parse_number(text);
  if (text.find('.') != std::string::npos) return std::nullopt;
  std::ranges::replace(text, ',', '.');
  return parse_number(text);
}

std::optional<double> number_in_any_dialect(std::string_view cell) {
  const std::optional<double> number = Dialect{.has_thousands = true}.number(cell);
  return number ? number : Dialect{.has_decimal_comma = true, .has_thousands = true}.number(cell);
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

bool Cells::repeat(const Cells& header) const {
  for (size_t i = 0; i < size(); ++i) {
    const std::string_view cell = (*this)[i];
    const bool has_returns = cell.find('\r') != std::string_view::npos;
    if (has_returns ? with_line_feeds(cell) != header[i] : cell != header[i]) return false;
  }
  return size() == header.size();
}

void Cells::add(std::string_view cell) {
  text_ += cell;
  ends_.push_back(text_.size());
}

void Cells::insert(size_t place, std::span<const std::string> cells) {
  for (const std::string& cell : cells) {
    const uint32_t start = place == 0 ? 0 : ends_[place - 1];
    text_.insert(start, cell);
    ends_.insert(ends_.begin() + static_cast<ptrdiff_t>(place), start);
    for (size_t i = place++; i < ends_.size(); ++i) ends_[i] += cell.size();
  }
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
  add_keys(dialect, cells);
}

}  // namespace tutti
