#pragma once

// What the judgements of a table's cells and headers share.

#include <algorithm>
#include <cctype>
#include <regex>
#include <string>
#include <string_view>

#include "io/data/dataset/words.h"

namespace tutti {

/// Fewer different values than this say nothing by being different.
inline constexpr size_t kFewValues = 8;

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Only a cell's start is looked at, since `std::regex` recurses for each character.
inline bool holds(std::string_view cell, const std::regex& pattern) {
  constexpr size_t kMostLetters = 100;
  cell = cell.substr(0, kMostLetters);
  return std::regex_search(cell.begin(), cell.end(), pattern);
}

/// "passenger id", for PassengerId or passenger_id.
inline std::string as_words(std::string_view name) {
  std::string words;
  bool follows_small = false;
  for (const unsigned char letter : name) {
    if (follows_small && std::isupper(letter) != 0) words += ' ';
    follows_small = std::islower(letter) != 0;
    words += letter == '_' || letter == '-' || letter == '.'
                 ? ' '
                 : static_cast<char>(std::tolower(letter));
  }
  return std::string(trimmed(words));
}

inline bool is_version(std::string_view column, std::string_view cell) {
  static const std::regex name("(^| )(version|ver|firmware)( (no|number|name|string))?$");
  static const std::regex dotted(R"(^v?\d+(\.\d+){2,}([-+]?[a-z][a-z\d.]*)?$)", std::regex::icase);
  return std::ranges::count(cell, '.') >= 2 && holds(cell, dotted) && holds(as_words(column), name);
}

}  // namespace tutti
