#pragma once

// JSON as tutti writes it: keys in the order in which they were set, and null for a number that is
// not finite.

#include <nlohmann/json_fwd.hpp>
#include <string>

namespace tutti {

using Json = nlohmann::ordered_json;

/// The value on one line, or indented by so many blanks, and then a line end. Bytes that are not
/// UTF-8, as a path may have, are replaced.
std::string to_json_text(const Json& json, int indent = -1);

}  // namespace tutti
