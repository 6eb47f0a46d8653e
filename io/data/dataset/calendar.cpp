#include "io/data/dataset/calendar.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cmath>
#include <numbers>

#include "io/data/dataset/words.h"

namespace tutti {
namespace {

constexpr double kSecondsInDay = 24 * 60 * 60;

/// Takes a text's parts from its front.
class MomentScanner {
 public:
  explicit MomentScanner(std::string_view text) : rest_(text) {}

  bool is_at_end() const { return rest_.empty(); }
  /// Returns the character, or 0 if the next is none of those.
  char take_one_of(std::string_view marks) {
    if (rest_.empty() || marks.find(rest_[0]) == std::string_view::npos) return 0;
    return take(1)[0];
  }
  void skip(std::string_view marks) { take(rest_.find_first_not_of(marks)); }
  std::string_view digits() { return take(rest_.find_first_not_of("0123456789")); }
  std::string_view letters() {
    const auto is_letter = [](unsigned char letter) { return std::isalpha(letter) != 0; };
    return take(std::ranges::find_if_not(rest_, is_letter) - rest_.begin());
  }

 private:
  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
};

/// -1 unless it has one to four digits.
int small_number(std::string_view digits) {
  int number = -1;
  if (digits.size() <= 4) std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

/// The number, from 1, of the name that a word of three letters or more begins. Otherwise 0.
int place_among(std::string_view word, std::initializer_list<std::string_view> names) {
  const auto* found = std::ranges::find_if(names, [&](std::string_view name) {
    return word.size() >= 3 && spells(word, name.substr(0, word.size()));
  });
  return found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

int month_named(std::string_view word) {
  return place_among(word, {"january", "february", "march", "april", "may", "june", "july",
                            "august", "september", "october", "november", "december"});
}

std::optional<int64_t> day_of(std::string_view year, int month, std::string_view day) {
  constexpr int kFirstOfLastCentury = 69;  // As in POSIX.
  if ((year.size() != 2 && year.size() != 4) || month < 1 || month > 12 || day.empty() ||
      day.size() > 2)
    return std::nullopt;
  int number = small_number(year);
  if (year.size() == 2) number += number < kFirstOfLastCentury ? 2000 : 1900;
  const auto date = std::chrono::year(number) / month / small_number(day);
  if (!date.ok()) return std::nullopt;
  return std::chrono::sys_days(date).time_since_epoch().count();
}

std::optional<int64_t> scan_date(MomentScanner& text, DateOrder order) {
  constexpr std::string_view kGaps = " ,.-/";
  std::string_view word = text.letters();
  if (place_among(word, {"monday", "tuesday", "wednesday", "thursday", "friday", "saturday",
                         "sunday"}) > 0) {
    text.skip(kGaps);
    word = text.letters();
  }
  if (!word.empty()) text.skip(kGaps);
  const std::string_view first = text.digits();
  const char mark = text.take_one_of(kGaps);
  text.skip(" ");
  if (!word.empty()) {
    if (first.size() == 4) return day_of(first, month_named(word), "1");
    return day_of(text.digits(), month_named(word), first);
  }
  if (word = text.letters(); !word.empty()) {
    text.skip(kGaps);
    const std::string_view last = text.digits();
    return first.size() == 4 ? day_of(first, month_named(word), last)
                             : day_of(last, month_named(word), first);
  }
  const std::string_view second = text.digits();
  if (mark == ' ' || mark == ',' || second.size() > 2) return std::nullopt;
  if (text.take_one_of({&mark, 1}) == 0) {
    const bool is_month = first.size() == 4 && mark == '-' && second.size() == 2;
    return is_month ? day_of(first, small_number(second), "1") : std::nullopt;
  }
  const std::string_view third = text.digits();
  // With dots, nobody writes the month or a short year first.
  if (first.size() != 4 && mark == '.' && order != DateOrder::dmy) return std::nullopt;
  if (first.size() == 4 || order == DateOrder::ymd)
    return day_of(first, small_number(second), third);
  return order == DateOrder::dmy ? day_of(third, small_number(second), first)
                                 : day_of(third, small_number(first), second);
}

bool scan_zone(MomentScanner& text, std::string_view word, Moment& moment) {
  if (!word.empty() && !spells(word, "z") && !spells(word, "utc") && !spells(word, "gmt"))
    return false;
  const char sign = text.take_one_of("+-");
  if (!word.empty()) moment.zone = Moment::Zone::utc;
  if (sign == 0) return text.is_at_end();
  const std::string_view digits = text.digits();
  const int hours = small_number(digits.substr(0, 2));
  const int minutes = text.take_one_of(":") != 0 ? small_number(text.digits())
                      : digits.size() == 4       ? small_number(digits.substr(2))
                                                 : 0;
  moment.utc_offset = int64_t{sign == '-' ? -60 : 60} * ((hours * 60) + minutes);
  moment.zone = moment.utc_offset == 0 ? Moment::Zone::zero_offset : Moment::Zone::other_offset;
  return hours >= 0 && hours <= 14 && minutes >= 0 && minutes < 60 && text.is_at_end();
}

bool scan_time(MomentScanner& text, Moment& moment) {
  int hours = small_number(text.digits());
  if (text.take_one_of(":") == 0) return false;
  const std::string_view minutes = text.digits();
  const std::string_view seconds = text.take_one_of(":") != 0 ? text.digits() : "00";
  if (text.take_one_of(".,") != 0)
    moment.seconds = parse_number(fmt::format("0.{}0", text.digits())).value_or(0);
  text.skip(" ");
  std::string_view word = text.letters();
  if (spells(word, "am") || spells(word, "pm")) {
    if (hours < 1 || hours > 12) return false;
    hours = (hours % 12) + (spells(word, "pm") ? 12 : 0);
    text.skip(" ");
    word = text.letters();
  }
  if (hours < 0 || hours > 23 || minutes.size() != 2 || seconds.size() != 2) return false;
  moment.seconds += (((hours * 60) + small_number(minutes)) * 60) + small_number(seconds);
  return small_number(minutes) < 60 && small_number(seconds) <= 60 && scan_zone(text, word, moment);
}

std::array<double, 2> on_circle(double turns) {
  return {std::sin(2 * std::numbers::pi * turns), std::cos(2 * std::numbers::pi * turns)};
}

/// As pandas's `to_json` writes one, such as P1DT2H3M4.5S. Only the days have a sign.
std::optional<double> parse_iso_duration(std::string_view cell) {
  double seconds = 0;
  cell.remove_prefix(1);
  for (const auto& [mark, unit] :
       {std::pair<std::string_view, int>("DT", 86400), {"H", 3600}, {"M", 60}, {"S", 1}}) {
    const size_t end = cell.find(mark);
    const auto number = end == cell.npos ? std::nullopt : parse_number(cell.substr(0, end));
    if (!number) return std::nullopt;
    seconds += *number * unit;
    cell.remove_prefix(end + mark.size());
  }
  return cell.empty() ? std::optional(seconds) : std::nullopt;
}

}  // namespace

std::optional<DateOrder> date_order_named(std::string_view name) {
  const auto* found = std::ranges::find(kDateOrderNames, name);
  if (found == kDateOrderNames.end()) return std::nullopt;
  return static_cast<DateOrder>(found - kDateOrderNames.begin());
}

double Moment::instant() const {
  return (static_cast<double>(day.value_or(0)) * kSecondsInDay) + seconds -
         static_cast<double>(utc_offset);
}

double Moment::trend() const {
  constexpr double kDaysTo2020 = 18'262;
  constexpr double kDaysInDecade = 3652.425;
  return ((instant() / kSecondsInDay) - kDaysTo2020) / kDaysInDecade;
}

std::array<double, 7> Moment::date_features() const {
  namespace chrono = std::chrono;
  const chrono::sys_days today{chrono::days(day.value_or(0))};
  const chrono::year_month_day date(today);
  const auto turns = [&](chrono::sys_days first, chrono::sys_days last) {
    return static_cast<double>((today - first).count()) /
           static_cast<double>((last - first).count() + 1);
  };
  const unsigned from_monday = chrono::weekday(today).iso_encoding() - 1;
  const auto year = on_circle(turns(date.year() / 1 / 1, date.year() / 12 / 31));
  const auto month =
      on_circle(turns(date.year() / date.month() / 1, date.year() / date.month() / chrono::last));
  const auto week = on_circle(from_monday / 7.0);
  return {year[0], year[1], month[0], month[1], week[0], week[1], from_monday >= 5 ? 1.0 : 0.0};
}

std::array<double, 2> Moment::time_features() const { return on_circle(seconds / kSecondsInDay); }

std::optional<Moment> parse_moment(std::string_view text, DateOrder order) {
  Moment moment;
  if (MomentScanner alone(text); scan_time(alone, moment)) return moment;
  MomentScanner scanner(text);
  moment = {scan_date(scanner, order)};
  if (!moment.day) return std::nullopt;
  if (scanner.is_at_end()) return moment;
  scanner.skip("T, ");
  return scan_time(scanner, moment) ? std::optional(moment) : std::nullopt;
}

bool is_moment(std::string_view text) {
  return std::ranges::any_of(
      std::array{DateOrder::dmy, DateOrder::mdy, DateOrder::ymd},
      [&](DateOrder order) { return parse_moment(text, order).has_value(); });
}

std::optional<double> parse_timedelta(std::string_view cell) {
  if (cell.starts_with('P')) return parse_iso_duration(cell);
  constexpr std::string_view kDays = " days";
  const size_t end = cell.find(kDays);
  if (end == std::string_view::npos) return std::nullopt;
  const std::optional<double> days = parse_number(cell.substr(0, end));
  if (!days || *days != std::floor(*days)) return std::nullopt;
  double seconds = *days * 86400;
  std::string_view time = trimmed(cell.substr(end + kDays.size()));
  if (time.empty()) return seconds;
  // The days are rounded down, so the time is never negative.
  if (time.starts_with('+')) time.remove_prefix(1);
  if (time.size() < 8 || time[2] != ':' || time[5] != ':' ||
      time.find_first_not_of("0123456789:.") != std::string_view::npos)
    return std::nullopt;
  for (const auto& [part, unit] :
       {std::pair(time.substr(0, 2), 3600), {time.substr(3, 2), 60}, {time.substr(6), 1}}) {
    const std::optional<double> number = parse_number(part);
    if (!number) return std::nullopt;
    seconds += *number * unit;
  }
  return seconds;
}

void DateOrderFinder::add(std::string_view text) {
  std::array<std::optional<Moment>, 3> readings;
  std::array<bool, 3> fits{};
  for (size_t i = 0; i < fits.size(); ++i) {
    readings[i] = parse_moment(text, static_cast<DateOrder>(i));
    fits[i] = fits_[i] && readings[i];
  }
  if (fits == std::array{false, false, false}) return;
  fits_ = fits;
  for (size_t i = 0; i < fits.size(); ++i) {
    if (disputed_[i].empty() && readings[i] != readings[(i + 1) % fits.size()]) disputed_[i] = text;
  }
}

DateOrder DateOrderFinder::order() const {
  return static_cast<DateOrder>(std::ranges::find(fits_, true) - fits_.begin());
}

std::string_view DateOrderFinder::doubt() const {
  for (size_t i = 0; i < fits_.size(); ++i) {
    if (fits_[i] && fits_[(i + 1) % fits_.size()] && !disputed_[i].empty()) return disputed_[i];
  }
  return {};
}

std::string problem_of_date_order(std::string_view date) {
  return fmt::format(
      "no date shows which part of {} is the day; set 'date_order' to dmy, mdy or ymd",
      excerpt(date));
}

}  // namespace tutti
