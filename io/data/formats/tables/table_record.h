#pragma once

// One row of a table, seen through the schema: as a model's features, texts and targets.

#include <string_view>
#include <vector>

#include "io/data/dataset/dataset.h"
#include "io/data/formats/tables/table_columns.h"

namespace tutti {

/// Where one file has the schema's columns, in the order of its `names`.
struct TableBinding {
  Dialect dialect;
  size_t width;  ///< Up to the header's last name.
  std::vector<int64_t> places;
  /// Whether blanks around a text are a part of it, as pandas writes and reads them. They are not
  /// in a file whose header is spaced out too.
  bool keeps_blanks = false;
  bool is_converted = false;

  /// Throws an `InputError` that names the `file` if it has a column twice.
  static TableBinding find(const TableSchema& schema, const CsvLayout& layout,
                           const std::string& file, int version);
  static TableBinding parse(const Setting& stored);
  Setting store() const;
};

/// Every fault is a `BadSample`, which leaves the place to the caller.
class TableRecord {
 public:
  /// All three must outlive it.
  TableRecord(const TableSchema& schema, const TableBinding& binding, const Cells& cells)
      : schema_(schema), binding_(binding), cells_(cells) {}

  std::string_view feature(size_t i) const { return cells_[binding_.places[i]]; }
  std::vector<std::string_view> texts() const;
  std::string_view target(size_t i) const {
    return feature(schema_.features.size() + schema_.texts.size() + i);
  }
  std::string_view image() const { return cells_[binding_.places.back()]; }
  const Dialect& dialect() const { return binding_.dialect; }

  bool has_all_cells() const {
    return cells_.size() >= binding_.width && cells_.used() <= binding_.width;
  }
  /// And that those in use could be read.
  void require_all_cells() const;
  /// Whether a feature or a text is missing.
  bool lacks_an_input() const;
  /// Whether a target is, or is a word that may say so.
  bool lacks_a_target() const;
  /// Whether it has dashes, and nothing else.
  bool is_dashes() const;

  /// Checks the features, and writes them if there is anywhere to. `remedy` is for a missing
  /// number.
  template <typename Real>
  void write_features(Real* out, std::string_view remedy) const;
  /// The row of the table of embeddings for each column that has them.
  void write_embedding_rows(int64_t* out) const;
  /// 1 for each label of a multi-label target, and 0 for the others.
  void write_target_labels(float* out) const;
  double target_number(size_t i) const;
  std::string_view label() const;
  /// The numbers that are filled in, and the categories that training did not see.
  std::vector<Substitution> substitutions() const;

 private:
  bool lacks_target(size_t i) const;

  const TableSchema& schema_;
  const TableBinding& binding_;
  const Cells& cells_;
};

}  // namespace tutti
