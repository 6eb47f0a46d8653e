#include "io/data/words.h"

#include <fmt/core.h>

#include <algorithm>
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

std::string excerpt(std::string_view text) {
  constexpr size_t kMost = 40;
  size_t size = std::min(text.size(), kMost);
  while (size < text.size() && size > 0 && (text[size] & 0xC0) == 0x80) --size;
  std::string shown(text.substr(0, size));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, ' ');
  return fmt::format("'{}{}'", shown, size < text.size() ? "..." : "");
}

}  // namespace tutti
