#pragma once

// The values of a config, each with the file and line that it came from. option.h declares what
// they may be.

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#pragma GCC visibility push(default)
namespace tutti {

/// Where a setting was written.
struct Origin {
  std::string source;            ///< A file's name, or "command line". Empty for a default.
  int line = 0;                  ///< From 1, or 0 where there are no lines.
  std::filesystem::path folder;  ///< What a relative path written there is relative to.

  /// Throws an `InputError` that reads "FILE:LINE: PROBLEM".
  [[noreturn]] void reject(std::string_view problem) const;
};

/// A tree of settings, whatever syntax it came from: nothing, text, a list, or a map that keeps its
/// order. Once `resolve` has checked it against declared options, every declared key is there and
/// its typed reader succeeds. Otherwise a reader throws an `InputError` that names the place.
class Setting {
 public:
  enum class Kind : uint8_t { null, scalar, list, map };

  Setting() = default;
  Setting(std::nullptr_t) {}
  Setting(std::string text);
  Setting(const char* text);
  Setting(bool flag);
  Setting(double number);
  template <std::integral T>
  Setting(T number) : Setting(std::to_string(number)) {}
  /// The setting whose `path()` is this one, whatever characters it holds.
  static Setting from_path(const std::filesystem::path& path);
  static Setting list(std::vector<Setting> items = {});
  static Setting map(std::vector<std::pair<std::string, Setting>> entries = {});

  Kind kind() const { return kind_; }
  bool is_null() const { return kind_ == Kind::null; }
  /// Whether this is the given word, such as "auto".
  bool is(std::string_view word) const { return kind_ == Kind::scalar && text_ == word; }

  const std::string& text() const;
  bool flag() const;
  int64_t integer() const;
  double real() const;
  /// Whether this is a number with a unit of time, such as "20s", "10m" or "1.5h".
  bool is_duration() const;
  double seconds() const;
  /// An absolute path, with ${NAME} taken from the environment. `$${` stands for a plain `${`.
  std::filesystem::path path() const;
  /// A list's numbers, or a lone number as a list of one.
  std::vector<int64_t> integers() const;
  std::vector<double> reals() const;

  /// A list's items or a map's values.
  const std::vector<Setting>& items() const { return items_; }
  /// A map's keys, in step with `items`.
  const std::vector<std::string>& keys() const { return keys_; }
  const Setting* find(std::string_view key) const;
  const Setting& operator[](std::string_view key) const;
  /// Adds an entry to a map, or replaces the one with that key.
  void set(std::string key, Setting value);

  const Origin& origin() const { return origin_; }
  void set_origin(Origin origin) { origin_ = std::move(origin); }
  /// The full key, such as "optimizer.lr" or "data.transforms[0].size". `resolve` sets it.
  const std::string& name() const { return name_; }
  void set_name(std::string name) { name_ = std::move(name); }

  /// Throws an `InputError` that reads "FILE:LINE: NAME: PROBLEM".
  [[noreturn]] void reject(std::string_view problem) const;
  /// Rejects this as not being what was expected, such as "a number".
  [[noreturn]] void reject_as_not(std::string_view expected) const;

 private:
  Kind kind_ = Kind::null;
  std::string text_;
  std::vector<std::string> keys_;
  std::vector<Setting> items_;
  Origin origin_;
  std::string name_;
};

/// On one line, as in "{name: sgd, lr: 0.05}".
std::string to_string(const Setting& setting);

}  // namespace tutti
#pragma GCC visibility pop
