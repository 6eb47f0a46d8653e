#include "io/data/jinja/runtime/text.h"

#include <unicode/locid.h>
#include <unicode/stringoptions.h>
#include <unicode/uchar.h>
#include <unicode/unistr.h>

#include <algorithm>

#include "io/data/jinja/runtime/budget.h"

namespace tutti::jinja {
namespace {

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

template <typename Change>
std::string with_case(std::string_view text, Change change) {
  if (text.size() > INT32_MAX / 4) fail("the text is too long to change its case");
  Budget::spend(4 + text.size() / 4);
  auto wide = icu::UnicodeString::fromUTF8({text.data(), static_cast<int32_t>(text.size())});
  change(wide, icu::Locale::getRoot());
  std::string result;
  return wide.toUTF8String(result);
}

}  // namespace

std::string_view take_first(std::string_view& text) {
  size_t size = 1;
  while (size < text.size() && continues_character(text[size])) ++size;
  const std::string_view character = text.substr(0, size);
  text.remove_prefix(size);
  return character;
}

std::string_view take_last(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && continues_character(text[start])) --start;
  const std::string_view character = text.substr(start);
  text.remove_suffix(character.size());
  return character;
}

char32_t code_point(std::string_view character) {
  const auto* bytes = reinterpret_cast<const uint8_t*>(character.data());
  size_t at = 0;
  UChar32 result = 0;
  U8_NEXT_OR_FFFD(bytes, at, character.size(), result);
  return result;
}

void append_code_point(std::string& out, char32_t character) {
  icu::UnicodeString(static_cast<UChar32>(character)).toUTF8String(out);
}

size_t count_characters(std::string_view text) {
  Budget::spend_on_scan(text.size());
  if (text.empty()) return 0;
  return text.size() - std::ranges::count_if(text.substr(1), continues_character);
}

size_t offset_of(std::string_view text, size_t index) {
  std::string_view rest = text;
  for (; index > 0 && !rest.empty(); --index) take_first(rest);
  Budget::spend_on_scan(text.size() - rest.size());
  return text.size() - rest.size();
}

bool is_space(char32_t character) {
  return (character >= 0x1C && character <= 0x1F) ||
         u_isUWhiteSpace(static_cast<UChar32>(character));
}

bool is_printable(char32_t character) {
  return character == ' ' ||
         !(U_GET_GC_MASK(static_cast<UChar32>(character)) & (U_GC_C_MASK | U_GC_Z_MASK));
}

std::string_view without_leading_space(std::string_view text) {
  for (auto rest = text; !rest.empty() && is_space(code_point(take_first(rest)));) {
    Budget::spend(1);
    text = rest;
  }
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  for (auto rest = text; !rest.empty() && is_space(code_point(take_last(rest)));) {
    Budget::spend(1);
    text = rest;
  }
  return text;
}

std::vector<std::string_view> split_lines(std::string_view text, bool keeps_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  Budget::spend(text.size());
  std::vector<std::string_view> lines;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t length = text.size() - rest.size();
    const char32_t character = code_point(take_first(rest));
    if (kBreaks.find(character) == kBreaks.npos) continue;
    if (character == '\r' && rest.starts_with('\n')) rest.remove_prefix(1);
    Budget::check_size(lines.size(), sizeof(std::string_view));
    lines.push_back(text.substr(0, keeps_ends ? text.size() - rest.size() : length));
    text = rest;
  }
  if (!text.empty()) lines.push_back(text);
  return lines;
}

std::string upper_case(std::string_view text) {
  return with_case(text, [](auto& wide, const auto& locale) { wide.toUpper(locale); });
}

std::string lower_case(std::string_view text) {
  return with_case(text, [](auto& wide, const auto& locale) { wide.toLower(locale); });
}

std::string capitalized(std::string_view text) {
  return with_case(text, [](auto& wide, const auto& locale) {
    wide.toTitle(nullptr, locale, U_TITLECASE_WHOLE_STRING | U_TITLECASE_NO_BREAK_ADJUSTMENT);
  });
}

void append(std::string& out, std::string_view text) {
  Budget::spend(1 + text.size() / 64);
  Budget::check_size(out.size() + text.size());
  out += text;
}

std::string repeated(std::string_view text, int64_t times) {
  if (text.empty() || times <= 0) return {};
  Budget::check_size(times, text.size());
  Budget::spend_on_scan(times);
  std::string result;
  result.reserve(text.size() * times);
  while (times-- > 0) result += text;
  return result;
}

void spend_on_search(std::string_view text, std::string_view needle) {
  if (needle.size() <= text.size()) {
    Budget::spend_on_scan((text.size() - needle.size() + 1) * (1 + needle.size() / 64));
  }
}

}  // namespace tutti::jinja
