#include "io/data/formats/tables/parquet_times.h"

#include <arrow/array.h>
#include <arrow/builder.h>
#include <arrow/compute/cast.h>
#include <fmt/core.h>
#include <parquet/exception.h>

#include <array>
#include <chrono>
#include <map>

namespace tutti {
namespace {

namespace chrono = std::chrono;

constexpr int64_t kDay = 86400;

struct Quotient {
  int64_t whole;
  int64_t rest;  ///< Never negative.
};

Quotient divided(int64_t count, int64_t unit) {
  const int64_t rest = count % unit;
  return rest < 0 ? Quotient{(count / unit) - 1, rest + unit} : Quotient{count / unit, rest};
}

/// Arrow numbers its units from seconds to nanoseconds.
int64_t ticks_of_second(arrow::TimeUnit::type unit) {
  return std::array{1, 1'000, 1'000'000, 1'000'000'000}.at(unit);
}

chrono::year_month_day date_of(int64_t day) { return chrono::sys_days(chrono::days(day)); }

std::string spelled_date(int64_t day) {
  const chrono::year_month_day date = date_of(day);
  return fmt::format("{:04}-{:02}-{:02}", int{date.year()}, unsigned{date.month()},
                     unsigned{date.day()});
}

/// Of the ticks since midnight.
std::string spelled_time(int64_t ticks, int64_t per_second) {
  const auto [seconds, rest] = divided(ticks, per_second);
  const std::string whole =
      fmt::format("{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
  return rest == 0 ? whole : whole + "." + std::to_string(per_second + rest).substr(1);
}

/// Arrow knows no summer time after 2037. This is the same moment of an earlier year, in which the
/// date falls on the same day of the week.
int64_t with_known_offset(int64_t second) {
  constexpr chrono::year kLastKnown{2037};
  const chrono::year own = date_of(divided(second, kDay).whole).year();
  if (own <= kLastKnown) return second;
  for (chrono::year earlier = kLastKnown;; --earlier) {
    const chrono::days span = chrono::sys_days(own / 3 / 1) - chrono::sys_days(earlier / 3 / 1);
    if (span.count() % 7 == 0) return second - (span.count() * kDay);
  }
}

/// The seconds by which each row's clock is ahead of UTC.
std::vector<int64_t> offsets_of(const arrow::TimestampArray& times, const std::string& zone,
                                int64_t per_second) {
  arrow::TimestampBuilder known(arrow::timestamp(arrow::TimeUnit::SECOND, zone),
                                arrow::system_memory_pool());
  for (const std::optional<int64_t> ticks : times)
    PARQUET_THROW_NOT_OK(
        known.Append(with_known_offset(divided(ticks.value_or(0), per_second).whole)));
  PARQUET_ASSIGN_OR_THROW(const auto seconds, known.Finish());
  PARQUET_ASSIGN_OR_THROW(const auto texts, arrow::compute::Cast(*seconds, arrow::utf8()));
  std::vector<int64_t> offsets;
  for (const auto text : static_cast<const arrow::StringArray&>(*texts)) {
    // It ends in Z, or as in +0530.
    const int digits =
        text->ends_with('Z') ? 0 : std::stoi(std::string(text->substr(text->size() - 5)));
    offsets.push_back((int64_t{digits / 100} * 3600) + (int64_t{digits % 100} * 60));
  }
  return offsets;
}

}  // namespace

TimeSpeller speller_of_timestamps(const std::shared_ptr<arrow::Array>& array) {
  const auto times = std::static_pointer_cast<arrow::TimestampArray>(array);
  const auto& type = static_cast<const arrow::TimestampType&>(*array->type());
  const int64_t per_second = ticks_of_second(type.unit());
  std::vector<int64_t> offsets;
  if (!type.timezone().empty()) offsets = offsets_of(*times, type.timezone(), per_second);

  return [=](int64_t row) {
    const int64_t offset = offsets.empty() ? 0 : offsets[row];
    const auto [seconds, fraction] = divided(times->Value(row), per_second);
    const auto [day, second] = divided(seconds + offset, kDay);
    std::string text = spelled_date(day);
    if (!offsets.empty() || second != 0 || fraction != 0)
      text += " " + spelled_time((second * per_second) + fraction, per_second);
    if (!offsets.empty())
      text += (offset < 0 ? "-" : "+") + spelled_time(std::abs(offset), 1).substr(0, 5);
    return text;
  };
}

TimeSpeller speller_of_durations(const std::shared_ptr<arrow::Array>& array) {
  const int64_t per_second =
      ticks_of_second(static_cast<const arrow::DurationType&>(*array->type()).unit());
  return [=, spans = std::static_pointer_cast<arrow::DurationArray>(array)](int64_t row) {
    const auto [days, ticks] = divided(spans->Value(row), kDay * per_second);
    return fmt::format("{} days {}{}", days, days < 0 ? "+" : "", spelled_time(ticks, per_second));
  };
}

TimeSpeller speller_of_periods(const std::shared_ptr<arrow::Array>& array, std::string frequency) {
  constexpr int64_t kFirstYear = 1970;
  // An ordinal counts single units, also where a period is several, as "15min" is.
  frequency.erase(0, frequency.find_first_not_of("0123456789"));
  const std::string unit = frequency.substr(0, frequency.find('-'));
  const auto with = [ordinals = std::static_pointer_cast<arrow::Int64Array>(array)](auto spell) {
    return TimeSpeller([=](int64_t row) { return spell(ordinals->Value(row)); });
  };
  if (unit == "D") return with(spelled_date);
  if (unit == "B") {
    return with([](int64_t business_days) {
      const auto [weeks, weekday] = divided(business_days + 3, 5);  // 1970 began on a Thursday.
      return spelled_date((7 * weeks) + weekday - 3);
    });
  }
  if (unit == "Y" || unit == "A")
    return with([](int64_t years) { return std::to_string(kFirstYear + years); });
  if (unit == "Q" || unit == "M") {
    return with([are_months = unit == "M"](int64_t ordinal) {
      const auto [years, part] = divided(ordinal, are_months ? 12 : 4);
      return are_months ? fmt::format("{}-{:02}", kFirstYear + years, part + 1)
                        : fmt::format("{}Q{}", kFirstYear + years, part + 1);
    });
  }
  // The first week that ends on each of these days does so within 1970-01-04 and 01-10.
  const size_t weekday = std::string_view("W-SUNW-MONW-TUEW-WEDW-THUW-FRIW-SAT").find(frequency);
  if (unit == "W" && weekday != std::string_view::npos) {
    return with([first_end = 3 + static_cast<int64_t>(weekday / 5)](int64_t ordinal) {
      const int64_t end = first_end + (7 * (ordinal - 1));
      return spelled_date(end - 6) + "/" + spelled_date(end);
    });
  }
  // pandas before 2.2 wrote capitals.
  const std::map<std::string, int64_t> lengths{{"h", 3600}, {"H", 3600}, {"min", 60},
                                               {"T", 60},   {"s", 1},    {"S", 1}};
  if (!lengths.contains(unit)) return nullptr;
  return with([length = lengths.at(unit)](int64_t ordinal) {
    const auto [day, units] = divided(ordinal, kDay / length);
    return spelled_date(day) + " " + spelled_time(units * length, 1).substr(0, length > 1 ? 5 : 8);
  });
}

}  // namespace tutti
