#pragma once

// Reads the rows of a JSON Lines file or of a JSON array, compressed or not, in bounded memory.

#include <nlohmann/json.hpp>

#include "core/options/setting.h"
#include "io/data/sources/archive_reader.h"

namespace tutti {

struct JsonRow {
  std::string text;
  int64_t line;  ///< Where it begins, from 1.

  /// Throws a `BadSample`, which leaves the place to the caller, unless it is a JSON object.
  nlohmann::ordered_json parse() const;
};

/// The member of an object whose key is `key` in any letter case. Null if it is absent or null.
const nlohmann::ordered_json* member_of(const nlohmann::ordered_json& object, std::string_view key);
/// Whether it has the key with null under it, as pandas writes a missing value.
bool has_null(const nlohmann::ordered_json& object, std::string_view key);
/// "'a', 'b'", for a message.
std::string keys_of(const nlohmann::ordered_json& object);

/// Every fault is an `InputError` that names the file.
class JsonRows {
 public:
  /// Rejects `paths` if the file is of another kind.
  JsonRows(const std::filesystem::path& path, const Setting& paths) : JsonRows(path, path, paths) {}
  /// Reads a plain copy in the file's place.
  JsonRows(std::filesystem::path path, std::filesystem::path copy, const Setting& paths);

  /// Passes over empty lines.
  std::optional<JsonRow> next();

 private:
  bool has_more();
  void skip_blanks();
  void take(size_t bytes, JsonRow& row);
  void take_element(JsonRow& row);
  [[noreturn]] void refuse(int64_t line, std::string_view problem) const;

  std::filesystem::path path_;
  std::filesystem::path copy_;
  std::optional<ArchiveReader> reader_;
  std::string_view rest_;  ///< Of the reader's present piece.
  int64_t line_ = 1;
  enum class Form : uint8_t { lines, array, closed_array } form_ = Form::lines;
};

}  // namespace tutti
