// The module libtutti_parquet. Apache Arrow is large, so only a job that has a Parquet file to
// convert loads it.

#include "io/data/formats/tables/parquet.h"

#include <arrow/array.h>
#include <arrow/compute/cast.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <fmt/core.h>
#include <parquet/arrow/reader.h>
#include <parquet/exception.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "io/data/formats/tables/parquet_times.h"

namespace tutti {
namespace {

using SharedArray = std::shared_ptr<arrow::Array>;
using CellReader = std::function<void(int64_t row, CellVisitor&)>;

template <typename T>
T checked(arrow::Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return std::move(result).ValueUnsafe();
}

/// Null if Arrow has no such cast.
std::shared_ptr<arrow::LargeBinaryArray> cast_to(const SharedArray& array,
                                                 const std::shared_ptr<arrow::DataType>& type) {
  if (!arrow::compute::CanCast(*array->type(), *type)) return nullptr;
  return std::static_pointer_cast<arrow::LargeBinaryArray>(
      checked(arrow::compute::Cast(*array, type)));
}

std::shared_ptr<arrow::LargeBinaryArray> as_texts(const SharedArray& array) {
  if (array->type_id() != arrow::Type::DURATION) return cast_to(array, arrow::large_utf8());
  return nullptr;
}

bool holds_bytes(const arrow::DataType& type) {
  return type.id() == arrow::Type::BINARY || type.id() == arrow::Type::LARGE_BINARY ||
         type.id() == arrow::Type::BINARY_VIEW;
}

/// Alone, in lists or in a dictionary.
bool holds_texts(const arrow::DataType& type) {
  if (type.id() == arrow::Type::DICTIONARY)
    return holds_texts(*static_cast<const arrow::DictionaryType&>(type).value_type());
  if (type.num_fields() == 1) return holds_texts(*type.field(0)->type());
  return arrow::is_string(type.id()) || type.id() == arrow::Type::STRING_VIEW;
}

template <typename List>
CellReader reader_of_lists(const SharedArray& array) {
  const auto lists = std::static_pointer_cast<List>(array);
  const auto items = holds_bytes(*lists->value_type()) ? nullptr : as_texts(lists->values());
  if (items == nullptr) return nullptr;
  return [=](int64_t row, CellVisitor& visitor) {
    std::string text;
    for (int64_t i = lists->value_offset(row);
         i < lists->value_offset(row) + lists->value_length(row); ++i) {
      if (items->IsNull(i)) continue;
      text += text.empty() ? "" : ", ";
      text += arrow::is_numeric(lists->value_type()->id())
                  ? items->GetString(i)
                  : nlohmann::json(items->GetString(i)).dump();
    }
    visitor.text("[" + text + "]");
  };
}

CellReader reader_of_times(const TimeSpeller& spell) {
  if (spell == nullptr) return nullptr;
  return [=](int64_t row, CellVisitor& visitor) { visitor.text(spell(row)); };
}

CellReader reader_of(const SharedArray& array);

/// Hugging Face's `Image` is a struct of `bytes` and `path`, either of which may be null.
CellReader reader_of_images(const arrow::StructArray& images) {
  const SharedArray bytes = images.GetFieldByName("bytes");
  const SharedArray paths = images.GetFieldByName("path");
  if (bytes == nullptr || paths == nullptr) return nullptr;
  return [bytes, content = reader_of(bytes), name = reader_of(paths)](int64_t row,
                                                                      CellVisitor& visitor) {
    (bytes->IsNull(row) ? name : content)(row, visitor);
  };
}

CellReader reader_of_values(const SharedArray& array) {
  switch (array->type_id()) {
    case arrow::Type::LIST: return reader_of_lists<arrow::ListArray>(array);
    case arrow::Type::LARGE_LIST: return reader_of_lists<arrow::LargeListArray>(array);
    case arrow::Type::FIXED_SIZE_LIST: return reader_of_lists<arrow::FixedSizeListArray>(array);
    case arrow::Type::STRUCT:
      return reader_of_images(static_cast<const arrow::StructArray&>(*array));
    case arrow::Type::DURATION: return reader_of_times(speller_of_durations(array));
    case arrow::Type::TIMESTAMP: return reader_of_times(speller_of_timestamps(array));
    case arrow::Type::FIXED_SIZE_BINARY:
    case arrow::Type::EXTENSION: return nullptr;
    case arrow::Type::BOOL:
      return [flags = std::static_pointer_cast<arrow::BooleanArray>(array)](int64_t row,
                                                                            CellVisitor& visitor) {
        visitor.text(flags->Value(row) ? "True" : "False");
      };
    default: break;
  }
  if (holds_bytes(*array->type())) {
    return [cells = cast_to(array, arrow::large_binary())](int64_t row, CellVisitor& visitor) {
      visitor.bytes(cells->GetView(row));
    };
  }
  const auto cells = as_texts(array);
  if (cells == nullptr) return nullptr;
  return [cells](int64_t row, CellVisitor& visitor) { visitor.text(cells->GetView(row)); };
}

/// `values` is null if the type cannot be read.
CellReader with_nulls(const SharedArray& array, const CellReader& values, const std::string& type) {
  return [=](int64_t row, CellVisitor& visitor) {
    if (array->IsNull(row)) return visitor.null();
    if (values) return values(row, visitor);
    visitor.unreadable(
        fmt::format("is of the type {}, which tutti cannot read; list it in 'drop'", type));
  };
}

CellReader reader_of(const SharedArray& array) {
  return with_nulls(array, reader_of_values(array), array->type()->ToString());
}

/// Arrow reads an extension type that it does not know as the type that stores it.
CellReader reader_of_column(const SharedArray& array, const arrow::Field& field) {
  const auto extension = [&](const std::string& key) {
    return field.HasMetadata() ? field.metadata()->Get("ARROW:extension:" + key).ValueOr("") : "";
  };
  if (extension("name") != "pandas.period" || array->type_id() != arrow::Type::INT64)
    return reader_of(array);
  const std::string frequency = nlohmann::json::parse(extension("metadata")).at("freq");
  return with_nulls(array, reader_of_times(speller_of_periods(array, frequency)),
                    fmt::format("period[{}]", frequency));
}

std::unique_ptr<parquet::arrow::FileReader> open_parquet(const std::string& path) {
  parquet::ReaderProperties properties(arrow::system_memory_pool());
  properties.enable_buffered_stream();
  properties.set_page_checksum_verification(true);
  parquet::ArrowReaderProperties conversion(/*use_threads=*/false);
  conversion.set_pre_buffer(false);
  parquet::arrow::FileReaderBuilder builder;
  PARQUET_THROW_NOT_OK(builder.OpenFile(path, /*memory_map=*/false, properties));
  return checked(builder.memory_pool(arrow::system_memory_pool())->properties(conversion)->Build());
}

/// A level of pandas's index that has no name, in a CSV file either.
bool is_row_number(const std::string& column) { return column.starts_with("__index_level_"); }

/// A list in what pandas says of its DataFrame, such as the columns in which it stored the index.
nlohmann::json pandas_list(const parquet::FileMetaData& file, const char* key) {
  const auto& metadata = file.key_value_metadata();
  const auto pandas = nlohmann::json::parse(metadata ? metadata->Get("pandas").ValueOr("") : "",
                                            nullptr, /*allow_exceptions=*/false);
  return pandas.contains(key) ? pandas[key] : nlohmann::json::array();
}

std::set<std::string> category_columns(const parquet::FileMetaData& file) {
  std::set<std::string> names;
  for (const nlohmann::json& column : pandas_list(file, "columns")) {
    if (column.contains("pandas_type") && column["pandas_type"] == "categorical" &&
        column.contains("field_name") && column["field_name"].is_string())
      names.insert(column["field_name"]);
  }
  return names;
}

/// By column. An INT96 timestamp's type has no zone, so only pandas's record tells it.
using Zones = std::map<std::string, std::string>;

Zones zones_of(const parquet::FileMetaData& file) {
  const nlohmann::json::json_pointer zone("/metadata/timezone");
  Zones zones;
  for (const nlohmann::json& column : pandas_list(file, "columns")) {
    if (column.contains(zone) && column[zone].is_string() && column.contains("field_name") &&
        column["field_name"].is_string())
      zones[column["field_name"]] = column[zone];
  }
  return zones;
}

SharedArray in_zone(const SharedArray& array, const std::string& column, const Zones& zones) {
  if (array->type_id() != arrow::Type::TIMESTAMP || !zones.contains(column)) return array;
  const auto& type = static_cast<const arrow::TimestampType&>(*array->type());
  return checked(array->View(arrow::timestamp(type.unit(), zones.at(column))));
}

/// Evenly spaced numbers, which pandas stores as no column but as a range in the metadata.
struct RangeIndex {
  std::string name;
  int64_t start;
  int64_t step;
};

/// Nothing unless it has a name of its own, and is still that of the file's rows.
std::optional<RangeIndex> named_range(const nlohmann::json& index, int64_t rows,
                                      const arrow::Schema& schema) {
  if (!index.is_array() || index.size() != 1 || !index[0].contains("name") ||
      !index[0]["name"].is_string())
    return std::nullopt;
  RangeIndex range{index[0]["name"], index[0].value("start", int64_t{0}),
                   index[0].value("step", int64_t{1})};
  const double span = index[0].value("stop", 0.0) - static_cast<double>(range.start);
  if (std::ceil(span / static_cast<double>(range.step)) != static_cast<double>(rows) ||
      !schema.GetAllFieldIndices(range.name).empty())
    return std::nullopt;
  return range;
}

void read_group(parquet::arrow::FileReader& file, int group, int64_t first,
                const std::optional<RangeIndex>& range, const Zones& zones, CellVisitor& visitor) {
  constexpr int64_t kBatchBytes = int64_t{4} << 20;
  constexpr int64_t kMostRows = 4096;
  const auto facts = file.parquet_reader()->metadata()->RowGroup(group);
  file.set_batch_size(std::clamp<int64_t>(
      kBatchBytes * facts->num_rows() / (facts->total_byte_size() + 1), 1, kMostRows));
  const auto batches = checked(file.GetRecordBatchReader({group}));
  int64_t count = 0;
  while (const std::shared_ptr<arrow::RecordBatch> batch = checked(batches->Next())) {
    PARQUET_THROW_NOT_OK(batch->ValidateFull());
    std::vector<CellReader> columns;
    for (int i = 0; i < batch->num_columns(); ++i) {
      const std::string& name = batch->column_name(i);
      if (!is_row_number(name))
        columns.push_back(
            reader_of_column(in_zone(batch->column(i), name, zones), *batch->schema()->field(i)));
    }
    for (int64_t row = 0; row < batch->num_rows(); ++row) {
      const int64_t number = first + count++;
      visitor.begin_row(number);
      for (const CellReader& column : columns) column(row, visitor);
      if (range) visitor.text(std::to_string(range->start + ((number - 1) * range->step)));
    }
  }
  if (count != facts->num_rows()) throw std::runtime_error("some of them are missing");
}

}  // namespace

extern "C" void tutti_read_parquet(const std::string& path, CellVisitor& visitor,
                                   std::string& fault) {
  std::string place = "it is no Parquet file, or it is cut short";
  try {
    const auto file = open_parquet(path);
    std::shared_ptr<arrow::Schema> schema;
    PARQUET_THROW_NOT_OK(file->GetSchema(&schema));
    const nlohmann::json index = pandas_list(*file->parquet_reader()->metadata(), "index_columns");
    const std::set<std::string> categories = category_columns(*file->parquet_reader()->metadata());
    std::vector<std::string> names;
    std::vector<ColumnTraits> traits;
    for (const auto& field : schema->fields()) {
      if (is_row_number(field->name())) continue;
      names.push_back(field->name());
      traits.push_back(
          {.is_index = std::find(index.begin(), index.end(), field->name()) != index.end(),
           .has_texts = holds_texts(*field->type()),
           .is_category = categories.contains(field->name())});
    }
    const std::optional<RangeIndex> range =
        named_range(index, file->parquet_reader()->metadata()->num_rows(), *schema);
    if (range) {
      names.push_back(range->name);
      traits.push_back({.is_index = true});
    }
    const Zones zones = zones_of(*file->parquet_reader()->metadata());
    visitor.header(names, traits);
    for (int64_t group = 0, first = 1; group < file->num_row_groups(); ++group) {
      const int64_t rows =
          file->parquet_reader()->metadata()->RowGroup(static_cast<int>(group))->num_rows();
      place = fmt::format("rows {} to {}, its row group {}, cannot be read", first,
                          first + rows - 1, group);
      read_group(*file, static_cast<int>(group), first, range, zones, visitor);
      first += rows;
    }
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();
    fault = fmt::format("{} ({})", place, cause.substr(0, cause.find('\n')));
  }
}

}  // namespace tutti
