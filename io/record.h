#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tutti {

/// A JSON object that keeps its keys in the order in which they were first set.
///
///     Record().set("count", 10).set("eval", Record().set("loss", 0.61))
class Record {
 public:
  /// Infinities and NaNs become null, since JSON has neither.
  Record& set(std::string_view key, double number);
  template <std::integral T>
  Record& set(std::string_view key, T number) {
    if constexpr (std::same_as<T, bool>) {
      return set_json(key, number ? "true" : "false");
    } else {
      return set_json(key, std::to_string(number));
    }
  }
  Record& set(std::string_view key, std::string_view text);
  Record& set(std::string_view key, const std::vector<double>& numbers);
  Record& set(std::string_view key, const std::vector<int64_t>& numbers);
  Record& set(std::string_view key, const Record& nested);
  /// Sets each of another record's keys.
  Record& update(const Record& other);

  /// Those entries that are numbers, with a NaN for a null.
  std::vector<std::pair<std::string, double>> numbers() const;

  /// On one line, without a line end.
  std::string json() const;
  /// With a line for each key, and a line end after the last.
  std::string indented_json() const;

 private:
  Record& set_json(std::string_view key, std::string json);

  std::vector<std::pair<std::string, std::string>> entries_;
};

}  // namespace tutti
