#pragma once

// The config's schema: declares keys with their types, defaults and bounds, and validates and
// merges settings against them.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/options/setting.h"

#pragma GCC visibility push(default)
namespace tutti {

class Catalog;

/// The one declaration of a setting. Validation, error messages and help all come from it.
///
///     option::real("lr", "Learning rate.").defaults_to(1e-3).at_least(0)
struct Option {
  enum class Kind : uint8_t {
    flag,
    integer,
    real,
    text,
    choice,
    path,
    duration,
    list,
    named,
    either,
    section,
    component,
  };
  struct Bound {
    double value;
    bool inclusive;
  };

  Kind kind;
  std::string name;
  std::string help;
  std::optional<Setting> fallback;  ///< Without one, the option is required.
  std::optional<Bound> lower;
  std::optional<Bound> upper;
  std::vector<std::string> words;    ///< Of a choice.
  std::vector<Option> children;      ///< Members, alternatives, or the one kind of element.
  const Catalog* catalog = nullptr;  ///< Of a component.
  /// Adds what some given settings imply, before they are checked. They may be of any shape.
  Setting (*implications)(Setting) = nullptr;
  std::string displaced;  ///< See `displaces`.
  bool is_operational = false;
  bool is_from_working_folder = false;
  bool has_keys_beside = false;

  /// A default of `nullptr` also makes null a valid value.
  Option defaults_to(Setting value) &&;
  /// Bounds hold for a number, the seconds of a duration, or the length of a list or named map.
  Option at_least(double bound) &&;
  Option above(double bound) &&;
  Option at_most(double bound) &&;
  Option below(double bound) &&;
  /// Marks an option that may change when a run resumes, since it leaves past steps as they were.
  Option operational() &&;
  /// Names a key beside it that says the same in other units. Where this one is merged over that
  /// one from another source, that one is dropped.
  Option displaces(std::string key) &&;
  /// Lets a component's own keys also stand beside it in its section: `{compression: topk,
  /// ratio: 0.1}` is short for `{compression: {name: topk, ratio: 0.1}}`.
  Option with_keys_beside() &&;
  Option with_implications(Setting (*add)(Setting)) && {
    implications = add;
    return std::move(*this);
  }
  /// Makes a path relative to the working folder, wherever it was written.
  Option from_working_folder() &&;
};
using Options = std::vector<Option>;

namespace option {

Option flag(std::string name, std::string help);
Option integer(std::string name = {}, std::string help = {});
Option real(std::string name = {}, std::string help = {});
Option text(std::string name = {}, std::string help = {});
Option choice(std::string name, std::string help, std::vector<std::string> words);
/// A fixed word, as an alternative in `either`.
Option word(std::string word);
/// Expands ${NAME} from the environment, and resolves to an absolute path: read it with
/// `Setting::path`. Paths are operational: it is what a file holds that matters.
Option path(std::string name = {}, std::string help = {});
Option duration(std::string name = {}, std::string help = {});
Option list(std::string name, std::string help, Option element);
/// A map whose keys the user chooses.
Option named(std::string name, std::string help, Option element);
/// The first alternative that fits.
Option either(std::string name, std::string help, Options alternatives);
/// A map with fixed keys. It may be left out if all its members may.
Option section(std::string name, std::string help, Options members);
/// One entry of a catalog with its options: `{name: sgd, lr: 0.1}`, or `sgd` for short. Where
/// the name is left out, the default's is taken.
Option component(std::string name, std::string help, const Catalog& catalog);

}  // namespace option

/// Checks settings against their declaration and returns them complete: defaults filled in, short
/// forms expanded, paths absolute and numbers in one spelling. Throws an `InputError` at the first
/// fault, with its file, line and remedy. Resolving the result changes nothing. The declaration's
/// name starts every key, so that of a whole config is empty.
Setting resolve(const Option& declaration, const Setting& given);

/// Merges `over` into `base`, neither of which need be complete or valid. Maps merge and all else
/// replaces. Short forms expand first, and a component whose name changes loses the keys of `base`
/// that the new one lacks.
Setting merge(const Option& declaration, const Setting& base, const Setting& over);

/// The settings that decide what a run computes, which is all but paths and operational ones, by
/// full key. Values that mean the same are spelt the same.
std::map<std::string, std::string> defining_settings(const Option& declaration,
                                                     const Setting& resolved);

/// A Markdown reference: a table of the keys, then one for each component that they can name.
std::string describe(const Option& declaration);

}  // namespace tutti
#pragma GCC visibility pop
