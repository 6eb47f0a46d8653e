#include "io/onnx/import/restore/call_scopes.h"

#include <algorithm>

namespace tutti::onnx_import {

CallScopes::CallScopes(const Restorer& restorer) {
  std::map<std::string, Names> readers;
  for (const Edge& edge : restorer.stored_edges()) {
    const Use use{&edge.node, edge.input};
    if (edge.input == 1 && (use.is_layer() || use.is_recurrent()))
      readers[edge.value()].push_back(edge.node.name);
  }
  for (const auto& [weight, names] : readers) {
    if (names.size() < 2 || is_uniform(restorer.data_of(weight))) continue;
    const std::string& first = *std::ranges::min_element(names);
    for (const std::string& name : names) note_calls(first, name);
  }
}

/// The two names must differ only in the number of one scope.
void CallScopes::note_calls(const std::string& first, const std::string& later) {
  const size_t parting = std::ranges::mismatch(first, later).in1 - first.begin();
  const size_t first_end = first.find('/', parting);
  const size_t later_end = later.find('/', parting);
  if (first_end == std::string::npos || later_end == std::string::npos ||
      first.substr(first_end) != later.substr(later_end))
    return;
  const auto stem = [](const std::string& scope) { return without_number(without_number(scope)); };
  if (stem(first.substr(0, first_end)) == stem(later.substr(0, later_end)))
    first_calls_.emplace(later.substr(0, later_end + 1), first.substr(0, first_end + 1));
}

std::string CallScopes::in_first_call(const std::string& name) const {
  std::string result;
  size_t start = 0;
  for (size_t end = 0; (end = name.find('/', start)) != std::string::npos; start = end + 1) {
    result += name.substr(start, end + 1 - start);
    if (const auto found = first_calls_.find(result); found != first_calls_.end())
      result = found->second;
  }
  return result + name.substr(start);
}

}  // namespace tutti::onnx_import
