#pragma once

// A CSV file as rows of cells, however it was saved: finds its dialect, its header and its rows.

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "io/data/formats/tables/csv_cells.h"
#include "io/data/formats/tables/parquet.h"
#include "io/data/sources/streamed_files.h"

namespace tutti {

/// The names and values of the columns that Hive keeps in the folders around a file, as in
/// year=2024/month=3/part.csv. The outermost is first.
using Partition = std::vector<std::pair<std::string, std::string>>;

/// Finds columns by their names.
class ColumnNames {
 public:
  ColumnNames() = default;
  explicit ColumnNames(const Cells& header);

  /// The columns with a name or, failing that, with it ignoring case.
  std::span<const size_t> find(std::string_view name) const;

 private:
  using Places = std::map<std::string, std::vector<size_t>, std::less<>>;

  Places exact_;
  Places folded_;
};

/// How many rows, or values of a column, are looked at to tell its type.
inline constexpr size_t kFirstRows = 1000;

/// What is found at the top of a file: a dialect, perhaps a title, and the header.
struct CsvLayout {
  Dialect dialect;
  Cells header;              ///< For a file without one, the columns' numbers from 1.
  int64_t lines_before = 0;  ///< Those of the title and the header.
  std::vector<Cells> first_rows;
  ColumnNames names;
  Cells own_header;  ///< As the file has it, without the partition's keys.
  /// Whether a row that equals the header is a sample, as among whole numbers under 0,1,2.
  bool may_equal_header = false;
  std::string traits;  ///< A converted file's first line, with a digit for each column.

  ColumnTraits traits_of(size_t place) const;
  /// The first column with a name that the header has.
  size_t place_of(std::string_view name) const { return names.find(name).front(); }
};

/// For `CsvLayout::traits`.
char digit_of(const ColumnTraits& traits);

struct CsvRow {
  int64_t start;  ///< In the files.
  int64_t end;
  int64_t line;
  const Cells& cells;  ///< None, if it has a stray quote.

  bool is_empty() const { return cells.size() > 0 && cells.used() == 0; }
};

/// One of a table's files, or its plain copy.
class CsvFile {
 public:
  /// A converted file begins each row with its number in the source, which stands for its line.
  /// The partition's keys become the last columns, unless the file has them.
  CsvFile(const StreamedFiles& files, size_t file, const Setting& settings, bool is_converted,
          Partition partition, int version)
      : files_(files),
        file_(file),
        settings_(settings),
        is_converted_(is_converted),
        partition_(std::move(partition)),
        version_(version) {}

  /// The place of the first of the source's own columns.
  size_t first_column() const { return is_converted_ ? 1 : 0; }
  /// The header is the first row with the `wanted` names. Throws an `InputError` if there is none.
  CsvLayout find_layout(const std::vector<std::string>& wanted) const;
  // These two throw an `InputError` if the answer is not clear.

  /// Sets how the columns with these names write numbers. Returns the marks that this shows: the
  /// decimal one, and then any of thousands. Those of another file, `usual`, settle a doubt.
  std::string find_number_format(CsvLayout& layout, const std::vector<std::string>& columns,
                                 std::string_view usual) const;
  /// The order of their dates, if any shows it. `usual` settles a doubt.
  std::optional<DateOrder> find_date_order(const CsvLayout& layout,
                                           const std::vector<std::string>& columns,
                                           std::optional<DateOrder> usual) const;
  /// Visits the rows after the header, but for blank lines and the header again, until `visit`
  /// returns false.
  void for_each_row(const CsvLayout& layout, const std::function<bool(const CsvRow&)>& visit) const;

 private:
  std::optional<CsvLayout> find_header(const Dialect& dialect,
                                       const std::vector<std::string>& wanted) const;
  void add_key_columns(CsvLayout& layout) const;

  const StreamedFiles& files_;
  size_t file_;
  const Setting& settings_;
  bool is_converted_;
  Partition partition_;
  int version_;  ///< Of the rules to read by.
};

}  // namespace tutti
