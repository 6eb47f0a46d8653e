#include "core/options/name_pattern.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <iterator>

namespace tutti {

bool matches(const std::string& pattern, const std::string& name) {
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0 ||
         fnmatch((pattern + ".*").c_str(), name.c_str(), 0) == 0;
}

bool matches_any(const Setting& patterns, const std::string& name) {
  if (patterns.kind() == Setting::Kind::scalar) return matches(patterns.text(), name);
  return std::ranges::any_of(patterns.items(),
                             [&](const Setting& each) { return matches(each.text(), name); });
}

Option name_patterns(std::string name, std::string help) {
  return option::either(std::move(name), std::move(help),
                        {option::text(), option::list({}, {}, option::text())});
}

Variables matching(const Setting& patterns, const Variables& variables) {
  const std::vector<Setting> each =
      patterns.kind() == Setting::Kind::scalar ? std::vector{patterns} : patterns.items();
  const auto fits = [](const Setting& pattern, const Variable& variable) {
    return matches(pattern.text(), variable.name());
  };
  for (const Setting& pattern : each) {
    if (std::ranges::any_of(variables, [&](const Variable& v) { return fits(pattern, v); }))
      continue;
    if (variables.empty()) pattern.reject("there are no parameters for it to match");
    pattern.reject(fmt::format("'{}' matches no parameter; their names run from '{}' to '{}'",
                               pattern.text(), variables.front().name(), variables.back().name()));
  }
  Variables chosen;
  std::ranges::copy_if(variables, std::back_inserter(chosen), [&](const Variable& variable) {
    return std::ranges::any_of(each, [&](const Setting& p) { return fits(p, variable); });
  });
  return chosen;
}

}  // namespace tutti
