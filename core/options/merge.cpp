#include <algorithm>

#include "core/options/option.h"
#include "core/options/registry.h"
#include "core/options/structure.h"

namespace tutti {
namespace {

/// The component that the merged settings will name, if it is known.
const Catalog::Entry* merged_entry(const Catalog& catalog, const Setting& base,
                                   const Setting& over) {
  const Setting* name = over.find(catalog.tag());
  if (name == nullptr) name = base.find(catalog.tag());
  return name == nullptr ? nullptr : catalog.find(*name);
}

bool is_displaced(const std::string& key, const Options& members, const Setting& base,
                  const Setting& over) {
  return std::ranges::any_of(members, [&](const Option& member) {
    const Setting* rival = member.displaced == key ? over.find(member.name) : nullptr;
    return rival != nullptr && rival->origin().source != base[key].origin().source;
  });
}

Setting merge_maps(const Option& option, const Setting& base, const Setting& over) {
  const Options* members = &option.children;
  bool is_renamed = false;
  if (option.kind == Option::Kind::component) {
    const std::string& tag = option.catalog->tag();
    if (const Catalog::Entry* entry = merged_entry(*option.catalog, base, over)) {
      members = &entry->options;
      is_renamed = base.find(tag) != nullptr && !base[tag].is(entry->name);
    }
  }

  Setting result = Setting::map();
  // Faults of the whole map, such as a missing key, are best mended in a file.
  result.set_origin(over.origin().line > 0 || base.origin().line == 0 ? over.origin()
                                                                      : base.origin());
  for (const std::string& key : base.keys()) {
    if (is_displaced(key, *members, base, over)) continue;
    if (!is_renamed || option::find(*members, key) != nullptr) result.set(key, base[key]);
  }
  for (const std::string& key : over.keys()) {
    const Option* member =
        option.kind == Option::Kind::named ? &members->front() : option::find(*members, key);
    const Setting* inherited = result.find(key);
    result.set(key, member != nullptr && inherited != nullptr
                        ? merge(*member, *inherited, over[key])
                        : over[key]);
  }
  return result;
}

}  // namespace

Setting merge(const Option& declaration, const Setting& base, const Setting& over) {
  switch (declaration.kind) {
    case Option::Kind::either: {
      if (declaration.children.empty())
        return merge(option::named({}, {}, declaration), base, over);
      const Option* before = option::intended_alternative(declaration, base);
      const Option* after = option::intended_alternative(declaration, over);
      if (before == nullptr || (after != nullptr && after != before)) return over;
      return merge(*before, base, over);
    }
    case Option::Kind::named:
    case Option::Kind::section:
    case Option::Kind::component: {
      const Setting lower = option::long_form(declaration, base);
      const Setting upper = option::long_form(declaration, over);
      if (lower.kind() != Setting::Kind::map || upper.kind() != Setting::Kind::map) return over;
      return merge_maps(declaration, lower, upper);
    }
    default: return over;
  }
}

}  // namespace tutti
