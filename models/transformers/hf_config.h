#pragma once

// A Hugging Face `config.json`. It notes which keys are read, so that a setting which tutti does
// not implement is refused and never ignored.

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "core/graph/tensor.h"
#include "core/options/setting.h"

namespace tutti {

/// Each reader takes the value that transformers gives to a key that is absent, and throws an
/// `InputError` that names the file and the key.
class HfConfig {
 public:
  using Keys = std::initializer_list<const char*>;

  explicit HfConfig(Setting keys);

  const Setting& keys() const { return keys_; }
  /// Null if it is absent.
  const Setting& get(const std::string& key);
  int64_t size(const std::string& key, int64_t fallback);
  /// For a size that null switches off.
  std::optional<int64_t> optional_size(const std::string& key, std::optional<int64_t> fallback);
  int64_t depth(const std::string& key, int64_t fallback);
  /// A number of heads, which must divide `width`.
  int64_t divisor(const std::string& key, int64_t fallback, int64_t width);
  double number(const std::string& key, double fallback);
  double rate(const std::string& key, double fallback);
  bool flag(const std::string& key, bool fallback);
  std::string text(const std::string& key, const std::string& fallback);
  std::function<Tensor(const Tensor&)> activation(const std::string& key,
                                                  const std::string& fallback);
  /// The row of `pad_token_id`, which gets no gradient from its lookups.
  std::optional<int64_t> padding(int64_t vocabulary, std::optional<int64_t> fallback);

  /// For a key of which tutti has only one value.
  void require(const std::string& key, const std::string& value);
  /// For keys that change no result.
  void ignore(Keys keys) { read_.insert(keys.begin(), keys.end()); }
  /// Refuses any other key, unless it is null, false or empty.
  void require_all_read() const;
  [[noreturn]] void reject(const std::string& key, std::string_view problem) const;

 private:
  Setting keys_;
  std::set<std::string> read_;
};

}  // namespace tutti
