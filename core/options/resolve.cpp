#include <fmt/format.h>

#include <algorithm>

#include "core/options/option.h"
#include "core/options/registry.h"
#include "core/options/structure.h"
#include "core/options/wording.h"

namespace tutti {
namespace {

using Kind = Option::Kind;

Setting resolve_as(const Option& option, Setting given, const std::string& name);

[[noreturn]] void reject_mismatch(const Option& option, const Setting& given) {
  given.reject_as_not(option::expectation(option));
}

void check_range(const Option& option, const Setting& given, double value) {
  const auto& lower = option.lower;
  const auto& upper = option.upper;
  if ((lower && (lower->inclusive ? value < lower->value : value <= lower->value)) ||
      (upper && (upper->inclusive ? value > upper->value : value >= upper->value))) {
    reject_mismatch(option, given);
  }
}

[[noreturn]] void reject_missing(const Option& option, const Setting& parent) {
  const std::string help = option.help.empty() ? "" : ". " + option.help;
  parent.origin().reject(fmt::format("missing key '{}', which takes {}{}",
                                     option::full_key(parent.name(), option.name),
                                     option::expectation(option), help));
}

Setting resolve_choice(const Option& option, const Setting& given) {
  if (given.kind() != Setting::Kind::scalar) reject_mismatch(option, given);
  if (std::ranges::find(option.words, given.text()) == option.words.end()) {
    given.reject(fmt::format("unknown value '{}'; {}", given.text(),
                             option::suggestion(given.text(), option.words)));
  }
  return given;
}

Setting resolve_path(const Option& option, Setting given) {
  if (option.is_from_working_folder) {
    given.set_origin({.source = given.origin().source, .line = given.origin().line});
  }
  return Setting::from_path(given.path());
}

Setting resolve_list(const Option& option, const Setting& given) {
  if (given.kind() != Setting::Kind::list) reject_mismatch(option, given);
  check_range(option, given, static_cast<double>(given.items().size()));
  std::vector<Setting> items;
  items.reserve(given.items().size());
  for (const Setting& item : given.items()) {
    items.push_back(resolve_as(option.children.front(), item,
                               fmt::format("{}[{}]", given.name(), items.size())));
  }
  return Setting::list(std::move(items));
}

Setting resolve_named(const Option& option, const Setting& given) {
  if (given.kind() != Setting::Kind::map) reject_mismatch(option, given);
  check_range(option, given, static_cast<double>(given.items().size()));
  Setting result = Setting::map();
  for (const std::string& key : given.keys()) {
    result.set(
        key, resolve_as(option.children.front(), given[key], option::full_key(given.name(), key)));
  }
  return result;
}

/// Whether a section, or any choice of a component, has the key.
bool can_hold(const Option& option, const std::string& key) {
  if (option.kind == Kind::section) return option::find(option.children, key) != nullptr;
  return option.kind == Kind::component &&
         std::ranges::any_of(option.catalog->entries(), [&](const Catalog::Entry& entry) {
           return option::find(entry.options, key) != nullptr;
         });
}

Setting resolve_members(const Options& members, const Setting& given) {
  // A misspelt key is also a missing one, and the spelling is the more useful report.
  for (const std::string& key : given.keys()) {
    if (option::find(members, key) != nullptr) continue;
    std::vector<std::string> known(members.size());
    std::ranges::transform(members, known.begin(), &Option::name);
    const auto home =
        std::ranges::find_if(members, [&](const Option& member) { return can_hold(member, key); });
    const std::string remedy =
        home == members.end() ? option::suggestion(key, known)
                              : fmt::format("did you mean '{}'?",
                                            option::full_key(given.name(), home->name + "." + key));
    given[key].origin().reject(
        fmt::format("unknown key '{}'; {}", option::full_key(given.name(), key), remedy));
  }
  Setting result = Setting::map();
  for (const Option& member : members) {
    Setting value;
    if (const Setting* written = given.find(member.name)) {
      value = *written;
    } else if (member.fallback) {
      value = *member.fallback;
    } else if (member.kind == Kind::section) {
      value.set_origin(given.origin());
    } else {
      reject_missing(member, given);
    }
    result.set(member.name,
               resolve_as(member, std::move(value), option::full_key(given.name(), member.name)));
  }
  return result;
}

Setting resolve_section(const Option& option, const Setting& given) {
  if (!given.is_null() && given.kind() != Setting::Kind::map) reject_mismatch(option, given);
  return resolve_members(option.children, option::long_form(option, given));
}

Setting resolve_component(const Option& option, const Setting& written) {
  const Catalog& catalog = *option.catalog;
  Setting given = option::long_form(option, written);
  if (given.kind() != Setting::Kind::map) reject_mismatch(option, given);
  if (given.find(catalog.tag()) == nullptr && option.fallback) {
    given = merge(option, *option.fallback, given);
    given.set_name(written.name());
  }
  Options members = {option::choice(catalog.tag(), {}, catalog.names())};
  if (given.find(catalog.tag()) == nullptr) reject_missing(members.front(), given);
  Setting name = given[catalog.tag()];
  name.set_name(written.name());
  const Options& own = catalog.entries()[catalog.index_of(name)].options;
  members.insert(members.end(), own.begin(), own.end());
  return resolve_members(members, given);
}

Setting resolve_either(const Option& option, const Setting& given) {
  if (option.children.empty()) return given;
  const Option* chosen = option::fitting_alternative(option, given);
  if (chosen == nullptr) {
    // The fault inside the alternative that was meant says more than a list of them all. A lone
    // word or number, though, could have been meant for any.
    chosen = option::intended_alternative(option, given);
    if (chosen == nullptr || (given.kind() == Setting::Kind::scalar && chosen->kind != Kind::path &&
                              chosen->kind != Kind::component)) {
      reject_mismatch(option, given);
    }
  }
  return resolve_as(*chosen, given, given.name());
}

Setting resolve_value(const Option& option, const Setting& given) {
  if (given.is_null() && option.fallback && option.fallback->is_null()) return given;
  switch (option.kind) {
    case Kind::flag: return given.flag();
    case Kind::integer:
      check_range(option, given, static_cast<double>(given.integer()));
      return given.integer();
    case Kind::real: check_range(option, given, given.real()); return given.real();
    case Kind::duration: check_range(option, given, given.seconds()); return given;
    case Kind::text: return given.text();
    case Kind::choice: return resolve_choice(option, given);
    case Kind::path: return resolve_path(option, given);
    case Kind::list: return resolve_list(option, given);
    case Kind::named: return resolve_named(option, given);
    case Kind::either: return resolve_either(option, given);
    case Kind::section: return resolve_section(option, given);
    case Kind::component: break;
  }
  return resolve_component(option, given);
}

Setting resolve_as(const Option& option, Setting given, const std::string& name) {
  if (option.implications != nullptr) given = option.implications(std::move(given));
  given.set_name(name);
  Setting result = resolve_value(option, given);
  result.set_name(name);
  result.set_origin(given.origin());
  return result;
}

}  // namespace

Setting resolve(const Option& declaration, const Setting& given) {
  return resolve_as(declaration, given, declaration.name);
}

}  // namespace tutti
