#pragma once

// Python's two ways of filling in a string.

#include "io/data/jinja/runtime/value.h"

namespace tutti::jinja {

/// `format % values`, with the conversions s, r, d, i, f, e and g.
Value format_with_percent(const Value& format, const Value& values);
/// `format.format(...)`. A field may have a name or a number, and a format such as `.2f` or `03d`.
Value format_with_braces(const Value& format, const Arguments& arguments);

}  // namespace tutti::jinja
