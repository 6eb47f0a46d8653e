#pragma once

// The files of a table, whether CSV, Parquet or JSON Lines, as plain CSV in UTF-8. So one reader
// serves them all, and they train alike.

#include <mutex>
#include <string>
#include <vector>

#include "io/data/formats/tables/csv_rows.h"

namespace tutti {

/// Why a converted file's cell could not be read, or an empty text if it could.
std::string_view problem_of_cell(std::string_view cell);
/// Whether such a cell stands for bytes, which `TableFiles::bytes_of` gives.
bool holds_bytes(std::string_view cell);

/// The format that a file's name stands for, such as "csv" for t.tsv.gz.
std::optional<std::string> table_format_of(std::filesystem::path file);

Partition partition_of(const std::filesystem::path& file);

/// Makes the plain copies that a table's files need. Those of Parquet and JSON get the columns of
/// their partitions. A null becomes an empty cell, except in the column `sets`, where that would be
/// an empty set of labels.
StreamedFiles::Converter table_converter(const Setting& settings, const std::string& sets = {});

class TableFiles {
 public:
  /// `files` are from `table_converter`, and must outlive this. `version` is that of the rules to
  /// read by.
  TableFiles(const StreamedFiles& files, const Setting& settings,
             int version = kPreparationVersion);

  size_t count() const { return files_.count(); }
  CsvFile operator[](size_t file) const;
  /// "t.csv:7", or "t.parquet, row 7".
  std::string place(size_t file, int64_t number) const;
  std::string bytes_of(size_t file, std::string_view cell) const;

 private:
  const StreamedFiles& files_;
  Setting settings_;
  Setting of_copies_;  ///< The same, for the dialect that conversion writes.
  int version_;
  std::vector<bool> is_parquet_;
  mutable std::mutex mutex_;
  mutable std::vector<std::filesystem::path> byte_files_;  ///< Made when first needed.
};

}  // namespace tutti
