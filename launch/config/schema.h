#pragma once

// What `tutti schema` prints, so that editors can complete and validate configs.

#include "core/options/option.h"

namespace tutti {

/// A JSON Schema (draft 7) of the configs that a declaration takes, for editors. Nothing in it is
/// required, since a file may inherit any key.
std::string json_schema(const Option& declaration);

}  // namespace tutti
