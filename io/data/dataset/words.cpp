#include "io/data/dataset/words.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>

namespace tutti {

std::string_view trimmed(std::string_view text) {
  const auto is_blank = [](char c) { return c == ' ' || c == '\t' || c == '\r' || c == '\n'; };
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

bool spells(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, {}, [](unsigned char c) { return std::tolower(c); });
}

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const char* const first = text.data();
  const char* const end = first + text.size();
  // Short whole numbers are the commonest, and far quicker to read as such.
  int32_t whole = 0;
  if (const auto read = std::from_chars(first, end, whole);
      read.ptr == end && read.ec == std::errc()) {
    return whole;
  }
  double number = 0;
  const auto read = std::from_chars(first, end, number);
  if (read.ptr != end || read.ec != std::errc() ||
      !(std::abs(number) <= std::numeric_limits<float>::max())) {
    return std::nullopt;
  }
  return number;
}

std::string canonical(std::string_view text) {
  const std::optional<double> number = parse_number(text);
  if (constexpr std::string_view kMidnight = " 00:00:00"; text.ends_with(kMidnight))
    text.remove_suffix(kMidnight.size());
  if (!number) return std::string(text);
  if (*number == 0) return "0";
  if (text.find_first_of("eE") != std::string_view::npos) {
    // Fixed notation, with the fewest digits that give the number back.
    std::array<char, 400> digits{};
    return {digits.begin(),
            std::to_chars(digits.begin(), digits.end(), *number, std::chars_format::fixed).ptr};
  }
  // The digits are kept as text, since float64 would take two long codes for one.
  text.remove_prefix(text.find_first_not_of("+-0"));
  if (text.find('.') != std::string_view::npos)
    text = text.substr(0, text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.remove_suffix(1);
  return fmt::format("{}{}{}", *number < 0 ? "-" : "", text.starts_with('.') ? "0" : "", text);
}

bool lists_numbers(std::string_view text) {
  constexpr std::string_view kSeparators = " \t\r\n,;|[]()";
  int count = 0;
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(kSeparators), text.size()));
    if (text.empty()) return count > 1;
    const std::string_view word = text.substr(0, text.find_first_of(kSeparators));
    if (!parse_number(word)) return false;
    text.remove_prefix(word.size());
    ++count;
  }
}

std::string in_quotes(std::string_view text) {
  std::string quoted = "\"";
  for (const char letter : text) quoted.append(letter == '"' ? 2 : 1, letter);
  return quoted + '"';
}

std::string csv_field(std::string text) {
  if (text.find_first_of("=+-@\t\r") == 0 && !parse_number(text)) text.insert(0, "'");
  return verbatim_csv_field(std::move(text));
}

std::string verbatim_csv_field(std::string text) {
  return text.find_first_of(",;\"\r\n") == std::string::npos ? std::move(text) : in_quotes(text);
}

std::string excerpt(std::string_view text) {
  constexpr size_t kMost = 40;
  size_t size = std::min(text.size(), kMost);
  while (size < text.size() && size > 0 && (text[size] & 0xC0) == 0x80) --size;
  std::string shown(text.substr(0, size));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("'{}{}'", shown, size < text.size() ? "..." : "");
}

}  // namespace tutti
