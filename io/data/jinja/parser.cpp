#include "io/data/jinja/parser.h"

#include <algorithm>

namespace tutti::jinja {

Parser::Parser(std::vector<Token> tokens, int& line) : tokens_(std::move(tokens)), line_(line) {
  for (const std::string& name : program_.names) symbols_.emplace(name, symbols_.size());
  uses_.resize(symbols_.size());
}

Program Parser::parse() && {
  program_.body = parse_block({});
  return std::move(program_);
}

const Token& Parser::peek(size_t ahead) const {
  return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
}

const Token& Parser::next() {
  const Token& token = peek();
  ++position_;
  line_ = token.line;
  return token;
}

bool Parser::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.type == Token::Type::name || token.type == Token::Type::symbol) &&
         token.text == word;
}

bool Parser::sees_any(Words words) const {
  return std::ranges::any_of(words, [&](std::string_view word) { return sees(word); });
}

bool Parser::accept(std::string_view word) {
  if (!sees(word)) return false;
  next();
  return true;
}

void Parser::expect(std::string_view word) {
  if (!accept(word)) fail_expecting(fmt::format("'{}'", word));
}

const std::string& Parser::expect_name() {
  if (peek().type != Token::Type::name) fail_expecting("a name");
  return next().text;
}

void Parser::fail_expecting(std::string_view what) {
  const Token& found = next();
  if (found.type == Token::Type::end) fail("expected {}, but the template ends", what);
  fail("expected {}, but found '{}'", what, found.text);
}

bool Parser::has_item(std::string_view closing, bool is_first) {
  if (is_first || accept(",")) return !accept(closing);
  expect(closing);
  return false;
}

Symbol Parser::symbol_of(const std::string& name) {
  const auto [found, is_new] = symbols_.emplace(name, symbols_.size());
  if (is_new) {
    program_.names.push_back(name);
    uses_.emplace_back();
  }
  return found->second;
}

}  // namespace tutti::jinja
