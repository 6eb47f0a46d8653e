#pragma once

// The syntax tree of a template.

#include "io/data/jinja/runtime/operators.h"

namespace tutti::jinja {

/// A variable, by its index in `Program::names`.
using Symbol = size_t;

/// Holds the output of a block while its filters run. No template can name it.
constexpr Symbol kBlockSymbol = 0;
constexpr Symbol kLoopSymbol = 1;
constexpr Symbol kVarargsSymbol = 2;
constexpr Symbol kKwargsSymbol = 3;

struct Expression {
  /// The comments list the operands.
  enum class Type {
    constant,
    variable,
    list,
    tuple,
    dict,         ///< Keys and values in turn.
    attribute,    ///< The subject.
    item,         ///< The subject and the key.
    slice,        ///< The subject, start, stop and step.
    call,         ///< The callee and the arguments.
    builtin,      ///< A filter or a test: the subject and the arguments.
    keyword,      ///< The argument `name=operand`.
    spread,       ///< The argument `*operand`.
    spread_dict,  ///< The argument `**operand`.
    negative,
    positive,
    logical_not,
    logical_and,
    logical_or,
    binary,
    comparison,   ///< A chain, such as `a < b <= c`.
    conditional,  ///< The condition, and the values if it is true and if it is false.
  };

  Type type = Type::constant;
  int line = 0;
  int depth = 1;
  std::vector<Expression> operands;
  std::string name;  ///< Of an attribute, a builtin or a keyword.
  Value constant;
  Symbol symbol = 0;
  Builtin builtin = nullptr;
  std::vector<BinaryOperator> operators;  ///< Between the operands.
};

using Block = std::vector<Statement>;

struct Branch {
  Expression condition;
  Block body;
};

struct MacroParameter {
  Symbol symbol;
  std::optional<Expression> otherwise;
};

struct Statement {
  enum class Type {
    print,         ///< `{{ value }}`, or plain text.
    branch,        ///< `branches`, or else `otherwise`.
    loop,          ///< `for target in value if condition`, `body`, and `otherwise`.
    set,           ///< `set target = value`
    set_block,     ///< `set target | value`, and `body`.
    filter_block,  ///< `filter value`, and `body`.
    scope,         ///< `generation`, and `body`.
    macro,         ///< `macro target(parameters)`, and `body`.
    break_loop,
    continue_loop,
  };

  Type type = Type::print;
  int line = 0;
  Expression target;
  Expression value;
  std::optional<Expression> condition;
  Block body;
  Block otherwise;
  std::vector<Branch> branches;
  std::vector<MacroParameter> parameters;
  bool takes_varargs = false;
  bool takes_kwargs = false;
};

struct Program {
  Block body;
  std::vector<std::string> names = {"", "loop", "varargs", "kwargs"};
  /// Those that the top level sets before it reads them. Jinja hides an input of such a name, even
  /// from a loop or a macro that runs earlier.
  std::vector<Symbol> hidden_inputs;
};

}  // namespace tutti::jinja
