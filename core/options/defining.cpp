#include <fmt/format.h>

#include "core/options/option.h"
#include "core/options/registry.h"
#include "core/options/structure.h"

namespace tutti {
namespace {

using Flat = std::map<std::string, std::string>;

void flatten(const Option& option, const Setting& setting, const std::string& key, Flat& flat);

void flatten_members(const Options& members, const Setting& setting, const std::string& key,
                     Flat& flat) {
  for (const Option& member : members) {
    flatten(member, setting[member.name], option::full_key(key, member.name), flat);
  }
}

/// Whether a value of this kind means no more and no less than its resolved text.
bool is_plain(Option::Kind kind) { return kind <= Option::Kind::choice; }

void flatten(const Option& option, const Setting& setting, const std::string& key, Flat& flat) {
  if (option.is_operational) return;
  if (setting.is_null() || is_plain(option.kind) ||
      (option.kind == Option::Kind::list && is_plain(option.children.front().kind))) {
    flat[key] = to_string(setting);
    return;
  }
  switch (option.kind) {
    case Option::Kind::duration: flat[key] = fmt::format("{}s", setting.seconds()); break;
    case Option::Kind::list:
      for (size_t i = 0; i < setting.items().size(); ++i) {
        flatten(option.children.front(), setting.items()[i], fmt::format("{}[{}]", key, i), flat);
      }
      break;
    case Option::Kind::named:
      for (const std::string& name : setting.keys()) {
        flatten(option.children.front(), setting[name], option::full_key(key, name), flat);
      }
      break;
    case Option::Kind::either:
      if (const Option* fitting = option::fitting_alternative(option, setting)) {
        flatten(*fitting, setting, key, flat);
      } else {
        flat[key] = to_string(setting);
      }
      break;
    case Option::Kind::section: flatten_members(option.children, setting, key, flat); break;
    case Option::Kind::component: {
      const Catalog& catalog = *option.catalog;
      const Catalog::Entry& entry = catalog.entries()[catalog.index_of(setting[catalog.tag()])];
      flat[option::full_key(key, catalog.tag())] = entry.name;
      flatten_members(entry.options, setting, key, flat);
      break;
    }
    default: break;
  }
}

}  // namespace

std::map<std::string, std::string> defining_settings(const Option& declaration,
                                                     const Setting& resolved) {
  Flat flat;
  flatten(declaration, resolve(declaration, resolved), declaration.name, flat);
  return flat;
}

}  // namespace tutti
