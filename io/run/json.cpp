#include "io/run/json.h"

#include <nlohmann/json.hpp>

namespace tutti {

std::string to_json_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + '\n';
}

}  // namespace tutti
