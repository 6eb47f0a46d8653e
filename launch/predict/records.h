#pragma once

// The text of `tutti predict`: a JSON object or a row of a CSV file for each sample.

#include <filesystem>

#include "io/data/dataset/dataset.h"
#include "launch/predict/reading.h"

namespace tutti {

class RecordWriter {
 public:
  struct Form {
    bool is_csv = false;
    bool is_verbatim = false;
    std::vector<std::string> kept;  ///< Columns of the input.
    bool has_table = false;         ///< Whose rows the user can tell apart without `source`.
    std::filesystem::path masks;    ///< Their folder, if they are to be saved.
  };

  /// The first two must outlive it. `result` is the shape of a sample's.
  RecordWriter(const Reading& reading, const Dataset& dataset, const Shape& result, Form form);

  /// What comes before the first record.
  const std::string& header() const { return header_; }
  void append(int64_t sample, std::span<const float> result, const Shape& shape,
              std::string& text) const;
  void append_mask(int64_t sample, const std::vector<int64_t>& classes, const Shape& shape,
                   std::string& text) const;

 private:
  Json begin_record(int64_t sample) const;

  const Reading& reading_;
  const Dataset& dataset_;
  Form form_;
  std::string (*field_)(std::string);
  std::vector<Dataset::ColumnReader> kept_;
  std::string header_;
  std::vector<std::string> mask_names_;  ///< By sample, so that all ranks agree on them.
};

}  // namespace tutti
