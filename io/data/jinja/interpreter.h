#pragma once

// One rendering, by walking the syntax tree. Statements are in execute.cpp, and expressions in
// evaluate.cpp.

#include <forward_list>

#include "io/data/jinja/output.h"
#include "io/data/jinja/runtime/arguments.h"
#include "io/data/jinja/scopes.h"

namespace tutti::jinja {

class Interpreter {
 public:
  /// Takes the value of each symbol. Keeps `line` current, for the error that it may throw.
  Interpreter(const Program& program, Values variables, Value messages, int& line)
      : program_(program),
        scopes_(std::move(variables)),
        messages_(std::move(messages)),
        line_(line) {}

  Rendering run() &&;

 private:
  enum class Flow { proceed, break_loop, continue_loop };

  /// A pass through the body of a loop. It is for a message if its item is one, or is the index by
  /// which it fetches one.
  struct Iteration {
    std::optional<int64_t> index;
    std::optional<size_t> message;
  };

  Flow execute(const Block& block);
  Flow execute(const Statement& statement);
  Flow execute_scoped(const Block& block);
  Flow execute_loop(const Statement& statement);
  Flow execute_iteration(const Statement& statement, const Value& loop, const Value& item);
  Value capture_block(const Statement& statement);
  void assign(const Expression& target, Value value);
  void define_macro(const Statement& statement);
  Value call_macro(const Macro& macro, const Arguments& arguments);
  void bind_parameters(const Statement& definition, const Arguments& arguments);
  std::optional<size_t> message_of(const Value& value) const;

  Value evaluate(const Expression& expression);
  Value evaluate_sequence(const Expression& expression, Kind kind);
  Value evaluate_dict(const Expression& expression);
  Value evaluate_attribute(const Expression& expression);
  Value evaluate_item(const Expression& expression);
  Value evaluate_slice(const Expression& expression);
  Value evaluate_call(const Expression& expression);
  Value evaluate_builtin(const Expression& expression);
  Value evaluate_unary(const Expression& expression);
  Value evaluate_logical(const Expression& expression, bool stops_at);
  Value evaluate_binary(const Expression& expression);
  Value evaluate_comparison(const Expression& expression);
  Arguments evaluate_arguments(const Expression& call, std::string_view callee);
  Value make_namespace(const Dict& attributes);

  const Program& program_;
  std::forward_list<Dict> namespaces_;
  Scopes scopes_;
  Value messages_;
  Output output_;
  Iteration iteration_;  ///< The innermost one.
  int& line_;
  int depth_ = 0;
};

}  // namespace tutti::jinja
