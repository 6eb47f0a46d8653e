#pragma once

// The short texts in users' files: cells, labels and numbers.

#include <optional>
#include <string>
#include <string_view>

namespace tutti {

std::string_view trimmed(std::string_view text);
/// Whether a text is a word of small ASCII letters, in either case.
bool spells(std::string_view text, std::string_view word);
/// The number that a whole text spells, if it is finite in float32.
std::optional<double> parse_number(std::string_view text);
/// A user's text for a message: in quotes, on one line, and cut if it is long.
std::string excerpt(std::string_view text);

}  // namespace tutti
