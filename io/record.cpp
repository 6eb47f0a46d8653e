#include "io/record.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

namespace tutti {
namespace {

using Json = nlohmann::ordered_json;

/// A path, for one, need not be valid UTF-8, and that must not cost a run its report.
std::string json_string(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Record& Record::set(std::string_view key, double number) {
  return set_json(key, Json(number).dump());
}

Record& Record::set(std::string_view key, std::string_view text) {
  return set_json(key, json_string(text));
}

Record& Record::set(std::string_view key, const std::vector<double>& numbers) {
  return set_json(key, Json(numbers).dump());
}

Record& Record::set(std::string_view key, const std::vector<int64_t>& numbers) {
  return set_json(key, Json(numbers).dump());
}

Record& Record::set(std::string_view key, const Record& nested) {
  return set_json(key, nested.json());
}

Record& Record::update(const Record& other) {
  for (const auto& [key, json] : other.entries_) set_json(key, json);
  return *this;
}

Record& Record::set_json(std::string_view key, std::string json) {
  const auto found = std::ranges::find(entries_, key, &decltype(entries_)::value_type::first);
  if (found == entries_.end()) {
    entries_.emplace_back(key, std::move(json));
  } else {
    found->second = std::move(json);
  }
  return *this;
}

std::vector<std::pair<std::string, double>> Record::numbers() const {
  std::vector<std::pair<std::string, double>> found;
  for (const auto& [key, json] : entries_) {
    const Json value = Json::parse(json);
    if (value.is_number() || value.is_null())
      found.emplace_back(key, value.is_null() ? NAN : value.get<double>());
  }
  return found;
}

std::string Record::json() const {
  std::string text = "{";
  for (const auto& [key, json] : entries_) {
    text.append(text.size() > 1 ? ", " : "").append(json_string(key)).append(": ").append(json);
  }
  return text + '}';
}

std::string Record::indented_json() const { return Json::parse(json()).dump(2) + '\n'; }

}  // namespace tutti
