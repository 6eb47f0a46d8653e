#include "io/data/sources/json_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

#include "core/base/error.h"
#include "io/data/dataset/words.h"
#include "io/data/sources/file_set.h"

namespace tutti {

nlohmann::ordered_json JsonRow::parse() const {
  using Parsed = nlohmann::ordered_json;
  const auto limit_depth = [](int depth, Parsed::parse_event_t /*event*/, Parsed& /*parsed*/) {
    constexpr int kDeepest = 32;
    if (depth > kDeepest) throw BadSample(fmt::format("a row may nest at most {} deep", kDeepest));
    return true;
  };
  try {
    Parsed row = Parsed::parse(text, limit_depth);
    if (!row.is_object()) throw BadSample("a row must be a JSON object, not " + excerpt(text));
    return row;
  } catch (const Parsed::parse_error& fault) {
    throw BadSample(
        fmt::format("this is not a whole JSON object in UTF-8; it goes wrong at byte {} of {}",
                    fault.byte, excerpt(text)));
  } catch (const Parsed::out_of_range&) {
    throw BadSample("it holds a number that is too large");
  }
}

const nlohmann::ordered_json* member_of(const nlohmann::ordered_json& object,
                                        std::string_view key) {
  if (!object.is_object()) return nullptr;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (boost::algorithm::iequals(entry.key(), key) && !entry->is_null()) return &*entry;
  }
  return nullptr;
}

bool has_null(const nlohmann::ordered_json& object, std::string_view key) {
  if (!object.is_object() || member_of(object, key) != nullptr) return false;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (boost::algorithm::iequals(entry.key(), key)) return true;
  }
  return false;
}

std::string keys_of(const nlohmann::ordered_json& object) {
  constexpr size_t kMostShown = 12;
  std::vector<std::string> keys;
  for (auto entry = object.begin(); entry != object.end() && keys.size() < kMostShown; ++entry)
    keys.push_back(excerpt(entry.key()));
  return keys.empty() ? "no key" : fmt::to_string(fmt::join(keys, ", "));
}

JsonRows::JsonRows(std::filesystem::path path, std::filesystem::path copy, const Setting& paths)
    : path_(std::move(path)), copy_(std::move(copy)) {
  if (std::error_code absent; !exists(path_, absent))
    throw InputError(fmt::format("there is no file {}; check the path", path_.string()));
  if (!has_more()) return;
  if (rest_.starts_with("PAR1"))
    paths.reject(path_.string() + " is a Parquet file; save its rows as JSON Lines");
  rest_.remove_prefix(start_of_text(rest_, path_, paths));
  skip_blanks();
  if (!rest_.starts_with('[')) return;
  form_ = Form::array;
  rest_.remove_prefix(1);
}

void JsonRows::refuse(int64_t line, std::string_view problem) const {
  throw InputError(fmt::format("{}:{}: {}", path_.string(), line, problem));
}

bool JsonRows::has_more() {
  try {
    if (!reader_) reader_ = ArchiveReader::stream(copy_);
    if (rest_.empty()) rest_ = reader_->read_piece();
  } catch (const InputError& damage) {
    refuse(line_, damage.what());
  }
  return !rest_.empty();
}

void JsonRows::skip_blanks() {
  for (; has_more() && std::string_view(" \t\r\n").find(rest_[0]) != std::string_view::npos;
       rest_.remove_prefix(1))
    line_ += rest_[0] == '\n' ? 1 : 0;
}

void JsonRows::take(size_t bytes, JsonRow& row) {
  constexpr size_t kMaxRowBytes = size_t{64} << 20;
  const std::string_view taken = rest_.substr(0, bytes);
  if (row.text.size() + taken.size() > kMaxRowBytes)
    refuse(row.line, fmt::format("a row may have at most {} MiB", kMaxRowBytes >> 20));
  row.text += taken;
  line_ += std::ranges::count(taken, '\n');
  rest_.remove_prefix(taken.size());
}

/// Up to the comma or the bracket that ends it.
void JsonRows::take_element(JsonRow& row) {
  int64_t depth = 0;
  bool is_quoted = false;
  bool is_escaped = false;
  const auto ends_element = [&](char letter) {
    if (std::exchange(is_escaped, false)) return false;
    is_escaped = is_quoted && letter == '\\';
    if (letter == '"') is_quoted = !is_quoted;
    if (is_quoted) return false;
    if (letter == '{' || letter == '[') ++depth;
    if (letter == '}' || letter == ']') --depth;
    return depth < 0 || (depth == 0 && letter == ',');
  };
  for (bool has_ended = false; !has_ended; has_ended = !rest_.empty()) {
    if (!has_more()) refuse(row.line, "the file ends inside its array; it may be cut short");
    take(std::ranges::find_if(rest_, ends_element) - rest_.begin(), row);
  }
  if (depth < 0) form_ = Form::closed_array;
  rest_.remove_prefix(1);
}

std::optional<JsonRow> JsonRows::next() {
  skip_blanks();
  JsonRow row{.line = line_};
  if (form_ == Form::array) {
    take_element(row);
    if (row.text.empty() && form_ == Form::closed_array) return next();
    return row;
  }
  if (!has_more()) return std::nullopt;
  if (form_ == Form::closed_array)
    refuse(
        line_,
        "the file goes on after an array; a row must be an object, such as {\"messages\": [...]}");
  while (has_more() && rest_[0] != '\n' && rest_[0] != '\r')
    take(std::min(rest_.find('\n'), rest_.substr(0, rest_.find('\n')).find('\r')), row);
  return row;
}

}  // namespace tutti
