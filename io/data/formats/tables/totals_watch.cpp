#include "io/data/formats/tables/totals_watch.h"

#include <algorithm>
#include <cmath>

#include "io/data/dataset/words.h"

namespace tutti {

void TotalsWatch::see(const CsvRow& row) {
  last_line_ = row.line;
  is_last_called_total_ = is_called_total(row.cells);
  called_total_ += is_last_called_total_ ? 1 : 0;
  has_last_the_sums_ = version_ > 1 && add_up(row.cells);
}

std::optional<int64_t> TotalsWatch::line() const {
  const bool is_totals = has_last_the_sums_ || (is_last_called_total_ && called_total_ == 1);
  return is_totals ? std::optional(last_line_) : std::nullopt;
}

bool TotalsWatch::is_called_total(const Cells& cells) const {
  size_t first = 0;
  while (first < cells.size() && cells[first].empty()) ++first;
  const auto is_any = [&](std::initializer_list<const char*> words) {
    return std::ranges::any_of(words, [&](const char* word) { return spells(cells[first], word); });
  };
  return is_any({"total", "totals", "total:", "grand total", "sum", "all"}) ||
         (version_ > 1 && is_any({"average", "mean", "gesamt", "summe", "totale", "totaal"}));
}

/// Returns whether any cell is the sum of those above it, and far larger than each.
bool TotalsWatch::add_up(const Cells& cells) {
  constexpr int64_t kLeastTerms = 10;
  constexpr double kRounding = 1e-5;
  bool has_sum = false;
  const size_t skipped = cells.size() - std::min(cells.size(), sums_.size());
  for (size_t i = 0; i + skipped < cells.size(); ++i) {
    const double number =
        dialect_.number(cells[2 * i < sums_.size() ? i : i + skipped]).value_or(0);
    if (number == 0 || !std::isfinite(number)) continue;
    Sum& above = sums_[i];
    has_sum = has_sum || (above.terms >= kLeastTerms && std::abs(number) > 3 * above.largest &&
                          std::abs(number - above.total) <= kRounding * std::abs(number));
    above = {above.total + number, std::max(above.largest, std::abs(number)), above.terms + 1};
  }
  return has_sum;
}

}  // namespace tutti
