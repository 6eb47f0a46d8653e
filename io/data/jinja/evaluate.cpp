// What the expressions compute. A result inherits the origin of its operands, so that a message
// which the template rebuilds is still known.

#include "io/data/jinja/interpreter.h"
#include "io/data/jinja/runtime/access.h"

namespace tutti::jinja {
namespace {

Value derived_from(const Value& source, Value result) {
  // A dict that is picked from a list is not the message that another item of the list is.
  if (!result.is(Kind::dict) || source.is(Kind::dict)) result.inherit_origin(source.origin());
  return result;
}

}  // namespace

Value Interpreter::evaluate(const Expression& expression) {
  using enum Expression::Type;
  Budget::spend(1);
  if (expression.type == constant) return expression.constant.borrowed();
  if (expression.type == variable) return scopes_.get(expression.symbol);
  const Nesting nesting(depth_, kMaxEvaluationDepth);
  switch (expression.type) {
    case list: return evaluate_sequence(expression, Kind::list);
    case tuple: return evaluate_sequence(expression, Kind::tuple);
    case dict: return evaluate_dict(expression);
    case attribute: return evaluate_attribute(expression);
    case item: return evaluate_item(expression);
    case slice: return evaluate_slice(expression);
    case call: return evaluate_call(expression);
    case builtin: return evaluate_builtin(expression);
    case logical_and: return evaluate_logical(expression, false);
    case logical_or: return evaluate_logical(expression, true);
    case binary: return evaluate_binary(expression);
    case comparison: return evaluate_comparison(expression);
    case conditional:
      return evaluate(expression.operands[evaluate(expression.operands[0]).is_true() ? 1 : 2]);
    default: return evaluate_unary(expression);
  }
}

Value Interpreter::evaluate_sequence(const Expression& expression, Kind kind) {
  Values items;
  items.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) items.push_back(evaluate(operand));
  return {std::move(items), kind};
}

Value Interpreter::evaluate_dict(const Expression& expression) {
  auto dict = std::make_shared<Dict>();
  for (size_t i = 0; i < expression.operands.size(); i += 2) {
    const Value key = evaluate(expression.operands[i]);
    dict->set(key, evaluate(expression.operands[i + 1]));
  }
  return dict_value(std::move(dict));
}

Value Interpreter::evaluate_attribute(const Expression& expression) {
  const Value subject = evaluate(expression.operands[0]);
  line_ = expression.line;
  Value result = attribute_of(subject, expression.name);
  if (result.is(Kind::undefined)) return Value::missing(expression.name);
  return result;
}

Value Interpreter::evaluate_item(const Expression& expression) {
  const Value subject = evaluate(expression.operands[0]);
  const Value key = evaluate(expression.operands[1]);
  line_ = expression.line;
  Value result = item_of(subject, key);
  const Value& literal = expression.operands[1].constant;
  if (result.is(Kind::undefined) && literal.is(Kind::string)) {
    return Value::missing(literal.as<String>().text);
  }
  const bool is_by_loop_index = expression.operands[1].type != Expression::Type::constant &&
                                key.is(Kind::integer) && iteration_.index == key.integer();
  if (is_by_loop_index && !iteration_.message) iteration_.message = message_of(result);
  return derived_from(subject, std::move(result));
}

Value Interpreter::evaluate_slice(const Expression& expression) {
  std::array<Value, 4> parts;
  for (size_t i = 0; i < parts.size(); ++i) parts[i] = evaluate(expression.operands[i]);
  line_ = expression.line;
  return derived_from(parts[0], slice_of(parts[0], parts[1], parts[2], parts[3]));
}

Value Interpreter::evaluate_call(const Expression& expression) {
  const Value callee = evaluate(expression.operands[0]);
  line_ = expression.line;
  if (callee.is(Kind::macro)) {
    const auto& macro = callee.as<Macro>();
    const std::string& name = program_.names[macro.definition->target.symbol];
    const Arguments arguments = evaluate_arguments(expression, name);
    Value text = call_macro(macro, arguments);
    for (const Value& argument : arguments.positional) text.inherit_origin(argument.origin());
    return text;
  }
  if (!callee.is(Kind::function)) callee.fail_as_not("a function");
  const auto& function = callee.as<Function>();
  if (!function.call) fail("the function '{}' is not supported", function.name);
  Value result = function.call(function.subject, evaluate_arguments(expression, function.name));
  if (function.name == "namespace") return make_namespace(result.as<Dict>());
  return derived_from(function.subject, std::move(result));
}

Value Interpreter::make_namespace(const Dict& attributes) {
  Dict& made = namespaces_.emplace_front();
  made.allocation.grow(sizeof(Dict));
  for (const auto& [name, value] : attributes.entries()) made.set(name, value);
  return {Kind::name_space, &made};
}

Value Interpreter::evaluate_builtin(const Expression& expression) {
  const Value subject = evaluate(expression.operands[0]);
  const Arguments arguments = evaluate_arguments(expression, expression.name);
  return derived_from(subject, expression.builtin(subject, arguments));
}

Arguments Interpreter::evaluate_arguments(const Expression& call, std::string_view callee) {
  Arguments arguments{.callee = callee};
  const auto add_named = [&](std::string_view name, const Value& value) {
    Budget::spend_on_scan(name.size());
    if (arguments.find(name)) fail("'{}' is given the argument '{}' twice", callee, name);
    arguments.named.emplace_back(name, value);
  };
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    if (argument.type == Expression::Type::keyword) {
      add_named(argument.name, evaluate(argument.operands[0]));
    } else if (argument.type == Expression::Type::spread) {
      for (Value& item : elements_of(evaluate(argument.operands[0]))) {
        Budget::check_size(arguments.positional.size(), sizeof(Value));
        arguments.positional.push_back(std::move(item));
      }
    } else if (argument.type == Expression::Type::spread_dict) {
      for (const Value& pair : pairs_of(evaluate(argument.operands[0]))) {
        add_named(pair.items()[0].text(), pair.items()[1]);
      }
    } else {
      arguments.positional.push_back(evaluate(argument));
    }
  }
  line_ = call.line;
  return arguments;
}

Value Interpreter::evaluate_unary(const Expression& expression) {
  const Value operand = evaluate(expression.operands[0]);
  line_ = expression.line;
  if (expression.type == Expression::Type::logical_not) return !operand.is_true();
  if (expression.type == Expression::Type::negative) return negate(operand);
  return operand.is_integer() ? Value(operand.integer()) : Value(operand.real());
}

Value Interpreter::evaluate_logical(const Expression& expression, bool stops_at) {
  Value result;
  for (const Expression& operand : expression.operands) {
    result = evaluate(operand);
    if (result.is_true() == stops_at) break;
  }
  return result;
}

Value Interpreter::evaluate_binary(const Expression& expression) {
  Value left = evaluate(expression.operands[0]);
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    const Value right = evaluate(expression.operands[i]);
    line_ = expression.operands[i].line;
    // The later origin wins, as when a system prompt is put before a message.
    left = derived_from(left, derived_from(right, expression.operators[i - 1](left, right)));
  }
  return left;
}

Value Interpreter::evaluate_comparison(const Expression& expression) {
  Value left = evaluate(expression.operands[0]);
  for (size_t i = 1; i < expression.operands.size(); ++i) {
    Value right = evaluate(expression.operands[i]);
    line_ = expression.line;
    if (!expression.operators[i - 1](left, right).is_true()) return false;
    left = std::move(right);
  }
  return true;
}

}  // namespace tutti::jinja
