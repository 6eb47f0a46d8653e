#include "io/data/text/unicode.h"

#include <fmt/core.h>
#include <unicode/brkiter.h>
#include <unicode/bytestream.h>
#include <unicode/normalizer2.h>
#include <unicode/regex.h>
#include <unicode/uchar.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <array>

#include "core/base/error.h"
#include "io/data/dataset/dataset.h"
#include "io/data/dataset/words.h"

namespace tutti::unicode {
namespace {

icu::StringPiece piece_of(std::string_view text) {
  return {text.data(), static_cast<int32_t>(text.size())};
}

/// Negative where the bytes are not UTF-8.
UChar32 take(std::string_view& text) {
  int32_t used = 0;
  UChar32 character = 0;
  U8_NEXT(text.data(), used, static_cast<int32_t>(std::min<size_t>(text.size(), 4)), character);
  text.remove_prefix(used);
  return character;
}

bool is_in(char32_t character, uint32_t categories) {
  return (U_GET_GC_MASK(static_cast<UChar32>(character)) & categories) != 0;
}

std::string_view last_character(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && U8_IS_TRAIL(text[start])) --start;
  return text.substr(start);
}

}  // namespace

bool is_valid(std::string_view text) {
  while (!text.empty()) {
    if (take(text) < 0) return false;
  }
  return true;
}

char32_t take_character(std::string_view& text) {
  const UChar32 character = take(text);
  return character < 0 ? U'\uFFFD' : character;
}

std::string_view take_bytes_of_character(std::string_view& text) {
  const std::string_view before = text;
  take(text);
  return before.substr(0, before.size() - text.size());
}

void for_each_grapheme(std::string_view text, const std::function<void(std::string_view)>& visit) {
  if (std::ranges::all_of(text, [](char byte) { return U8_IS_SINGLE(byte) && byte != '\r'; })) {
    for (size_t i = 0; i < text.size(); ++i) visit(text.substr(i, 1));
    return;
  }
  UErrorCode status = U_ZERO_ERROR;
  thread_local const std::unique_ptr<icu::BreakIterator> breaks(
      icu::BreakIterator::createCharacterInstance(icu::Locale::getRoot(), status));
  const icu::LocalUTextPointer input(
      utext_openUTF8(nullptr, text.data(), static_cast<int64_t>(text.size()), &status));
  if (breaks == nullptr || U_FAILURE(status)) throw Error("cannot cut text into characters");
  breaks->setText(input.getAlias(), status);
  for (int32_t start = 0, end = breaks->next(); end != icu::BreakIterator::DONE;
       start = std::exchange(end, breaks->next())) {
    visit(text.substr(start, end - start));
  }
}

void append(std::string& text, char32_t character) {
  std::array<char, U8_MAX_LENGTH> bytes{};
  size_t size = 0;
  U8_APPEND_UNSAFE(bytes.data(), size, character);
  text.append(bytes.data(), size);
}

std::string mended(std::string_view text) {
  std::string valid;
  return icu::UnicodeString::fromUTF8(piece_of(text)).toUTF8String(valid);
}

std::string normalized(std::string_view text, Form form) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* normalizer = icu::Normalizer2::getInstance(
      nullptr, form >= Form::nfkc ? "nfkc" : "nfc",
      form == Form::nfc || form == Form::nfkc ? UNORM2_COMPOSE : UNORM2_DECOMPOSE, status);
  std::string result;
  icu::StringByteSink<std::string> sink(&result);
  if (normalizer != nullptr) normalizer->normalizeUTF8(0, piece_of(text), sink, nullptr, status);
  if (U_FAILURE(status)) throw Error(fmt::format("cannot normalize text: {}", u_errorName(status)));
  return result;
}

std::string lower_case(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const char32_t character = take_character(text);
    append(result, u_tolower(static_cast<UChar32>(character)));
    // The one capital whose lower case is two characters.
    if (character == U'\u0130') append(result, U'\u0307');
  }
  return result;
}

std::string unescaped(std::string_view text) {
  std::string plain;
  return icu::UnicodeString::fromUTF8(text).unescape().toUTF8String(plain);
}

std::string folded(std::string_view word) {
  const std::string plain = lower_case(normalized(word, Form::nfkc));
  std::string_view core = trimmed(plain);
  if (core.size() > 1 && core.ends_with('.')) core.remove_suffix(1);
  return std::string(core);
}

std::string_view without_leading_space(std::string_view text) {
  for (std::string_view rest = text; !rest.empty() && is_space(take_character(rest));) text = rest;
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (!text.empty() && without_leading_space(last_character(text)).empty())
    text.remove_suffix(last_character(text).size());
  return text;
}

bool begins_in_word(std::string_view text) {
  if (text.empty()) return false;
  const char32_t character = take_character(text);
  return u_isUAlphabetic(static_cast<UChar32>(character)) != 0 ||
         is_in(character, U_GC_M_MASK | U_GC_ND_MASK | U_GC_PC_MASK);
}

bool ends_in_word(std::string_view text) {
  return !text.empty() && begins_in_word(last_character(text));
}

bool is_space(char32_t character) { return u_isUWhiteSpace(static_cast<UChar32>(character)) != 0; }

bool is_invisible(char32_t character) {
  return is_in(character, U_GC_CC_MASK | U_GC_CF_MASK | U_GC_CO_MASK);
}

bool is_mark(char32_t character) { return is_in(character, U_GC_M_MASK); }

bool is_nonspacing_mark(char32_t character) { return is_in(character, U_GC_MN_MASK); }

struct Pattern::Compiled {
  std::unique_ptr<icu::RegexPattern> pattern;
};

Pattern::Pattern(std::string_view expression) {
  UErrorCode status = U_ZERO_ERROR;
  compiled_ = std::make_shared<Compiled>(Compiled{std::unique_ptr<icu::RegexPattern>(
      icu::RegexPattern::compile(icu::UnicodeString::fromUTF8(piece_of(expression)),
                                 UREGEX_MULTILINE | UREGEX_UNIX_LINES, status))});
  if (U_FAILURE(status))
    throw InputError(fmt::format("a regular expression is not valid ({})", u_errorName(status)));
}

Pattern Pattern::literal(std::string_view text) {
  std::string expression;
  while (!text.empty())
    expression += fmt::format("\\x{{{:x}}}", static_cast<uint32_t>(take_character(text)));
  return Pattern(expression);
}

void Pattern::split(std::string_view text,
                    const std::function<void(std::string_view, bool)>& visit) const {
  constexpr int32_t kMostSteps = 10'000;  // Some seconds of backtracking.
  UErrorCode status = U_ZERO_ERROR;
  const icu::LocalUTextPointer input(
      utext_openUTF8(nullptr, text.data(), static_cast<int64_t>(text.size()), &status));
  const std::unique_ptr<icu::RegexMatcher> matcher(compiled_->pattern->matcher(status));
  if (matcher == nullptr) throw std::bad_alloc();
  matcher->setTimeLimit(kMostSteps, status);
  matcher->reset(input.getAlias());
  size_t done = 0;
  for (bool is_first = true; !text.empty() && matcher->find(status) != 0; is_first = false) {
    const auto start = static_cast<size_t>(matcher->start64(status));
    const auto end = static_cast<size_t>(matcher->end64(status));
    if (start > done) visit(text.substr(done, start - done), false);
    if (end > done || is_first) visit(text.substr(start, end - start), true);
    done = end;
  }
  if (U_FAILURE(status))
    throw BadSample(fmt::format("the tokenizer cannot split the text ({})", u_errorName(status)));
  if (done < text.size()) visit(text.substr(done), false);
}

}  // namespace tutti::unicode
