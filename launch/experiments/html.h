#pragma once

// HTML escaping, for the report's page and charts.

#include <string>
#include <string_view>

namespace tutti {

/// Any bytes as the text of an element or of a quoted attribute.
inline std::string escaped_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (std::string_view("&<>\"'").find(letter) == std::string_view::npos) {
      escaped += letter;
    } else {
      escaped += "&#" + std::to_string(letter) + ';';
    }
  }
  return escaped;
}

}  // namespace tutti
