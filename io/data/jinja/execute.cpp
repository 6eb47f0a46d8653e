// What the tags do.

#include <algorithm>

#include "io/data/jinja/interpreter.h"
#include "io/data/jinja/runtime/access.h"

namespace tutti::jinja {

Rendering Interpreter::run() && {
  execute(program_.body);
  return std::move(output_).finish();
}

Interpreter::Flow Interpreter::execute(const Block& block) {
  const Nesting nesting(depth_, kMaxEvaluationDepth);
  for (const Statement& statement : block) {
    if (const Flow flow = execute(statement); flow != Flow::proceed) return flow;
  }
  return Flow::proceed;
}

Interpreter::Flow Interpreter::execute(const Statement& statement) {
  using enum Statement::Type;
  line_ = statement.line;
  Budget::spend(1);
  switch (statement.type) {
    case print: output_.write(evaluate(statement.value)); break;
    case branch:
      for (const auto& [condition, body] : statement.branches) {
        if (evaluate(condition).is_true()) return execute(body);
      }
      return execute(statement.otherwise);
    case loop: return execute_loop(statement);
    case set: assign(statement.target, evaluate(statement.value)); break;
    case set_block: assign(statement.target, capture_block(statement)); break;
    case filter_block: output_.write(capture_block(statement)); break;
    case scope: return execute_scoped(statement.body);
    case macro: define_macro(statement); break;
    case break_loop: return Flow::break_loop;
    case continue_loop: return Flow::continue_loop;
  }
  return Flow::proceed;
}

Interpreter::Flow Interpreter::execute_scoped(const Block& block) {
  const Scopes::Guard scope(scopes_, scopes_.current());
  return execute(block);
}

Interpreter::Flow Interpreter::execute_loop(const Statement& statement) {
  const Value variable(Kind::loop, std::make_shared<Loop>());
  auto& loop = variable.as<Loop>();
  loop.allocation.grow(sizeof(Loop));
  loop.sequence = sequence_of(evaluate(statement.value));
  loop.hold(loop.sequence);
  if (statement.condition) {
    const size_t outer = scopes_.current();
    loop.condition = [this, &statement, outer, serial = scopes_.serial(outer)](const Value& item) {
      if (scopes_.serial(outer) != serial) fail("using 'loop' after its end is not supported");
      const Scopes::Guard scope(scopes_, outer);
      assign(statement.target, item);
      return evaluate(*statement.condition).is_true();
    };
  }

  // Jinja runs `else` unless some iteration has reached the end of the body.
  bool has_completed = false;
  for (size_t index = 0; const auto item = loop.item(index); ++index) {
    loop.index = index;
    const Flow flow = execute_iteration(statement, variable, *item);
    if (flow == Flow::break_loop) break;
    has_completed |= flow == Flow::proceed;
  }
  return has_completed ? Flow::proceed : execute_scoped(statement.otherwise);
}

Interpreter::Flow Interpreter::execute_iteration(const Statement& statement, const Value& loop,
                                                 const Value& item) {
  const Scopes::Guard scope(scopes_, scopes_.current());
  line_ = statement.line;
  scopes_.set(kLoopSymbol, loop);
  assign(statement.target, item);

  const Iteration outer = std::exchange(iteration_, {.message = message_of(item)});
  if (item.is(Kind::integer)) iteration_.index = item.integer();
  const Output::Mark start = output_.mark();
  const Flow flow = execute(statement.body);
  if (iteration_.message) output_.claim(*iteration_.message, start);
  iteration_ = outer;
  return flow;
}

std::optional<size_t> Interpreter::message_of(const Value& value) const {
  if (value.origin() == Value::kNoOrigin || !value.object()) return std::nullopt;
  const bool is_original = value.object() == messages_.items()[value.origin()].object();
  const bool is_rebuilt = value.is(Kind::dict) && value.as<Dict>().find_text("role");
  return is_original || is_rebuilt ? std::optional<size_t>(value.origin()) : std::nullopt;
}

Value Interpreter::capture_block(const Statement& statement) {
  const Scopes::Guard scope(scopes_, scopes_.current());
  const Output::Mark start = output_.mark();
  execute(statement.body);
  scopes_.set(kBlockSymbol, output_.take_since(start));
  return evaluate(statement.value);
}

void Interpreter::assign(const Expression& target, Value value) {
  if (target.type == Expression::Type::variable)
    return scopes_.set(target.symbol, std::move(value));
  if (target.type == Expression::Type::attribute) {
    const Value owner = evaluate(target.operands[0]);
    if (!owner.is(Kind::name_space)) owner.fail_as_not("a namespace");
    return owner.as<Dict>().set(target.constant.borrowed(), std::move(value));
  }
  Values parts = elements_of(value);
  if (parts.size() != target.operands.size()) {
    fail("{} values cannot be unpacked into {}", parts.size(), target.operands.size());
  }
  for (size_t i = 0; i < parts.size(); ++i) assign(target.operands[i], std::move(parts[i]));
}

void Interpreter::define_macro(const Statement& statement) {
  auto macro = std::make_shared<Macro>();
  macro->allocation.grow(sizeof(Macro));
  macro->definition = &statement;
  macro->scope = scopes_.current();
  macro->scope_serial = scopes_.serial(macro->scope);
  scopes_.set(statement.target.symbol, {Kind::macro, std::move(macro)});
}

Value Interpreter::call_macro(const Macro& macro, const Arguments& arguments) {
  if (scopes_.serial(macro.scope) != macro.scope_serial) {
    fail("calling '{}' outside the block that defines it is not supported", arguments.callee);
  }
  const int line = line_;
  const Scopes::Guard scope(scopes_, macro.scope);
  bind_parameters(*macro.definition, arguments);
  const Output::Mark start = output_.mark();
  execute(macro.definition->body);
  line_ = line;
  return output_.take_since(start);
}

void Interpreter::bind_parameters(const Statement& definition, const Arguments& arguments) {
  const auto& parameters = definition.parameters;
  const Values& positional = arguments.positional;
  const size_t filled = std::min(positional.size(), parameters.size());
  const auto unfilled = std::span(parameters).subspan(filled);
  const auto name_of = [&](const MacroParameter& parameter) -> const std::string& {
    return program_.names[parameter.symbol];
  };

  if (definition.takes_varargs) {
    Values extra(positional.begin() + static_cast<ptrdiff_t>(filled), positional.end());
    scopes_.set(kVarargsSymbol, {std::move(extra), Kind::tuple});
  } else if (positional.size() > filled) {
    fail("'{}' is given too many arguments", arguments.callee);
  }
  const auto kwargs = definition.takes_kwargs ? std::make_shared<Dict>() : nullptr;
  for (const auto& [name, value] : arguments.named) {
    Budget::spend(unfilled.size());
    if (std::ranges::find(unfilled, name, name_of) != unfilled.end()) continue;
    if (!kwargs) fail("'{}' is given the unexpected argument '{}'", arguments.callee, name);
    kwargs->set(name, value);
  }
  if (kwargs) scopes_.set(kKwargsSymbol, dict_value(kwargs));

  for (size_t i = 0; i < filled; ++i) scopes_.set(parameters[i].symbol, positional[i]);
  for (const MacroParameter& parameter : unfilled) {
    const Value* given = arguments.find(name_of(parameter));
    scopes_.set(parameter.symbol, given ? *given : Value::missing(name_of(parameter)));
  }
  // A default may read any other parameter.
  for (const MacroParameter& parameter : unfilled) {
    if (parameter.otherwise && !arguments.find(name_of(parameter))) {
      scopes_.set(parameter.symbol, evaluate(*parameter.otherwise));
    }
  }
}

}  // namespace tutti::jinja
