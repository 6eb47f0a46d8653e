#pragma once

// The little of ICU that text needs. All strings are UTF-8.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace tutti::unicode {

bool is_valid(std::string_view text);
/// Removes the first character from a text, and returns it.
char32_t take_character(std::string_view& text);
void append(std::string& text, char32_t character);

enum class Form : uint8_t { nfc, nfd, nfkc, nfkd };
std::string normalized(std::string_view text, Form form);
/// Each character by itself, so that a sigma is the same at the end of a word.
std::string lower_case(std::string_view text);

/// What is left of a word whichever way it was typed: in any case of letters, width or composition
/// of accents, and with or without a full stop.
std::string folded(std::string_view word);

bool is_space(char32_t character);
/// A control, format or private character.
bool is_invisible(char32_t character);
bool is_mark(char32_t character);
bool is_nonspacing_mark(char32_t character);

/// A regular expression, for any number of threads at once.
class Pattern {
 public:
  /// Throws an `InputError` if it is not one.
  explicit Pattern(std::string_view expression);
  /// Visits the matches and what lies between them, in order. None of those is empty.
  void split(std::string_view text,
             const std::function<void(std::string_view piece, bool is_match)>& visit) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace tutti::unicode
