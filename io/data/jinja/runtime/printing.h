#pragma once

// Values as text: Python's `str`, `repr` and `json.dumps`.

#include "io/data/jinja/runtime/value.h"

namespace tutti::jinja {

/// A string is returned as it is.
Value to_string(const Value& value);
std::string repr(const Value& value);
/// Escapes HTML, unless the value is markup already.
Value to_markup(const Value& value);

struct JsonStyle {
  bool ensures_ascii = false;
  bool sorts_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace tutti::jinja
