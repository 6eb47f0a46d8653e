// The grammar of expressions, from the loosest operator to the tightest.

#include <charconv>

#include "io/data/jinja/parser.h"
#include "io/data/jinja/runtime/builtins.h"

namespace tutti::jinja {
namespace {

using Node = Expression::Type;

void attach(Expression& parent, Expression operand) {
  if (operand.depth >= kMaxExpressionDepth) {
    fail("an expression is more than {} levels deep", kMaxExpressionDepth);
  }
  parent.depth = std::max(parent.depth, operand.depth + 1);
  parent.operands.push_back(std::move(operand));
}

template <typename Number>
Number literal_value(std::string_view digits) {
  Number number{};
  if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
    fail("a number beyond 64 bits is not supported");
  }
  return number;
}

}  // namespace

Expression Parser::node(Node type) const { return {.type = type, .line = line_}; }

Expression Parser::node(Node type, Expression first) const {
  Expression result = node(type);
  attach(result, std::move(first));
  return result;
}

Expression Parser::constant(Value value) const {
  if (value.is(Kind::string)) value.as<String>().length();  // Before threads share it.
  return {.line = line_, .constant = std::move(value)};
}

Expression Parser::variable(Symbol symbol) const {
  return {.type = Node::variable, .line = line_, .symbol = symbol};
}

Expression Parser::parse_tuple(Rule item) {
  Expression first = (this->*item)();
  if (!sees(",")) return first;
  Expression tuple = node(Node::tuple, std::move(first));
  while (accept(",") && !sees_any({")", "}}", "%}", "in"})) attach(tuple, (this->*item)());
  return tuple;
}

Expression Parser::parse_expression() {
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  Expression result = parse_or();
  while (accept("if")) {
    Expression choice = node(Node::conditional, parse_or());
    attach(choice, std::move(result));
    attach(choice, accept("else") ? parse_expression() : constant({}));
    result = std::move(choice);
  }
  return result;
}

Expression Parser::parse_logical(std::string_view word, Node type, Rule operand) {
  Expression result = (this->*operand)();
  if (!sees(word)) return result;
  result = node(type, std::move(result));
  while (accept(word)) attach(result, (this->*operand)());
  return result;
}

Expression Parser::parse_or() { return parse_logical("or", Node::logical_or, &Parser::parse_and); }

Expression Parser::parse_and() {
  return parse_logical("and", Node::logical_and, &Parser::parse_not);
}

Expression Parser::parse_not() {
  if (!accept("not")) return parse_comparison();
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  return node(Node::logical_not, parse_not());
}

Expression Parser::parse_comparison() {
  const auto sees_comparison = [&] {
    return sees_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (sees("not") && sees("in", 1));
  };
  Expression result = parse_sum();
  if (!sees_comparison()) return result;
  result = node(Node::comparison, std::move(result));
  while (sees_comparison()) {
    const std::string prefix = accept("not") ? "not " : "";
    result.operators.push_back(find_operator(prefix + next().text));
    attach(result, parse_sum());
  }
  return result;
}

Expression Parser::parse_binary(Words symbols, Rule operand) {
  Expression result = (this->*operand)();
  if (!sees_any(symbols)) return result;
  result = node(Node::binary, std::move(result));
  while (sees_any(symbols)) {
    result.operators.push_back(find_operator(next().text));
    attach(result, (this->*operand)());
  }
  return result;
}

Expression Parser::parse_sum() { return parse_binary({"+", "-"}, &Parser::parse_concatenation); }

Expression Parser::parse_concatenation() { return parse_binary({"~"}, &Parser::parse_product); }

Expression Parser::parse_product() {
  return parse_binary({"*", "/", "//", "%"}, &Parser::parse_power);
}

// Unlike Python's, it groups from the left and binds less tightly than a sign.
Expression Parser::parse_power() { return parse_binary({"**"}, &Parser::parse_filtered); }

Expression Parser::parse_filtered() {
  Expression result = parse_unary();
  while (sees_any({"|", "is"})) {
    result = next().text == "|" ? parse_filter(std::move(result)) : parse_test(std::move(result));
  }
  return result;
}

Expression Parser::parse_unary() {
  if (!sees_any({"-", "+"})) return parse_postfix(parse_primary());
  const Nesting nesting(depth_, kMaxSyntaxDepth);
  const Node type = next().text == "-" ? Node::negative : Node::positive;
  return node(type, parse_unary());
}

Expression Parser::parse_postfix(Expression subject) {
  while (true) {
    if (accept("(")) {
      subject = with_arguments(node(Node::call, std::move(subject)));
    } else if (accept("[")) {
      subject = parse_subscript(std::move(subject));
      expect("]");
    } else if (!accept(".")) {
      return subject;
    } else if (peek().type == Token::Type::integer) {
      subject = node(Node::item, std::move(subject));
      attach(subject, parse_number());
    } else {
      subject = node(Node::attribute, std::move(subject));
      subject.name = expect_name();
    }
  }
}

Expression Parser::parse_subscript(Expression subject) {
  const auto bound = [&] {
    return sees_any({":", "]"}) ? constant(Value::none()) : parse_expression();
  };
  Expression result = node(Node::item, std::move(subject));
  attach(result, bound());
  if (!accept(":")) return result;
  result.type = Node::slice;
  attach(result, bound());
  attach(result, accept(":") ? bound() : constant(Value::none()));
  return result;
}

Expression Parser::parse_primary() {
  const Token::Type type = peek().type;
  if (type == Token::Type::name) return parse_name();
  if (type == Token::Type::integer || type == Token::Type::real) return parse_number();
  if (type == Token::Type::string) {
    std::string text;
    while (peek().type == Token::Type::string) text += next().text;
    return constant(std::move(text));
  }
  if (accept("[")) return parse_collection(Node::list, "]");
  if (accept("{")) return parse_collection(Node::dict, "}");
  if (!accept("(")) fail_expecting("an expression");
  Expression inner = sees(")") ? node(Node::tuple) : parse_tuple(&Parser::parse_expression);
  expect(")");
  return inner;
}

Expression Parser::parse_name() {
  const std::string& name = next().text;
  if (name == "true" || name == "True") return constant(true);
  if (name == "false" || name == "False") return constant(false);
  if (name == "none" || name == "None") return constant(Value::none());
  const Symbol symbol = symbol_of(name);
  ++uses_[symbol].reads;
  if (scopes_ == 0) uses_[symbol].is_known_at_top = true;
  return variable(symbol);
}

Expression Parser::parse_number() {
  const Token& token = next();
  if (token.type == Token::Type::real) return constant(literal_value<double>(token.text));
  return constant(literal_value<int64_t>(token.text));
}

Expression Parser::parse_collection(Node type, std::string_view closing) {
  Expression collection = node(type);
  while (has_item(closing, collection.operands.empty())) {
    attach(collection, parse_expression());
    if (type != Node::dict) continue;
    expect(":");
    attach(collection, parse_expression());
  }
  return collection;
}

Expression Parser::parse_filter(Expression subject) {
  Expression filter = node(Node::builtin, std::move(subject));
  filter.name = expect_name();
  filter.builtin = filter_named(filter.name);
  if (accept("(")) return with_arguments(std::move(filter));
  return filter;
}

Expression Parser::parse_test(Expression subject) {
  const bool is_negated = accept("not");
  Expression test = node(Node::builtin, std::move(subject));
  test.name = expect_name();
  test.builtin = test_named(test.name);
  if (accept("(")) {
    test = with_arguments(std::move(test));
  } else if (peek().type == Token::Type::symbol ? sees_any({"[", "{"})
                                                : !sees_any({"else", "or", "and"})) {
    attach(test, parse_postfix(parse_primary()));
  }
  if (is_negated) return node(Node::logical_not, std::move(test));
  return test;
}

Expression Parser::with_arguments(Expression call) {
  while (has_item(")", call.operands.size() == 1)) {
    if (sees_any({"*", "**"})) {
      const Node type = next().text == "*" ? Node::spread : Node::spread_dict;
      attach(call, node(type, parse_expression()));
    } else if (peek().type == Token::Type::name && sees("=", 1)) {
      const std::string& name = next().text;
      next();
      attach(call, node(Node::keyword, parse_expression()));
      call.operands.back().name = name;
    } else {
      attach(call, parse_expression());
    }
  }
  return call;
}

}  // namespace tutti::jinja
