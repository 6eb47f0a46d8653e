#include "io/data/jinja/runtime/arguments.h"

#include <algorithm>

namespace tutti::jinja {

const Value* Arguments::find(std::string_view name) const {
  Budget::spend(named.size());
  for (const auto& [keyword, value] : named) {
    if (keyword == name) return &value;
  }
  return nullptr;
}

void Arguments::match(std::span<const Parameter> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) fail("'{}' is given too many arguments", callee);
  const auto unfilled = parameters.subspan(positional.size());
  for (const auto& [keyword, value] : named) {
    if (std::ranges::find(unfilled, keyword, &Parameter::name) == unfilled.end()) {
      fail("'{}' is given the unexpected argument '{}'", callee, keyword);
    }
  }
  std::ranges::copy(positional, values.begin());
  for (size_t i = positional.size(); i < parameters.size(); ++i) {
    const Value* given = find(parameters[i].name);
    if (!given && !parameters[i].otherwise) {
      fail("'{}' lacks its argument '{}'", callee, parameters[i].name);
    }
    values[i] = given ? *given : *parameters[i].otherwise;
  }
}

}  // namespace tutti::jinja
