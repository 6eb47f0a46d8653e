#pragma once

// How settings line up with their declaration, for the functions that walk both.

#include <string>
#include <string_view>

#include "core/options/option.h"

namespace tutti::option {

/// Any value at all, for its reader to check. It is an `either` without alternatives.
inline Option anything() { return either({}, {}, {}); }

/// "optimizer" and "lr" give "optimizer.lr".
std::string full_key(std::string_view parent, std::string_view key);

/// The option with a name, or null.
const Option* find(const Options& members, std::string_view name);

/// Whether leaving the option out is a fault.
bool is_required(const Option& option);

/// A component's `sgd` as `{name: sgd}`, or a section with the keys that stand beside a component
/// moved into it. All else is returned as it is.
Setting long_form(const Option& option, const Setting& given);

/// The first alternative of an `either` that a setting has the structure of, be its values right or
/// wrong: a list for a list, a name for a component, the required keys for a section. Or null.
const Option* intended_alternative(const Option& either, const Setting& given);

/// The first alternative of an `either` that accepts a setting, or null.
const Option* fitting_alternative(const Option& either, const Setting& given);

}  // namespace tutti::option
