#include "launch/config/schema.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/options/registry.h"
#include "core/options/structure.h"

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;
using Kind = Option::Kind;

class SchemaWriter {
 public:
  Json whole(const Option& declaration) && {
    Json schema{{"$schema", "http://json-schema.org/draft-07/schema#"}, {"title", "tutti config"}};
    schema.update(members(declaration.children));
    schema["properties"]["extends"] = {
        {"type", {"string", "null"}},
        {"description", "A config that this one inherits from and overrides."}};
    schema["definitions"] = std::move(definitions_);
    return schema;
  }

 private:
  Json of(const Option& option) {
    Json schema = values_of(option);
    const bool takes_null =
        option.fallback ? option.fallback->is_null() : option.kind == Kind::section;
    if (takes_null) schema = {{"anyOf", {schema, {{"type", "null"}}}}};
    if (option.help.empty()) return schema;
    schema["description"] =
        option.help + (option.fallback ? " Default: " + to_string(*option.fallback) : "");
    return schema;
  }

  Json values_of(const Option& option) {
    switch (option.kind) {
      case Kind::flag: return {{"type", "boolean"}};
      case Kind::integer: return number("integer", option);
      case Kind::real: return number("number", option);
      case Kind::text:
      case Kind::path: return {{"type", {"string", "number", "boolean"}}};
      case Kind::choice: return {{"enum", option.words}};
      case Kind::duration: return {{"type", "string"}};
      case Kind::list: return {{"type", "array"}, {"items", of(option.children.front())}};
      case Kind::named:
        return {{"type", "object"}, {"additionalProperties", of(option.children.front())}};
      case Kind::section: return members(option.children);
      case Kind::component: return {{"allOf", Json::array({reference_to(*option.catalog)})}};
      case Kind::either: break;
    }
    Json alternatives = Json::object();
    for (const Option& child : option.children) alternatives["anyOf"].push_back(of(child));
    return alternatives;
  }

  static Json number(const char* type, const Option& option) {
    Json schema{{"type", type}};
    if (option.lower)
      schema[option.lower->inclusive ? "minimum" : "exclusiveMinimum"] = option.lower->value;
    if (option.upper)
      schema[option.upper->inclusive ? "maximum" : "exclusiveMaximum"] = option.upper->value;
    return schema;
  }

  Json members(const Options& options) {
    Json properties = Json::object();
    for (const Option& member : options) {
      properties[member.name] = of(member);
      if (!member.has_keys_beside) continue;
      for (const Catalog::Entry& entry : member.catalog->entries()) {
        for (const Option& beside : entry.options) {
          if (!properties.contains(beside.name)) properties[beside.name] = of(beside);
        }
      }
    }
    return {{"type", "object"}, {"properties", properties}, {"additionalProperties", false}};
  }

  /// A name alone, or a map whose keys depend on the name if that is there.
  Json reference_to(const Catalog& catalog) {
    std::string name = catalog.noun();
    std::ranges::replace(name, ' ', '_');
    if (!definitions_.contains(name)) {
      definitions_[name] = true;  // A component may hold others of its kind.
      const Json names{{"enum", catalog.names()}};
      Json map{{"type", "object"}, {"properties", {{catalog.tag(), names}}}};
      for (const Catalog::Entry& entry : catalog.entries()) {
        Json own = members(entry.options);
        own["properties"][catalog.tag()] = {{"description", entry.help}};
        const Json is_named{{"properties", {{catalog.tag(), {{"const", entry.name}}}}},
                            {"required", Json::array({catalog.tag()})}};
        map["allOf"].push_back({{"if", is_named}, {"then", own}});
      }
      definitions_[name] = {{"anyOf", {names, map}}};
    }
    return {{"$ref", "#/definitions/" + name}};
  }

  Json definitions_ = Json::object();
};

}  // namespace

std::string json_schema(const Option& declaration) {
  return SchemaWriter().whole(declaration).dump(1) + '\n';
}

}  // namespace tutti
