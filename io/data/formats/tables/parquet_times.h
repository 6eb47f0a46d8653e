#pragma once

// Part of the module libtutti_parquet. Arrow stores times as counts, which this spells as pandas
// does in a CSV file, so that a table means the same in either.

#include <arrow/type_fwd.h>

#include <functional>
#include <string>

namespace tutti {

/// Gives the text of a row that is not null.
using TimeSpeller = std::function<std::string(int64_t row)>;

TimeSpeller speller_of_timestamps(const std::shared_ptr<arrow::Array>& array);
TimeSpeller speller_of_durations(const std::shared_ptr<arrow::Array>& array);
/// For the ordinals of pandas's `Period`. Null if its frequency, such as "Q-DEC", is not known.
TimeSpeller speller_of_periods(const std::shared_ptr<arrow::Array>& array, std::string frequency);

}  // namespace tutti
