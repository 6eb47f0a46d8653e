#pragma once

// Glob patterns that select parameters by name, as `model.freeze` and `optimizer.groups` do.

#include <string>

#include "core/graph/variable.h"
#include "core/options/option.h"

namespace tutti {

/// Whether a shell pattern (`*`, `?`, `[0-3]`) matches a dotted name, or the module that it is in:
/// both "layer1" and "*.bias" match "layer1.0.bias", but "layer1" does not match "layer10.bias".
bool matches(const std::string& pattern, const std::string& name);

/// Whether any of a setting's patterns does: it is null, one pattern or a list of them.
bool matches_any(const Setting& patterns, const std::string& name);

/// Declares one such pattern or a list of them.
Option name_patterns(std::string name, std::string help);

/// The variables that any of those patterns matches, in their order. Rejects a pattern that matches
/// none, since a mistyped one would otherwise change a run in silence.
Variables matching(const Setting& patterns, const Variables& variables);

}  // namespace tutti
