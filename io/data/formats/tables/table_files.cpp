#include "io/data/formats/tables/table_files.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <exception>
#include <utility>

#include "io/data/dataset/words.h"
#include "io/data/formats/tables/parquet.h"
#include "io/data/sources/json_rows.h"
#include "io/data/sources/plain_copy.h"
#include "io/data/text/unicode.h"
#include "io/files/module_loader.h"

namespace tutti {
namespace {

// UTF-8 has no such bytes, so no text begins with them.
constexpr char kUnreadableMark = '\xFE';
constexpr char kBytesMark = '\xFD';

bool is_parquet(const std::filesystem::path& file, const Setting& settings) {
  const std::string start = read_file(file, 5);
  return settings["format"].is("parquet") || (start.starts_with("PAR1") && start.back() < ' ');
}

/// A line above its header has the columns' traits. Its first column has no name, and holds each
/// row's number in the source. Bytes go to a file of their own, and their cell says where they are.
class CopyWriter final : public CellVisitor {
 public:
  /// The partition's keys become the last columns, unless the source has them.
  CopyWriter(Sink rows, Sink bytes, Partition partition = {}, std::string sets = {})
      : rows_(std::move(rows)),
        bytes_(std::move(bytes)),
        partition_(std::move(partition)),
        sets_(std::move(sets)) {}

  void header(const std::vector<std::string>& names,
              const std::vector<ColumnTraits>& traits) override {
    std::string digits(1, digit_of({}));
    for (const ColumnTraits& column : traits) digits += digit_of(column);
    put(rows_, digits + "\n");
    for (const std::string& name : names) {
      if (!sets_.empty() &&
          (name == sets_ || (!place_of_sets_ && unicode::folded(name) == unicode::folded(sets_))))
        place_of_sets_ = place_;
      text(name);
    }
    std::erase_if(partition_,
                  [&](const auto& key) { return std::ranges::count(names, key.first) > 0; });
    for (const auto& [name, value] : partition_) text(name);
  }
  void begin_row(int64_t number) override {
    end_row();
    put(rows_, fmt::format("\n{}", number));
    is_in_row_ = true;
    place_ = 0;
  }
  /// Only the last row needs this call.
  void end_row() {
    if (!std::exchange(is_in_row_, false)) return;
    for (const auto& [name, value] : partition_) text(value);
  }
  void text(std::string_view cell) override {
    ++place_;
    put(rows_, ",");
    put(rows_, cell.find_first_of(",\"\r\n") == std::string_view::npos ? cell : in_quotes(cell));
  }
  void null() override { text(place_ == place_of_sets_ ? "null" : ""); }
  void bytes(std::string_view cell) override {
    text(fmt::format("{}{}+{}", kBytesMark, offset_, cell.size()));
    offset_ += cell.size();
    put(bytes_, cell);
  }
  void unreadable(std::string_view reason) override { text(kUnreadableMark + std::string(reason)); }

  /// What a sink has thrown, which is no fault of the source's.
  std::exception_ptr failure;

 private:
  void put(const Sink& sink, std::string_view piece) {
    try {
      if (sink) sink(piece);
    } catch (const Error&) {
      failure = std::current_exception();
      throw;
    }
  }

  Sink rows_;
  Sink bytes_;
  Partition partition_;
  std::string sets_;
  std::optional<size_t> place_of_sets_;
  size_t place_ = 0;  ///< Of the next cell in its row.
  bool is_in_row_ = false;
  size_t offset_ = 0;
};

void convert_parquet(const std::filesystem::path& file, CopyWriter writer) {
  static const auto read =
      reinterpret_cast<ReadParquet>(module_function("parquet", "tutti_read_parquet"));
  std::string fault;
  read(file, writer, fault);
  if (writer.failure) std::rethrow_exception(writer.failure);
  if (!fault.empty()) throw InputError(fmt::format("{}: {}", file.string(), fault));
  writer.end_row();
}

void write_json_cell(const nlohmann::ordered_json& value, CopyWriter& writer) {
  if (value.is_null()) return writer.null();
  if (value.is_string()) return writer.text(value.get_ref<const std::string&>());
  if (value.is_boolean()) return writer.text(value.get<bool>() ? "True" : "False");
  if (value.is_object() || std::ranges::any_of(value, &nlohmann::ordered_json::is_structured))
    return writer.unreadable(
        "holds nested objects or lists, which tutti cannot read; list it in 'drop', or if the "
        "file is from pandas's to_json, write it with orient='records'");
  writer.text(value.dump());
}

/// The columns are all the keys that any row has.
void convert_json(const std::filesystem::path& file, const Setting& settings, CopyWriter writer) {
  constexpr size_t kMostColumns = 10'000;
  const std::filesystem::path text = as_utf8(file, settings["encoding"]);
  const auto for_each_row = [&](const auto& visit) {
    JsonRows rows(file, text, settings["path"]);
    while (const std::optional<JsonRow> row = rows.next()) {
      nlohmann::ordered_json cells;
      std::string fault;
      try {
        cells = row->parse();
      } catch (const BadSample& bad) {
        fault = bad.what();
      }
      visit(row->line, cells, fault);
    }
  };
  std::vector<std::string> names;
  std::map<std::string, size_t> places;
  std::vector<ColumnTraits> traits;
  std::vector<bool> has_numerals;
  const auto note_type = [&](size_t place, const nlohmann::ordered_json& value) {
    if (value.is_number()) traits[place].has_numbers = true;
    if (!value.is_string()) return;
    traits[place].has_texts = true;
    if (parse_number(value.get_ref<const std::string&>())) has_numerals[place] = true;
  };
  std::string first_fault;
  for_each_row([&](int64_t line, const nlohmann::ordered_json& cells, const std::string& fault) {
    if (first_fault.empty() && !fault.empty()) first_fault = fmt::format(":{}: {}", line, fault);
    for (const auto& member : cells.items()) {
      const auto [entry, is_new] = places.emplace(member.key(), names.size());
      if (is_new) {
        names.push_back(member.key());
        traits.emplace_back();
        has_numerals.push_back(false);
      }
      // A value that is no list is its own only item.
      for (const auto& item : member.value()) note_type(entry->second, item);
    }
    if (names.size() > kMostColumns)
      throw InputError(fmt::format("{}:{}: the rows may have at most {} different keys",
                                   file.string(), line, kMostColumns));
  });
  if (names.empty())
    throw InputError(file.string() + (first_fault.empty() ? " has no rows" : first_fault));
  for (size_t i = 0; i < traits.size(); ++i) {
    // Words among numbers, such as "NA", leave them numbers.
    if (traits[i].has_numbers) traits[i].has_texts = has_numerals[i];
  }
  writer.header(names, traits);
  const nlohmann::ordered_json absent;
  for_each_row([&](int64_t line, const nlohmann::ordered_json& cells, const std::string& fault) {
    std::vector<const nlohmann::ordered_json*> row(names.size(), &absent);
    for (const auto& member : cells.items()) row[places.at(member.key())] = &member.value();
    writer.begin_row(line);
    for (const auto* cell : row)
      fault.empty() ? write_json_cell(*cell, writer)
                    : writer.unreadable("cannot be read: " + fault);
  });
  writer.end_row();
}

/// Decodes each %XX.
std::string without_escapes(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    uint8_t byte = 0;
    const bool is_escape =
        text[0] == '%' && text.size() >= 3 &&
        std::from_chars(text.data() + 1, text.data() + 3, byte, 16).ptr == text.data() + 3;
    plain += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return plain;
}

}  // namespace

std::string_view problem_of_cell(std::string_view cell) {
  if (holds_bytes(cell))
    return "holds bytes; name it in 'image' if they are images, or else list it in 'drop'";
  return cell.starts_with(kUnreadableMark) ? cell.substr(1) : std::string_view();
}

bool holds_bytes(std::string_view cell) { return cell.starts_with(kBytesMark); }

std::optional<std::string> table_format_of(std::filesystem::path file) {
  const auto has_any = [&](std::initializer_list<const char*> extensions) {
    return std::ranges::any_of(extensions,
                               [&](const char* one) { return has_extension(file, one); });
  };
  if (has_any({".gz", ".zst", ".xz", ".bz2"})) file.replace_extension();
  if (has_any({".csv", ".tsv"})) return "csv";
  if (has_any({".parquet", ".pq"})) return "parquet";
  if (has_any({".jsonl", ".ndjson", ".json"})) return "jsonl";
  return std::nullopt;
}

Partition partition_of(const std::filesystem::path& file) {
  Partition keys;
  for (std::filesystem::path folder = file.parent_path();; folder = folder.parent_path()) {
    const std::string name = folder.filename();
    const size_t equals = name.find('=');
    if (equals == std::string::npos || equals == 0) return keys;
    const std::string value = name.substr(equals + 1);
    keys.emplace(keys.begin(), without_escapes(name.substr(0, equals)),
                 value == "__HIVE_DEFAULT_PARTITION__" ? "" : without_escapes(value));
  }
}

StreamedFiles::Converter table_converter(const Setting& settings, const std::string& sets) {
  return [&settings, sets](const std::filesystem::path& file) {
    const Partition partition = partition_of(file);
    std::string recipe = "traits, index and rows";
    for (const auto& [name, value] : partition) recipe += fmt::format(" {}={}", name, value);
    if (!sets.empty()) recipe += " with sets in " + sets;
    if (is_parquet(file, settings))
      return plain_copy(file, recipe, [&](const Sink& sink) {
        convert_parquet(file, {sink, nullptr, partition, sets});
      });
    if (!settings["format"].is("jsonl")) return as_utf8(file, settings["encoding"]);
    return plain_copy(
        file, recipe + " in " + to_string(settings["encoding"]),
        [&](const Sink& sink) { convert_json(file, settings, {sink, nullptr, partition, sets}); });
  };
}

TableFiles::TableFiles(const StreamedFiles& files, const Setting& settings, int version)
    : files_(files),
      settings_(settings),
      of_copies_(settings),
      version_(version),
      byte_files_(files.count()) {
  for (size_t file = 0; file < files.count(); ++file)
    is_parquet_.push_back(is_parquet(files.path(file), settings));
  const Setting dialect = Setting::map({{"separator", ","},
                                        {"decimal", "auto"},
                                        {"header", true},
                                        {"skip_lines", 1},
                                        {"quotes", true}});
  for (const std::string& key : dialect.keys()) of_copies_.set(key, dialect[key]);
}

CsvFile TableFiles::operator[](size_t file) const {
  const bool is_converted = is_parquet_[file] || settings_["format"].is("jsonl");
  // Release 0.1 read CSV files without their partitions.
  return {files_,
          file,
          is_converted ? of_copies_ : settings_,
          is_converted,
          !is_converted && version_ > 1 ? partition_of(files_.path(file)) : Partition(),
          version_};
}

std::string TableFiles::place(size_t file, int64_t number) const {
  return fmt::format("{}{}{}", files_.path(file).string(), is_parquet_[file] ? ", row " : ":",
                     number);
}

std::string TableFiles::bytes_of(size_t file, std::string_view cell) const {
  const size_t plus = cell.find('+');
  const std::optional<double> offset = parse_number(cell.substr(1, plus - 1));
  const std::optional<double> size = parse_number(cell.substr(plus + 1));
  if (!is_parquet_[file] || !offset || !size)
    throw BadSample("the image's name is not UTF-8; set 'encoding'");
  const std::filesystem::path& source = files_.path(file);
  std::unique_lock lock(mutex_);
  if (byte_files_[file].empty())
    byte_files_[file] = plain_copy(
        source, "bytes", [&](const Sink& sink) { convert_parquet(source, {nullptr, sink}); });
  lock.unlock();
  return File(byte_files_[file], O_RDONLY)
      .read_at(static_cast<int64_t>(*offset), static_cast<int64_t>(*size));
}

}  // namespace tutti
