// The global functions of Jinja and of `transformers`.

#include <clocale>
#include <ctime>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/printing.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace globals {
namespace {

constexpr std::time_t kStartOf2025 = 1'735'689'600;

Value range(const Value& /*subject*/, const Arguments& arguments) {
  const auto [first, second, step] = arguments.bind({{"start"}, {"stop", 0}, {"step", 1}});
  if (!arguments.named.empty()) fail("'range' takes no keywords");
  if (arguments.positional.size() == 1) return range_value(0, first.integer(), 1);
  return range_value(first.integer(), second.integer(), step.integer());
}

Value dict(const Value& /*subject*/, const Arguments& arguments) {
  if (arguments.positional.size() > 1) fail("'{}' is given too many arguments", arguments.callee);
  auto result = std::make_shared<Dict>();
  for (const Value& source : arguments.positional) {
    source.require_defined();
    for (const Value& pair : source.is(Kind::dict) ? pairs_of(source) : elements_of(source)) {
      const Values parts = elements_of(pair);
      if (parts.size() != 2) fail("'{}' takes a dict or a list of pairs", arguments.callee);
      result->set(parts[0], parts[1]);
    }
  }
  for (const auto& [name, value] : arguments.named) result->set(name, value);
  return dict_value(std::move(result));
}

Value raise_exception(const Value& /*subject*/, const Arguments& arguments) {
  const auto [message] = arguments.bind({{"message"}});
  fail("{}", to_string(message).text());
}

/// One directive, such as `%d` or `%-d`.
std::string format_time(std::string_view directive, const std::tm& time) {
  // Python's time has no zone, and these have no microseconds.
  if (directive == "%z" || directive == "%Z") return "";
  if (directive == "%f") return "000000";
  constexpr std::string_view kKnown = "aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%";
  if (directive.size() < 2 || kKnown.find(directive.back()) == kKnown.npos) {
    fail("the time format {} is not supported", repr(directive));
  }
  static const locale_t kEnglish = newlocale(LC_ALL_MASK, "C", nullptr);
  std::array<char, 64> buffer;
  const std::string format(directive);
  return {buffer.data(), strftime_l(buffer.data(), buffer.size(), format.c_str(), &time, kEnglish)};
}

Value strftime_now(const Value& now, const Arguments& arguments) {
  const auto [format] = arguments.bind({{"format"}});
  const std::time_t seconds = now.is_number() ? truncate_to_integer(now.real()) : kStartOf2025;
  std::tm time{};
  if (!gmtime_r(&seconds, &time) || time.tm_year < 1 - 1900 || time.tm_year > 9999 - 1900) {
    fail("'now' is not in Unix seconds: {}", seconds);
  }
  std::string out;
  for (std::string_view rest = format.text(); !rest.empty();) {
    const bool is_directive = rest.starts_with('%');
    const size_t size = !is_directive ? rest.find('%') : rest.starts_with("%-") ? 3 : 2;
    const std::string_view part = rest.substr(0, size);
    append(out, is_directive ? format_time(part, time) : std::string(part));
    rest.remove_prefix(part.size());
  }
  return out;
}

}  // namespace
}  // namespace globals

std::optional<Value> find_global(std::string_view name, const Value& now) {
  static const BuiltinTable kGlobals = {
      {"dict", globals::dict},
      {"namespace", globals::dict},  // The interpreter turns the dict into one.
      {"raise_exception", globals::raise_exception},
      {"range", globals::range},
      {"strftime_now", globals::strftime_now},
      {"cycler", {}},
      {"joiner", {}},
      {"lipsum", {}},
  };
  const auto found = kGlobals.find(name);
  if (found == kGlobals.end()) return std::nullopt;
  return function_value(found->first, found->second, now);
}

}  // namespace tutti::jinja
