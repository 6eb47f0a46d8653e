#pragma once

// Recognises people's names in a table, so that a model's file does not list them as categories.

#include <string_view>

namespace tutti {

/// Whether a cell is a common given name, or a few words that begin with one or with a title, as
/// "Dr. Okafor" does, or has the form "Smith, John". Case does not matter.
bool is_personal_name(std::string_view cell);

}  // namespace tutti
