#pragma once

// The little of ICU that text needs. All strings are UTF-8.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace tutti::unicode {

bool is_valid(std::string_view text);
/// With U+FFFD for whatever is not UTF-8.
std::string mended(std::string_view text);
/// Removes the first character from a text, and returns it.
char32_t take_character(std::string_view& text);
/// The same, as its bytes.
std::string_view take_bytes_of_character(std::string_view& text);
/// Visits what a reader takes for one character: a letter with its accents, or a flag.
void for_each_grapheme(std::string_view text, const std::function<void(std::string_view)>& visit);
void append(std::string& text, char32_t character);

/// With the characters that backslashes stand for, as in Python's literals.
std::string unescaped(std::string_view text);

enum class Form : uint8_t { nfc, nfd, nfkc, nfkd };
std::string normalized(std::string_view text, Form form);
/// Each character by itself, so that a sigma is the same at the end of a word.
std::string lower_case(std::string_view text);

/// What is left of a word whichever way it was typed: in any case, width or composition of accents,
/// and with or without a full stop.
std::string folded(std::string_view word);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);
/// Whether the first or the last character is one that `\w` matches.
bool begins_in_word(std::string_view text);
bool ends_in_word(std::string_view text);

bool is_space(char32_t character);
/// A control, format or private character.
bool is_invisible(char32_t character);
bool is_mark(char32_t character);
bool is_nonspacing_mark(char32_t character);

/// A regular expression, for any number of threads at once. `^` and `$` match at each line, which
/// only a line feed ends.
class Pattern {
 public:
  /// Throws an `InputError` if it is not one.
  explicit Pattern(std::string_view expression);
  /// One that matches this text alone.
  static Pattern literal(std::string_view text);
  /// Visits the matches and what lies between them, in order. A match may be empty, but not where
  /// another ends.
  void split(std::string_view text,
             const std::function<void(std::string_view piece, bool is_match)>& visit) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace tutti::unicode
