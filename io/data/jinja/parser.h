#pragma once

// A recursive-descent parser with Jinja's grammar. Tags are in parse_statements.cpp, and what they
// hold is in parse_expressions.cpp.

#include <initializer_list>

#include "io/data/jinja/lexer.h"
#include "io/data/jinja/syntax.h"

namespace tutti::jinja {

class Parser {
 public:
  /// Keeps `line` current, for the error that it may throw.
  Parser(std::vector<Token> tokens, int& line);

  Program parse() &&;

 private:
  using Words = std::initializer_list<std::string_view>;
  using Rule = Expression (Parser::*)();

  const Token& peek(size_t ahead = 0) const;
  const Token& next();
  /// Whether that token is this name or symbol.
  bool sees(std::string_view word, size_t ahead = 0) const;
  bool sees_any(Words words) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect_name();
  [[noreturn]] void fail_expecting(std::string_view what);
  /// Moves to the next item of a list with commas, or past its closing bracket.
  bool has_item(std::string_view closing, bool is_first);
  Symbol symbol_of(const std::string& name);

  /// Stops at the name of one of the tags `ends`.
  Block parse_block(Words ends);
  Block parse_inner_block(Words ends, bool allows_break);
  void parse_tag(Statement& statement);
  void parse_if(Statement& statement);
  void parse_for(Statement& statement);
  void parse_set(Statement& statement);
  void parse_macro(Statement& statement);
  Expression parse_target();
  Expression parse_target_item();
  void note_assignment(const Expression& target);

  Expression node(Expression::Type type) const;
  Expression node(Expression::Type type, Expression first) const;
  Expression constant(Value value) const;
  Expression variable(Symbol symbol) const;
  /// One item, or several with commas.
  Expression parse_tuple(Rule item);
  Expression parse_expression();
  Expression parse_logical(std::string_view word, Expression::Type type, Rule operand);
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_binary(Words symbols, Rule operand);
  Expression parse_sum();
  Expression parse_concatenation();
  Expression parse_product();
  Expression parse_power();
  Expression parse_filtered();
  Expression parse_unary();
  Expression parse_postfix(Expression subject);
  Expression parse_subscript(Expression subject);
  Expression parse_primary();
  Expression parse_name();
  Expression parse_number();
  Expression parse_collection(Expression::Type type, std::string_view closing);
  Expression parse_filter(Expression subject);
  Expression parse_test(Expression subject);
  /// Starts after the opening bracket.
  Expression with_arguments(Expression call);

  struct Use {
    size_t reads = 0;
    bool is_known_at_top = false;
  };

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int& line_;
  Program program_;
  std::unordered_map<std::string, Symbol> symbols_;
  std::vector<Use> uses_;  ///< By symbol.
  int depth_ = 0;          ///< Of tags and brackets.
  int scopes_ = 0;
  bool allows_break_ = false;
};

}  // namespace tutti::jinja
