#include "io/data/dataset/setting_json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "core/base/error.h"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

Json as_json(const Setting& setting) {
  if (setting.is_null()) return nullptr;
  if (setting.kind() == Setting::Kind::scalar) return setting.text();
  const bool is_map = setting.kind() == Setting::Kind::map;
  Json json = is_map ? Json::object() : Json::array();
  for (size_t i = 0; i < setting.items().size(); ++i)
    (is_map ? json[setting.keys()[i]] : json[i]) = as_json(setting.items()[i]);
  return json;
}

Setting as_setting(const Json& json, const Origin& origin, int depth) {
  constexpr int kMaxDepth = 32;
  if (depth > kMaxDepth) origin.reject("its settings nest too deeply");
  Setting setting;
  if (json.is_object()) {
    setting = Setting::map();
    for (const auto& [key, value] : json.items())
      setting.set(key, as_setting(value, origin, depth + 1));
  } else if (json.is_array()) {
    std::vector<Setting> items;
    for (const Json& item : json) items.push_back(as_setting(item, origin, depth + 1));
    setting = Setting::list(std::move(items));
  } else if (!json.is_null()) {
    setting = json.is_string() ? json.get<std::string>() : json.dump();
  }
  setting.set_origin(origin);
  return setting;
}

}  // namespace

std::string to_json(const Setting& setting) {
  try {
    return as_json(setting).dump();
  } catch (const Json::type_error&) {
    throw InputError(
        "the name of a class or a column is not UTF-8; rename it, or save the data as UTF-8");
  }
}

Setting parse_setting(std::string_view json, const std::string& source) {
  const Json parsed = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (parsed.is_discarded()) throw InputError(fmt::format("{}: its settings are damaged", source));
  return as_setting(parsed, {.source = source}, 0);
}

std::vector<std::string> texts_of(const Setting& setting) {
  if (setting.kind() == Setting::Kind::scalar) return {setting.text()};
  std::vector<std::string> texts;
  for (const Setting& item : setting.items()) texts.push_back(item.text());
  return texts;
}

}  // namespace tutti
