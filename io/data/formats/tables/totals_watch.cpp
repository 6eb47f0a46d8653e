#include "io/data/formats/tables/totals_watch.h"

#include <algorithm>
#include <cmath>

#include "io/data/dataset/words.h"

namespace tutti {
namespace {

/// Whether a number is another one, rounded to one of its own last digits.
bool is_rounded(double number, double exact) {
  constexpr double kLeastWhole = 10;  // A smaller whole number is too often near by chance.
  for (int decimals = std::abs(number) < kLeastWhole ? 1 : 0; decimals <= 3; ++decimals) {
    const double scale = std::pow(10, decimals);
    if (std::abs(std::round(exact * scale) - (number * scale)) < 1e-6) return true;
  }
  return false;
}

}  // namespace

void TotalsWatch::see(const CsvRow& row) {
  size_t first = 0;
  while (first < row.cells.size() && row.cells[first].empty()) ++first;
  const auto begins_with = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(words, [&](auto word) { return spells(row.cells[first], word); });
  };
  const bool is_called_mean =
      begins_with({"average", "averages", "average:", "avg", "avg.", "mean", "means", "mean:"});
  if (is_called_mean && version_ > 1 && line()) return;  // The totals are still the last row.
  last_line_ = row.line;
  is_last_called_total_ = begins_with({"total", "totals", "total:", "grand total", "sum", "all"});
  called_total_ += is_last_called_total_ ? 1 : 0;
  called_mean_ += is_called_mean ? 1 : 0;
  has_last_the_sums_ = version_ > 1 && add_up(row.cells, is_called_mean);
}

std::optional<int64_t> TotalsWatch::line() const {
  const bool is_totals = has_last_the_sums_ || (is_last_called_total_ && called_total_ == 1);
  return is_totals ? std::optional(last_line_) : std::nullopt;
}

/// Returns whether any cell is the sum of those above it and far larger than each, or their mean.
bool TotalsWatch::add_up(const Cells& cells, bool is_called_mean) {
  constexpr int64_t kLeastTerms = 10;
  bool sums_up = false;
  const size_t skipped = cells.size() - std::min(cells.size(), sums_.size());
  for (size_t i = 0; i + skipped < cells.size(); ++i) {
    const double number =
        dialect_.number(cells[2 * i < sums_.size() ? i : i + skipped]).value_or(NAN);
    if (!std::isfinite(number)) continue;
    Sum& above = sums_[i];
    const double size = std::abs(number);
    const bool is_sum = size > 3 * above.largest && std::abs(number - above.total) <= 1e-5 * size;
    const double mean = above.total / static_cast<double>(above.terms);
    const bool is_exact = number != std::round(number) && std::abs(number - mean) <= 1e-3 * size;
    // Where the word is also a category, a sample may well be near the mean.
    const bool is_mean =
        is_called_mean &&
        (is_exact || (called_mean_ == 1 && size != above.largest && is_rounded(number, mean)));
    sums_up = sums_up || (above.terms - above.zeros >= kLeastTerms && (is_sum || is_mean));
    above = {above.total + number, std::max(above.largest, size), above.terms + 1,
             above.zeros + (number == 0 ? 1 : 0)};
  }
  return sums_up;
}

}  // namespace tutti
