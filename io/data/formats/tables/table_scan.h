#pragma once

// The pass over a table's files that settles its schema, checks every row and indexes the samples.
// table.cpp reads samples by that index.

#include <filesystem>
#include <optional>

#include "io/data/formats/tables/row_dataset.h"
#include "io/data/formats/tables/table_files.h"
#include "io/data/text/text_coder.h"

namespace tutti {

// A table's own columns of the index.
inline constexpr size_t kLabelColumn = RowDataset::own_columns;
inline constexpr size_t kLengthColumn = RowDataset::own_columns + 1;
/// Where the index's text has an image's path from the root, or -1 if the table holds the image.
inline constexpr size_t kImageColumn = RowDataset::own_columns + 2;

/// `rows` has no index yet. The result's facts hold the schema, each file's binding and the labels.
Index scan_table(const RowDataset& rows, const TableFiles& tables, const TextCoder& coder,
                 const Setting& settings, const Opening& opening);

std::optional<std::filesystem::path> given_image_root(const Setting& settings);
/// What to do about a feature's missing number.
const char* remedy_for_missing(bool is_for_prediction);

}  // namespace tutti
