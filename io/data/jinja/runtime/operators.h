#pragma once

// Python's operators. An integer that would not fit in 64 bits is refused.

#include <compare>

#include "io/data/jinja/runtime/value.h"

namespace tutti::jinja {

using BinaryOperator = Value (*)(const Value&, const Value&);

/// By its spelling, such as "//" or "not in". Null if there is none.
BinaryOperator find_operator(std::string_view symbol);

bool equal(const Value& a, const Value& b);
std::partial_ordering compare(const Value& a, const Value& b);
bool contains(const Value& container, const Value& item);
Value add(const Value& a, const Value& b);
Value modulo(const Value& a, const Value& b);
Value negate(const Value& value);
/// Rounds toward zero.
int64_t truncate_to_integer(double value);

}  // namespace tutti::jinja
