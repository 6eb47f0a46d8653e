#pragma once

// The filters, tests, methods and global functions, by name.

#include "io/data/jinja/runtime/arguments.h"

namespace tutti::jinja {

using BuiltinTable = std::unordered_map<std::string_view, Builtin>;

// These two refuse a name that is not supported.
Builtin filter_named(std::string_view name);
Builtin test_named(std::string_view name);

/// The method bound to its subject, if Python has one. The sandbox hides those that would change
/// the subject, so they are undefined.
std::optional<Value> find_method(const Value& subject, std::string_view name);
/// `now` is the time that `strftime_now` formats, if it is a number.
std::optional<Value> find_global(std::string_view name, const Value& now);

// The parts of those tables that have files of their own.
const BuiltinTable& sequence_filters();
const BuiltinTable& string_methods();

}  // namespace tutti::jinja
