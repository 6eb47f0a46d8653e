#pragma once

// The short texts in users' files: cells, labels and numbers.

#include <optional>
#include <string>
#include <string_view>

namespace tutti {

std::string_view trimmed(std::string_view text);
/// Whether a text is a word of lower-case ASCII letters, in either case.
bool spells(std::string_view text, std::string_view word);
/// The number that a whole text spells, if it is finite in float32.
std::optional<double> parse_number(std::string_view text);
/// One spelling for all texts that spell the same number, as 1, +1, 01, 1.0 and 1e0 do, and for a
/// day with or without its midnight. Any other text stays as it is.
std::string canonical(std::string_view text);
/// Whether a text is a list of two or more numbers, such as "0 1 0 1" or "[3, 7]".
bool lists_numbers(std::string_view text);
/// As RFC 4180 quotes a cell.
std::string in_quotes(std::string_view text);
/// A cell of a CSV file. Text that a spreadsheet would take for a formula starts with a quote.
std::string csv_field(std::string text);
/// The same with no guard against spreadsheets.
std::string verbatim_csv_field(std::string text);
/// A user's text for a message: in quotes, on one line, and cut if it is long.
std::string excerpt(std::string_view text);

}  // namespace tutti
