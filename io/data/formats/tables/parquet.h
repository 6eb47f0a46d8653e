#pragma once

// What libtutti asks of its module libtutti_parquet, which wraps Apache Arrow.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

/// What a typed file says of a column, besides its name.
struct ColumnTraits {
  bool is_index = false;   ///< Of a pandas DataFrame.
  bool has_texts = false;  ///< Whether it stores text, alone or in lists, that may spell numbers.
  bool has_numbers = false;
  bool is_category = false;  ///< Whether pandas has it as such, though it may spell numbers.

  /// Whether 3.1 and 3.10 differ in it.
  bool is_text() const { return has_texts && !has_numbers; }
};

/// Takes a table's cells in order.
class CellVisitor {
 public:
  virtual ~CellVisitor() = default;

  virtual void header(const std::vector<std::string>& names,
                      const std::vector<ColumnTraits>& traits) = 0;
  /// By its number in the file.
  virtual void begin_row(int64_t number) = 0;
  /// As a CSV file would spell it. A list is in JSON.
  virtual void text(std::string_view cell) = 0;
  virtual void null() = 0;
  virtual void bytes(std::string_view cell) = 0;
  /// The rest of a sentence that begins with the column's name.
  virtual void unreadable(std::string_view reason) = 0;
};

/// The module's function `tutti_read_parquet`. It sets `fault` if the file cannot be read.
using ReadParquet = void (*)(const std::string& path, CellVisitor& visitor, std::string& fault);

}  // namespace tutti
