// The grammar of tags.

#include <algorithm>

#include "io/data/jinja/parser.h"

namespace tutti::jinja {

Block Parser::parse_block(Words ends) {
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  Block block;
  while (peek().type != Token::Type::end) {
    const bool is_tag = accept("{%");
    if (is_tag && sees_any(ends)) return block;
    Statement& statement = block.emplace_back();
    statement.line = line_ = peek().line;
    if (is_tag) {
      parse_tag(statement);
      expect("%}");
    } else if (accept("{{")) {
      statement.value = parse_tuple(&Parser::parse_expression);
      expect("}}");
    } else {
      statement.value = constant(next().text);
    }
  }
  if (ends.size() > 0) fail_expecting(fmt::format("'{}'", *ends.begin()));
  return block;
}

Block Parser::parse_inner_block(Words ends, bool allows_break) {
  expect("%}");
  const bool allowed_break = std::exchange(allows_break_, allows_break);
  ++scopes_;
  Block block = parse_block(ends);
  --scopes_;
  allows_break_ = allowed_break;
  return block;
}

void Parser::parse_tag(Statement& statement) {
  const std::string& tag = expect_name();
  if (tag == "if") return parse_if(statement);
  if (tag == "for") return parse_for(statement);
  if (tag == "set") return parse_set(statement);
  if (tag == "macro") return parse_macro(statement);
  if (tag == "generation") {
    statement.type = Statement::Type::scope;
    statement.body = parse_inner_block({"endgeneration"}, false);
    next();
  } else if (tag == "filter") {
    statement.type = Statement::Type::filter_block;
    statement.value = parse_filter(variable(kBlockSymbol));
    while (accept("|")) statement.value = parse_filter(std::move(statement.value));
    statement.body = parse_inner_block({"endfilter"}, false);
    next();
  } else if (tag == "break" || tag == "continue") {
    if (!allows_break_) fail("'{}' is not directly within a loop", tag);
    statement.type = tag == "break" ? Statement::Type::break_loop : Statement::Type::continue_loop;
  } else if (tag.starts_with("end") || tag == "else" || tag == "elif") {
    fail("unexpected '{}'", tag);
  } else {
    fail("the tag '{}' is not supported", tag);
  }
}

void Parser::parse_if(Statement& statement) {
  statement.type = Statement::Type::branch;
  do {
    Branch& branch = statement.branches.emplace_back();
    branch.condition = parse_tuple(&Parser::parse_or);
    accept(":");
    expect("%}");
    branch.body = parse_block({"endif", "elif", "else"});
  } while (accept("elif"));
  if (accept("else")) {
    accept(":");
    expect("%}");
    statement.otherwise = parse_block({"endif"});
  }
  next();
}

void Parser::parse_for(Statement& statement) {
  statement.type = Statement::Type::loop;
  statement.target = parse_target();
  expect("in");
  statement.value = parse_tuple(&Parser::parse_or);
  if (accept("if")) statement.condition = parse_expression();
  if (accept("recursive")) fail("a 'recursive' loop is not supported");
  accept(":");
  statement.body = parse_inner_block({"endfor", "else"}, true);
  if (accept("else")) statement.otherwise = parse_inner_block({"endfor"}, allows_break_);
  next();
}

void Parser::parse_set(Statement& statement) {
  statement.target = parse_target();
  if (accept("=")) {
    statement.type = Statement::Type::set;
    statement.value = parse_tuple(&Parser::parse_expression);
  } else {
    statement.type = Statement::Type::set_block;
    statement.value = variable(kBlockSymbol);
    while (accept("|")) statement.value = parse_filter(std::move(statement.value));
    statement.body = parse_inner_block({"endset"}, false);
    next();
  }
  note_assignment(statement.target);
}

void Parser::parse_macro(Statement& statement) {
  statement.type = Statement::Type::macro;
  statement.target = variable(symbol_of(expect_name()));
  expect("(");
  while (has_item(")", statement.parameters.empty())) {
    MacroParameter& parameter = statement.parameters.emplace_back();
    parameter.symbol = symbol_of(expect_name());
    if (accept("=")) parameter.otherwise = parse_expression();
  }
  const size_t varargs_reads = uses_[kVarargsSymbol].reads;
  const size_t kwargs_reads = uses_[kKwargsSymbol].reads;
  statement.body = parse_inner_block({"endmacro"}, false);
  next();
  const auto is_implicit = [&](Symbol symbol, size_t earlier_reads) {
    return uses_[symbol].reads > earlier_reads &&
           std::ranges::count(statement.parameters, symbol, &MacroParameter::symbol) == 0;
  };
  statement.takes_varargs = is_implicit(kVarargsSymbol, varargs_reads);
  statement.takes_kwargs = is_implicit(kKwargsSymbol, kwargs_reads);
  note_assignment(statement.target);
}

Expression Parser::parse_target() {
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  return parse_tuple(&Parser::parse_target_item);
}

Expression Parser::parse_target_item() {
  if (accept("(")) {
    Expression inner = parse_target();
    expect(")");
    return inner;
  }
  if (sees_any({"true", "false", "none", "True", "False", "None"})) fail_expecting("a variable");
  Expression target = variable(symbol_of(expect_name()));
  if (!accept(".")) return target;
  target = node(Expression::Type::attribute, std::move(target));
  target.name = expect_name();
  target.constant = constant(target.name).constant;
  return target;
}

void Parser::note_assignment(const Expression& target) {
  if (scopes_ > 0) return;
  if (target.type == Expression::Type::tuple) {
    for (const Expression& part : target.operands) note_assignment(part);
  } else if (target.type == Expression::Type::variable) {
    const bool was_known = std::exchange(uses_[target.symbol].is_known_at_top, true);
    const bool is_unconditional = depth_ == 1;
    if (!was_known && is_unconditional) program_.hidden_inputs.push_back(target.symbol);
  }
}

}  // namespace tutti::jinja
