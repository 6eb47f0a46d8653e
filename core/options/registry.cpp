#include "core/options/registry.h"

#include <fmt/format.h>

#include <algorithm>

#include <span>
#include "core/base/error.h"
#include "core/options/wording.h"

namespace tutti {

Catalog::Catalog(std::string noun, std::string tag, Options shared)
    : noun_(std::move(noun)), tag_(std::move(tag)), shared_(std::move(shared)) {}

std::vector<std::string> Catalog::names() const {
  std::vector<std::string> names(entries_.size());
  std::ranges::transform(entries_, names.begin(), &Entry::name);
  return names;
}

const Catalog::Entry* Catalog::find(const Setting& name) const {
  const auto found =
      std::ranges::find_if(entries_, [&](const Entry& entry) { return name.is(entry.name); });
  return found == entries_.end() ? nullptr : &*found;
}

size_t Catalog::index_of(const Setting& name) const {
  const Entry* entry = find(name);
  if (entry == nullptr) {
    name.reject(fmt::format("unknown {} '{}'; {}", noun_, to_string(name),
                            option::suggestion(to_string(name), names())));
  }
  return entry - entries_.data();
}

bool Catalog::is_shared(const Setting& component, std::string_view key) const {
  const size_t index = index_of(component[tag_]);
  const auto shared = std::span(entries_[index].options).subspan(own_options_[index]);
  return std::ranges::count(shared, key, &Option::name) > 0;
}

void Catalog::declare(Entry entry) {
  if (find(entry.name) != nullptr) {
    throw Error(fmt::format("the {} '{}' is registered already", noun_, entry.name));
  }
  own_options_.push_back(entry.options.size());
  for (const Option& option : shared_) {
    if (std::ranges::count(entry.options, option.name, &Option::name) == 0)
      entry.options.push_back(option);
  }
  entries_.push_back(std::move(entry));
}

}  // namespace tutti
