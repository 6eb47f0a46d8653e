#pragma once

// The arguments of a call, and their matching to parameters by Python's rules.

#include <array>
#include <span>

#include "io/data/jinja/runtime/value.h"

namespace tutti::jinja {

struct Parameter {
  std::string_view name;
  std::optional<Value> otherwise;  ///< Without one, the argument is required.
};

struct Arguments {
  std::string_view callee;  ///< For messages.
  Values positional;
  std::vector<std::pair<std::string, Value>> named;

  /// Null if no argument has that keyword.
  const Value* find(std::string_view name) const;
  void expect_none() const { match({}, {}); }

  /// As in `auto [key, otherwise] = arguments.bind({{"key"}, {"default", Value::none()}})`.
  template <size_t count>
  std::array<Value, count> bind(const Parameter (&parameters)[count]) const {
    std::array<Value, count> values;
    match(parameters, values);
    return values;
  }

 private:
  void match(std::span<const Parameter> parameters, std::span<Value> values) const;
};

}  // namespace tutti::jinja
