#pragma once

// One row of a CSV file as cells, and the numbers that they spell.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "io/data/dataset/calendar.h"

namespace tutti {

struct Dialect {
  char separator = ',';
  bool has_quotes = true;
  bool has_decimal_comma = false;
  /// Whether the decimal separator is so certain that any other one separates thousands.
  bool has_thousands = false;
  DateOrder date_order = DateOrder::dmy;
  /// Whether CR and CR LF within a cell stay as they are, as in pandas, or become LF.
  bool keeps_line_ends = false;
  /// The values of the file's partition, which each row gets after its `own_cells`.
  std::vector<std::string> keys;
  size_t own_cells = 0;

  /// The number that a cell spells.
  std::optional<double> number(std::string_view cell) const;
};

/// The number that a cell spells in any dialect.
std::optional<double> number_in_any_dialect(std::string_view cell);
/// A cell that spells a number with a decimal comma, with a point. Any other stays as it is.
std::string with_decimal_point(std::string_view cell);

/// One row's cells, without their quotes.
class Cells {
 public:
  size_t size() const { return ends_.size(); }
  /// Without the blanks around it. One past the last is empty.
  std::string_view operator[](size_t cell) const;
  std::string_view with_blanks(size_t cell) const;
  /// How many there are up to the last that is not empty.
  size_t used() const;
  void add(std::string_view cell);
  void insert(size_t place, std::span<const std::string> cells);
  void clear();
  /// Whether they are a header again, which has LF for each line end in a name.
  bool repeat(const Cells& header) const;

 private:
  std::string text_;
  std::vector<uint32_t> ends_;
};

/// Throws a `BadSample` if the text is not one row.
void parse_cells(std::string_view row, const Dialect& dialect, Cells& cells);

/// RFC 4180, with blanks allowed around quotes. It takes a row a line at a time, since a cell in
/// quotes may have several. (libcsv would do, but conda-forge lacks it.)
class RowParser {
 public:
  enum class State : uint8_t { open, ended, malformed };

  RowParser(const Dialect& dialect, Cells& cells) : dialect_(dialect), cells_(cells) {
    cells_.clear();
  }

  State feed(std::string_view text);
  State finish();

 private:
  enum class Place : uint8_t { start, bare, quoted, after_quote, closed };

  /// A character outside quotes. Returns whether it may stand there.
  bool take(char letter, bool is_quote);
  void end_cell();

  const Dialect& dialect_;
  Cells& cells_;
  std::string cell_;
  Place place_ = Place::start;
  bool has_ended_ = false;
};

/// Adds the values of the file's partition. A row that is empty, too short or too long stays so.
void add_keys(const Dialect& dialect, Cells& cells);

/// Throws the `BadSample` for a row with a stray quote.
[[noreturn]] void throw_stray_quote();

}  // namespace tutti
