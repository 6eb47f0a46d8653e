#pragma once

#include <string_view>

namespace tutti {

/// "0.1.0"
std::string_view version();

}  // namespace tutti
