#pragma once

// Converts between YAML text and `Setting`s.

#include <cstddef>
#include <string>
#include <string_view>

#include "core/options/setting.h"

namespace tutti {

inline constexpr size_t kMaxYamlBytes = size_t{1} << 20;

/// Reads one YAML document, with its anchors, aliases and `<<` merges. Each setting gets `origin`,
/// whose line is that of the text's first line, or 0 to leave lines out. A map's value has the line
/// of its key. Faults are `InputError`s: bad syntax, a repeated key, a tab in the indentation, a
/// tag, a second document, and text that is too large or too deep once aliases are expanded.
Setting parse_yaml(std::string_view text, const Origin& origin);

/// Text that `parse_yaml` reads back as the same settings.
std::string to_yaml(const Setting& setting);
/// The same on one line, without its end.
std::string to_yaml_line(const Setting& setting);

}  // namespace tutti
