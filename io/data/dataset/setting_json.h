#pragma once

// Settings as JSON, which is how indexes and models store them.

#include <string>
#include <string_view>
#include <vector>

#include "core/options/setting.h"

namespace tutti {

/// Every scalar is a string, so it comes back exactly. Throws an `InputError` for text that is not
/// UTF-8.
std::string to_json(const Setting& setting);
/// Throws an `InputError` that names the `source`, as the result's own readers do.
Setting parse_setting(std::string_view json, const std::string& source);

template <typename T>
Setting list_of(const std::vector<T>& values) {
  return Setting::list({values.begin(), values.end()});
}
/// A list's texts, a lone text as a list of one, or nothing for null.
std::vector<std::string> texts_of(const Setting& setting);

}  // namespace tutti
