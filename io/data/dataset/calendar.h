#pragma once

// Dates and times as tables spell them, and the calendar features that a model gets for one.

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tutti {

/// Of the numbers in a date such as 03/04/05. One that begins with a year of four digits, or names
/// its month, reads the same in all.
enum class DateOrder : uint8_t { dmy, mdy, ymd };
inline constexpr std::array<std::string_view, 3> kDateOrderNames{"dmy", "mdy", "ymd"};
/// Nothing for any other word, such as "auto".
std::optional<DateOrder> date_order_named(std::string_view name);

/// A date, a time of day, or both, as the clock on the wall shows it.
struct Moment {
  /// `Z` is UTC, and `+00:00` may also be London's winter.
  enum class Zone : uint8_t { none, utc, zero_offset, other_offset };

  std::optional<int64_t> day;  ///< From 1970-01-01.
  double seconds = 0;          ///< From midnight.
  int64_t utc_offset = 0;      ///< In seconds.
  Zone zone = Zone::none;

  /// Seconds from 1970 in UTC.
  double instant() const;
  /// Decades from 2020.
  double trend() const;
  /// The sine and cosine of its place in the year, the month and the week, and 1 for a weekend.
  std::array<double, 7> date_features() const;
  /// The sine and cosine of its place in the day.
  std::array<double, 2> time_features() const;
  bool operator==(const Moment&) const = default;
};

std::optional<Moment> parse_moment(std::string_view text, DateOrder order);
/// In any order.
bool is_moment(std::string_view text);
/// The seconds of a duration as pandas writes it: "1 days 02:03:04", or P1DT2H3M4S.
std::optional<double> parse_timedelta(std::string_view cell);

/// Finds the order in which some dates are all valid.
class DateOrderFinder {
 public:
  void add(std::string_view text);
  /// One that fits them all. If none does, the last that fitted.
  DateOrder order() const;
  /// Whether the dates rule out all orders but one.
  bool is_certain() const { return std::ranges::count(fits_, true) == 1; }
  bool admits(DateOrder order) const { return fits_.at(static_cast<size_t>(order)); }
  /// A date that two orders which fit read differently, or an empty text.
  std::string_view doubt() const;

 private:
  std::array<bool, 3> fits_{true, true, true};
  std::array<std::string, 3> disputed_;  ///< Between each order and the next.
};

/// What to say of such a date.
std::string problem_of_date_order(std::string_view date);

}  // namespace tutti
