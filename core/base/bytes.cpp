#include "core/base/bytes.h"

#include <fmt/format.h>

#include <cctype>
#include <cmath>
#include <regex>

namespace tutti {

std::string format_bytes(int64_t bytes) {
  auto amount = static_cast<double>(bytes);
  if (amount < 1024) return fmt::format("{} B", bytes);
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    amount /= 1024;
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
  }
  return fmt::format("{:.1f} TiB", amount / 1024);
}

std::optional<int64_t> parse_bytes(std::string_view text) {
  static const std::regex pattern(R"((\d{1,6}(?:\.\d{1,6})?) ?([kmgt])(i?b)?)", std::regex::icase);
  std::cmatch parts;
  if (!std::regex_match(text.begin(), text.end(), parts, pattern)) return std::nullopt;
  const auto power =
      std::string_view("kmgt").find(static_cast<char>(std::tolower(*parts[2].first))) + 1;
  const int64_t bytes =
      std::llround(std::stod(parts[1]) * std::pow(parts[3].length() == 1 ? 1000 : 1024, power));
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

}  // namespace tutti
