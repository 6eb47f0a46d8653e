#pragma once

// Registries of the components that a config can name, such as models, losses and optimisers. A
// program may add its own.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include <any>
#include "core/base/error.h"
#include "core/options/option.h"

#pragma GCC visibility push(default)
namespace tutti {

/// The names and options of all the components of one kind.
class Catalog {
 public:
  struct Entry {
    std::string name;
    std::string help;
    Options options;
    /// What others must know of the component before it is built. Each registry says which type.
    std::any traits;
  };

  /// `noun` is what messages call a component, and `tag` is the key that holds its name. Every
  /// entry takes the `shared` options after its own, unless it has one of the same name.
  explicit Catalog(std::string noun, std::string tag = "name", Options shared = {});

  const std::string& noun() const { return noun_; }
  const std::string& tag() const { return tag_; }
  const Options& shared() const { return shared_; }
  const std::vector<Entry>& entries() const { return entries_; }
  std::vector<std::string> names() const;
  /// The entry that a setting names, or null.
  const Entry* find(const Setting& name) const;
  /// The position of the entry that a setting names. Rejects the setting if there is none.
  size_t index_of(const Setting& name) const;
  /// Whether a key of a resolved component is the shared option, and not one of its own.
  bool is_shared(const Setting& component, std::string_view key) const;
  /// Those of a resolved component's entry, or else the defaults.
  template <typename Traits>
  Traits traits_of(const Setting& component) const {
    const auto* traits = std::any_cast<Traits>(&entries_[index_of(component[tag_])].traits);
    return traits != nullptr ? *traits : Traits();
  }

 protected:
  /// Throws if the name is taken.
  void declare(Entry entry);

 private:
  std::string noun_;
  std::string tag_;
  Options shared_;
  std::vector<Entry> entries_;
  std::vector<size_t> own_options_;  ///< How many each entry has.
};

/// A catalog that can also build its components, from their settings and a `Context`.
template <typename Product, typename... Context>
class Registry : public Catalog {
 public:
  using Factory = std::function<std::unique_ptr<Product>(const Setting&, Context...)>;
  using Catalog::Catalog;

  void add(Entry entry, Factory factory) {
    if (!factory) throw Error("the " + noun() + " '" + entry.name + "' has no factory");
    declare(std::move(entry));
    factories_.push_back(std::move(factory));
  }

  /// Builds the component that the settings name, resolving them first.
  std::unique_ptr<Product> create(const Setting& settings, Context... context) const {
    const Setting resolved = resolve(option::component(settings.name(), {}, *this), settings);
    return factories_[index_of(resolved[tag()])](resolved, context...);
  }

 private:
  std::vector<Factory> factories_;
};

}  // namespace tutti
#pragma GCC visibility pop
