#include "core/options/structure.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/error.h"
#include "core/options/registry.h"

namespace tutti::option {
namespace {

bool has_outline(const Option& option, const Setting& given) {
  const bool is_scalar = given.kind() == Setting::Kind::scalar;
  const bool is_map = given.kind() == Setting::Kind::map;
  switch (option.kind) {
    case Option::Kind::list: return given.kind() == Setting::Kind::list;
    case Option::Kind::named: return is_map;
    case Option::Kind::either: return intended_alternative(option, given) != nullptr;
    case Option::Kind::component: return is_scalar || given.find(option.catalog->tag()) != nullptr;
    case Option::Kind::section:
      return is_map && std::ranges::all_of(option.children, [&](const Option& member) {
               return !is_required(member) || given.find(member.name) != nullptr;
             });
    default: return is_scalar;
  }
}

bool accepts(const Option& option, const Setting& given) {
  try {
    resolve(option, given);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

/// The component of a section that a key beside it belongs to, or null.
const Option* owner_of(const Option& section, const std::string& key) {
  const auto declares = [&](const Catalog::Entry& entry) {
    return find(entry.options, key) != nullptr;
  };
  for (const Option& member : section.children) {
    if (member.has_keys_beside && std::ranges::any_of(member.catalog->entries(), declares))
      return &member;
  }
  return nullptr;
}

Setting with_keys_gathered(const Option& section, const Setting& given) {
  Setting result = Setting::map();
  result.set_origin(given.origin());
  result.set_name(given.name());
  for (const std::string& key : given.keys()) {
    if (owner_of(section, key) == nullptr) result.set(key, given[key]);
  }
  for (const std::string& key : given.keys()) {
    const Option* owner = owner_of(section, key);
    if (owner == nullptr) continue;
    Setting component = Setting::map();
    component.set_origin(given[key].origin());
    if (const Setting* written = result.find(owner->name)) component = long_form(*owner, *written);
    if (component.kind() != Setting::Kind::map) continue;
    if (component.find(key) != nullptr) {
      given[key].origin().reject(
          fmt::format("'{}' is given both in and beside '{}'; keep one", key, owner->name));
    }
    component.set(key, given[key]);
    result.set(owner->name, component);
  }
  return result;
}

/// A component that has a path of its own name needs no other: `{onnx: FILE}`.
Setting with_name_implied(const Catalog& catalog, Setting given) {
  for (const Catalog::Entry& entry : catalog.entries()) {
    const Option* namesake = find(entry.options, entry.name);
    if (namesake != nullptr && namesake->kind == Option::Kind::path &&
        given.find(entry.name) != nullptr && given.find(catalog.tag()) == nullptr) {
      given.set(catalog.tag(), entry.name);
    }
  }
  return given;
}

template <typename Predicate>
const Option* first(const Options& options, const Predicate& predicate) {
  const auto found = std::ranges::find_if(options, predicate);
  return found == options.end() ? nullptr : &*found;
}

}  // namespace

std::string full_key(std::string_view parent, std::string_view key) {
  return parent.empty() ? std::string(key) : fmt::format("{}.{}", parent, key);
}

const Option* find(const Options& members, std::string_view name) {
  return first(members, [&](const Option& member) { return member.name == name; });
}

bool is_required(const Option& option) {
  if (option.fallback) return false;
  return option.kind != Option::Kind::section || std::ranges::any_of(option.children, is_required);
}

Setting long_form(const Option& option, const Setting& given) {
  if (option.kind == Option::Kind::section && given.kind() == Setting::Kind::map)
    return with_keys_gathered(option, given);
  if (option.kind != Option::Kind::component) return given;
  if (given.kind() == Setting::Kind::map) return with_name_implied(*option.catalog, given);
  if (given.kind() != Setting::Kind::scalar) return given;
  Setting map = Setting::map({{option.catalog->tag(), given}});
  map.set_origin(given.origin());
  map.set_name(given.name());
  return map;
}

const Option* intended_alternative(const Option& either, const Setting& given) {
  return first(either.children, [&](const Option& option) { return has_outline(option, given); });
}

const Option* fitting_alternative(const Option& either, const Setting& given) {
  return first(either.children, [&](const Option& option) { return accepts(option, given); });
}

}  // namespace tutti::option
