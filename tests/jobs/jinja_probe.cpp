// Renders templates for test_chat_templates.py. It reads {"templates": [...], "variables": [...]}
// and prints a line of JSON for each template: its result for each set of variables.

#include <iostream>
#include <nlohmann/json.hpp>

#include "core/base/error.h"
#include "io/data/jinja/template.h"

namespace {

using Json = nlohmann::ordered_json;

Json result_of(const tutti::jinja::Template& chat_template, const Json& variables) {
  try {
    const auto [text, turns] = chat_template.render(variables);
    Json spans = Json::array();
    for (const auto& turn : turns) spans.push_back({turn.message, turn.begin, turn.end});
    return {{"text", text}, {"turns", spans}};
  } catch (const tutti::InputError& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() {
  std::ios::sync_with_stdio(false);
  const Json request = Json::parse(std::cin);
  for (const Json& source : request["templates"]) {
    Json results = Json::array();
    try {
      const tutti::jinja::Template chat_template(source.get<std::string>());
      for (const Json& variables : request["variables"]) {
        results.push_back(result_of(chat_template, variables));
      }
    } catch (const tutti::InputError& error) {
      results = Json(request["variables"].size(), {{"error", error.what()}});
    }
    std::cout << results << '\n';
  }
}
