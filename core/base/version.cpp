#include "core/base/version.h"

namespace tutti {

std::string_view version() { return TUTTI_VERSION; }

}  // namespace tutti
