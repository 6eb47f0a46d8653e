#pragma once

// Heavy or conflicting libraries are kept in modules beside libtutti, and loaded on demand.

#include <string>

namespace tutti {

/// A function of libtutti_NAME.so. `flags` are further ones of dlopen(3). Throws an `Error`.
void* module_function(const std::string& name, const char* function, int flags = 0);

}  // namespace tutti
