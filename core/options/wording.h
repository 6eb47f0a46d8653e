#pragma once

// The phrases that error messages and the reference share.

#include <string>
#include <string_view>
#include <vector>

#include "core/options/option.h"

namespace tutti::option {

/// What an option takes, as in "a number (at least 0, below 1)".
std::string expectation(const Option& option);

/// "did you mean 'momentum'?" if one of the known words is near, and else "choose a, b or c".
std::string suggestion(std::string_view given, const std::vector<std::string>& known);

}  // namespace tutti::option
