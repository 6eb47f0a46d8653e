#include "core/options/setting.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <optional>

#include "core/base/error.h"

namespace tutti {
namespace {

template <typename Number>
std::optional<Number> parse(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole_text = error == std::errc() && end == text.data() + text.size();
  if (!is_whole_text || !std::isfinite(number)) return std::nullopt;
  return number;
}

std::optional<double> parse_seconds(std::string_view text) {
  constexpr auto kUnits = std::to_array<std::pair<std::string_view, double>>(
      {{"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}, {"d", 86400}});
  for (const auto& [unit, seconds] : kUnits) {
    if (!text.ends_with(unit)) continue;
    const auto count = parse<double>(text.substr(0, text.size() - unit.size()));
    if (count && *count >= 0) return *count * seconds;
  }
  return std::nullopt;
}

std::string expand_variables(const Setting& setting) {
  const std::string& text = setting.text();
  const std::string spelled = text.starts_with("~/") ? "${HOME}" + text.substr(1) : text;
  std::string expanded;
  for (std::string_view rest = spelled; !rest.empty();) {
    if (rest.starts_with("$${")) {
      expanded += "${";
      rest.remove_prefix(3);
    } else if (rest.starts_with("${")) {
      const size_t close = rest.find('}');
      if (close == std::string_view::npos) {
        setting.reject("'${' has no closing '}'; write '$${' for those two characters themselves");
      }
      const std::string variable(rest.substr(2, close - 2));
      const char* value = std::getenv(variable.c_str());
      // An empty value would quietly turn ${DATA}/x into /x.
      if (value == nullptr || *value == '\0') {
        setting.reject(
            fmt::format("the environment variable {} is {}; export it, or write the path in full",
                        variable, value == nullptr ? "not set" : "empty"));
      }
      expanded += value;
      rest.remove_prefix(close + 1);
    } else {
      expanded += rest.front();
      rest.remove_prefix(1);
    }
  }
  return expanded;
}

template <typename Number>
std::vector<Number> numbers(const Setting& setting, Number (Setting::*read)() const) {
  if (setting.kind() != Setting::Kind::list) return {(setting.*read)()};
  std::vector<Number> result;
  result.reserve(setting.items().size());
  for (const Setting& item : setting.items()) result.push_back((item.*read)());
  return result;
}

}  // namespace

void Origin::reject(std::string_view problem) const {
  if (source.empty()) throw InputError(std::string(problem));
  if (line == 0) throw InputError(fmt::format("{}: {}", source, problem));
  throw InputError(fmt::format("{}:{}: {}", source, line, problem));
}

Setting::Setting(std::string text) : kind_(Kind::scalar), text_(std::move(text)) {}
Setting::Setting(const char* text) : Setting(std::string(text)) {}
Setting::Setting(bool flag) : Setting(flag ? "true" : "false") {}
Setting::Setting(double number) : Setting(fmt::format("{}", number)) {}

Setting Setting::from_path(const std::filesystem::path& path) {
  std::string text = path.string();
  for (size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at + 3)) {
    text.insert(at, "$");
  }
  return text;
}

Setting Setting::list(std::vector<Setting> items) {
  Setting list;
  list.kind_ = Kind::list;
  list.items_ = std::move(items);
  return list;
}

Setting Setting::map(std::vector<std::pair<std::string, Setting>> entries) {
  Setting map;
  map.kind_ = Kind::map;
  for (auto& [key, value] : entries) map.set(std::move(key), std::move(value));
  return map;
}

const std::string& Setting::text() const {
  if (kind_ != Kind::scalar) reject_as_not("text");
  return text_;
}

bool Setting::flag() const {
  if (strcasecmp(text_.c_str(), "true") == 0) return true;
  if (strcasecmp(text_.c_str(), "false") == 0) return false;
  reject_as_not("true or false");
}

int64_t Setting::integer() const {
  if (const auto number = parse<int64_t>(text_)) return *number;
  // "1e6" is a whole number too, as far as a double holds them all.
  const auto number = parse<double>(text_);
  if (!number || *number != std::trunc(*number) || std::abs(*number) >= 0x1p53) {
    reject_as_not("a whole number");
  }
  return static_cast<int64_t>(*number);
}

double Setting::real() const {
  const auto number = parse<double>(text_);
  if (!number) reject_as_not("a number");
  return *number;
}

bool Setting::is_duration() const { return parse_seconds(text_).has_value(); }

double Setting::seconds() const {
  const auto seconds = parse_seconds(text_);
  if (!seconds) reject_as_not("a duration such as 20s, 10m or 1.5h");
  return *seconds;
}

std::filesystem::path Setting::path() const {
  if (text_.empty() || text_.find('\0') != std::string::npos) reject_as_not("a path");
  // ".." stays, since dropping it would lead elsewhere after a symbolic link.
  std::filesystem::path result;
  for (const auto& part : std::filesystem::absolute(origin_.folder / expand_variables(*this))) {
    if (!part.empty() && part != ".") result /= part;
  }
  return result;
}

std::vector<int64_t> Setting::integers() const { return numbers(*this, &Setting::integer); }
std::vector<double> Setting::reals() const { return numbers(*this, &Setting::real); }

const Setting* Setting::find(std::string_view key) const {
  const auto found = std::ranges::find(keys_, key);
  return found == keys_.end() ? nullptr : &items_[found - keys_.begin()];
}

const Setting& Setting::operator[](std::string_view key) const {
  const Setting* value = find(key);
  if (value == nullptr) reject(fmt::format("missing key '{}'", key));
  return *value;
}

void Setting::set(std::string key, Setting value) {
  if (kind_ != Kind::map) reject_as_not("a map");
  if (const auto found = std::ranges::find(keys_, key); found != keys_.end()) {
    items_[found - keys_.begin()] = std::move(value);
  } else {
    keys_.push_back(std::move(key));
    items_.push_back(std::move(value));
  }
}

void Setting::reject(std::string_view problem) const {
  if (name_.empty()) origin_.reject(problem);
  origin_.reject(fmt::format("{}: {}", name_, problem));
}

void Setting::reject_as_not(std::string_view expected) const {
  if (is_null()) reject(fmt::format("expected {}, but it has no value", expected));
  constexpr size_t kShown = 60;
  const std::string found = to_string(*this);
  reject(fmt::format("expected {}, not '{}{}'", expected, found.substr(0, kShown),
                     found.size() > kShown ? "..." : ""));
}

std::string to_string(const Setting& setting) {
  if (setting.is_null()) return "null";
  if (setting.kind() == Setting::Kind::scalar) return setting.text();
  const bool is_map = setting.kind() == Setting::Kind::map;
  std::string text = is_map ? "{" : "[";
  for (size_t i = 0; i < setting.items().size(); ++i) {
    if (i > 0) text += ", ";
    if (is_map) text += setting.keys()[i] + ": ";
    text += to_string(setting.items()[i]);
  }
  return text + (is_map ? "}" : "]");
}

}  // namespace tutti
