#pragma once

// The version of this release of tutti.

#include <string_view>

#pragma GCC visibility push(default)
namespace tutti {

/// "0.1.0"
std::string_view version();

}  // namespace tutti
#pragma GCC visibility pop
