#include "io/data/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "io/data/jinja/runtime/budget.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace {

bool is_ascii_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_name_byte(char byte) {
  return is_ascii_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

/// Every line break becomes "\n", and a final one is dropped.
std::string with_plain_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

bool skip_prefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (read_text(next_tag())) {
      if (rest_.starts_with("{#")) {
        skip_comment();
      } else if (const size_t size = size_of_tag_start(rest_, "raw")) {
        read_raw(size);
      } else {
        read_tag();
      }
    }
    emit(Token::Type::end, "");
    return std::move(tokens_);
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool skip(std::string_view prefix) { return skip_prefix(rest_, prefix); }
  void skip_space() { take(rest_.size() - without_leading_space(rest_).size()); }
  char peek(size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }
  void emit(Token::Type type, std::string_view text) {
    tokens_.push_back({type, std::string(text), line_});
  }

  size_t next_tag() const {
    size_t at = rest_.find('{');
    while (at != rest_.npos && peek(at + 1) != '{' && peek(at + 1) != '%' && peek(at + 1) != '#') {
      at = rest_.find('{', at + 1);
    }
    return std::min(at, rest_.size());
  }

  /// Reads the text before a tag, less the space that the tag strips. Says whether a tag follows.
  bool read_text(size_t size) {
    const bool starts_line =
        rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view text = rest_.substr(0, size);
    if (peek(size + 2) == '-') {
      text = without_trailing_space(text);
    } else if (size < rest_.size() && peek(size + 1) != '{' && peek(size + 2) != '+') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && without_leading_space(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) emit(Token::Type::text, text);
    take(size);
    return !rest_.empty();
  }

  /// Skips the closing bracket of a tag, if it comes next, and the space that it strips.
  bool skip_closing(std::string_view bracket) {
    const bool is_block = bracket != "}}";
    const char sign = peek(0) == '-' || (is_block && peek(0) == '+') ? peek(0) : '\0';
    if (!rest_.substr(sign ? 1 : 0).starts_with(bracket)) return false;
    take(sign ? 3 : 2);
    if (sign == '-') skip_space();
    if (!sign && is_block && peek(0) == '\n') take(1);
    return true;
  }

  void skip_opening() { take(peek(2) == '-' || peek(2) == '+' ? 3 : 2); }

  void skip_comment() {
    skip_opening();
    size_t end = rest_.find("#}");
    if (end == rest_.npos) fail("a comment lacks its '#}}'");
    if (end > 0 && (peek(end - 1) == '-' || peek(end - 1) == '+')) --end;
    take(end);
    skip_closing("#}");
  }

  /// The size of `{% word `, if the text starts with a tag of just that word, or else 0.
  static size_t size_of_tag_start(std::string_view text, std::string_view word) {
    std::string_view rest = text;
    if (!skip_prefix(rest, "{%-") && !skip_prefix(rest, "{%+") && !skip_prefix(rest, "{%"))
      return 0;
    rest = without_leading_space(rest);
    if (!skip_prefix(rest, word)) return 0;
    rest = without_leading_space(rest);
    const bool ends = rest.starts_with("%}") || rest.starts_with("-%}") || rest.starts_with("+%}");
    return ends ? text.size() - rest.size() : 0;
  }

  void read_raw(size_t start_size) {
    take(start_size);
    if (!skip("%}")) skip_closing("%}");  // `trim_blocks` does not apply here.
    for (size_t at = rest_.find("{%"); at != rest_.npos; at = rest_.find("{%", at + 1)) {
      if (const size_t size = size_of_tag_start(rest_.substr(at), "endraw")) {
        read_text(at);
        take(size);
        skip_closing("%}");
        return;
      }
    }
    fail("'raw' lacks its 'endraw'");
  }

  void read_tag() {
    const std::string_view closing = peek(1) == '{' ? "}}" : "%}";
    emit(Token::Type::symbol, rest_.substr(0, 2));
    skip_opening();
    open_braces_ = 0;
    while (true) {
      skip_space();
      const int line = line_;
      if (rest_.empty()) fail("a tag lacks its '{}'", closing);
      if (open_braces_ == 0 && skip_closing(closing)) {
        tokens_.push_back({Token::Type::symbol, std::string(closing), line});
        return;
      }
      read_token();
    }
  }

  void read_token() {
    if (is_ascii_digit(peek(0))) return read_number();
    if (peek(0) == '"' || peek(0) == '\'') return read_string();
    if (is_name_byte(peek(0))) return emit(Token::Type::name, take(end_of(0, is_name_byte)));
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (skip(pair)) return emit(Token::Type::symbol, pair);
    }
    constexpr std::string_view kSymbols = "+-*/%~[](){}<>=.:|,";
    const std::string_view symbol = take_first(rest_);
    if (kSymbols.find(symbol) == kSymbols.npos) fail("unexpected '{}'", symbol);
    if (symbol == "{") ++open_braces_;
    if (symbol == "}" && open_braces_-- == 0) fail("unexpected '}}'");
    emit(Token::Type::symbol, symbol);
  }

  size_t end_of(size_t start, bool (*belongs)(char)) const {
    while (belongs(peek(start))) ++start;
    return start;
  }

  void read_number() {
    const auto is_part = [](char byte) { return is_ascii_digit(byte) || byte == '_'; };
    const size_t whole = end_of(0, is_part);
    size_t end = whole;
    const bool is_index = tokens_.back().type == Token::Type::symbol && tokens_.back().text == ".";
    if (!is_index && peek(end) == '.' && is_ascii_digit(peek(end + 1))) {
      end = end_of(end + 1, is_part);
    }
    const size_t exponent = end + (peek(end + 1) == '+' || peek(end + 1) == '-' ? 2 : 1);
    if (!is_index && (peek(end) | 0x20) == 'e' && is_ascii_digit(peek(exponent))) {
      end = end_of(exponent, is_part);
    }
    std::string digits(take(end));
    std::erase(digits, '_');
    emit(end == whole ? Token::Type::integer : Token::Type::real, digits);
  }

  void read_string() {
    const std::string_view quote = take(1);
    std::string text;
    while (!skip(quote)) {
      if (rest_.empty()) fail("a string lacks its closing quote");
      if (skip("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    emit(Token::Type::string, text);
  }

  void read_escape(std::string& text) {
    constexpr std::string_view kLetters = "\\'\"abfnrtv";
    constexpr std::string_view kMeanings = "\\'\"\a\b\f\n\r\t\v";
    const char letter = peek(0);
    if (const size_t known = kLetters.find(letter); known != kLetters.npos) {
      take(1);
      text += kMeanings[known];
    } else if (letter == '\n') {
      take(1);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      take(1);
      append_code_point(text, read_code(letter == 'x' ? 2 : letter == 'u' ? 4 : 8, 16));
    } else if (letter >= '0' && letter <= '7') {
      append_code_point(text, read_code(3, 8));
    } else if (letter == 'N' || (letter & 0x80) != 0) {
      fail("the escape '\\{}' is not supported", take_first(rest_));
    } else {
      text += '\\';
    }
  }

  /// An octal code may have fewer digits.
  char32_t read_code(size_t count, int base) {
    const std::string_view digits = rest_.substr(0, count);
    uint32_t code = 0;
    const size_t size =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr -
        digits.data();
    if ((base == 16 && size < count) || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      fail("an escape names no character");
    }
    take(size);
    return code;
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_braces_ = 0;  ///< Within a dict, "}}" does not end the tag.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source, int& line) {
  return Lexer(with_plain_newlines(source), line).run();
}

}  // namespace tutti::jinja
