#pragma once

// Cuts a template into tokens, with Jinja's `trim_blocks` and `lstrip_blocks` applied.

#include <string>
#include <string_view>
#include <vector>

namespace tutti::jinja {

struct Token {
  enum class Type { text, name, string, integer, real, symbol, end };

  Type type;
  std::string text;  ///< A string's is unescaped. The brackets of a tag are symbols.
  int line;
};

/// The last token is an `end`. Keeps `line` current, for the error that it may throw.
std::vector<Token> tokenize(std::string_view source, int& line);

}  // namespace tutti::jinja
