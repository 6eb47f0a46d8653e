// The filters of texts and numbers, and `tojson`.

#include <charconv>
#include <cmath>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/formatting.h"
#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/printing.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace filters {
namespace {

Value or_default(const Value& subject, const Arguments& arguments) {
  const auto [otherwise, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  const bool is_missing = if_false.is_true() ? !subject.is_true() : subject.is(Kind::undefined);
  return is_missing ? otherwise : subject;
}

template <Value (*convert)(const Value&)>
Value converting(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return convert(subject);
}

Value marked_safe(const Value& value) { return {std::string(to_string(value).text()), true}; }

Value absolute(const Value& value) {
  if (!value.is_integer()) return std::abs(value.real());
  return value.integer() < 0 ? negate(value) : Value(value.integer());
}

template <std::string (*change)(std::string_view)>
Value in_case(const Value& value) {
  return {change(to_string(value).text()), value.is_markup()};
}

/// Unlike `str.title`, it starts a word only after a space, a dash or an opening bracket.
Value titled(const Value& value) {
  constexpr std::u32string_view kOpeners = U"-({[<";
  const Value string = to_string(value);
  Budget::spend(string.text().size());
  std::string out;
  std::string word;
  for (std::string_view rest = string.text(); !rest.empty();) {
    const std::string_view character = take_first(rest);
    const char32_t code = code_point(character);
    word += character;
    if (!rest.empty() && !is_space(code) && kOpeners.find(code) == kOpeners.npos) continue;
    std::string_view tail = word;
    out += upper_case(take_first(tail));
    out += lower_case(tail);
    word.clear();
  }
  return out;
}

Value trim(const Value& subject, const Arguments& arguments) {
  static const Builtin kStrip = string_methods().at("strip");
  return kStrip(to_string(subject), arguments);
}

Value replace(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, count] =
      arguments.bind({{"old"}, {"new"}, {"count", Value::none()}});
  const Values operands = {to_string(old), to_string(replacement),
                           count.is(Kind::none) ? Value(-1) : count};
  const Value plain = subject.is_markup() ? Value(subject.text()) : to_string(subject);
  return string_methods().at("replace")(plain, {arguments.callee, operands});
}

Value format(const Value& subject, const Arguments& arguments) {
  if (arguments.named.empty()) {
    return format_with_percent(to_string(subject), {arguments.positional, Kind::tuple});
  }
  if (!arguments.positional.empty()) fail("'format' takes values or keywords, but not both");
  auto values = std::make_shared<Dict>();
  for (const auto& [name, value] : arguments.named) values->set(name, value);
  return format_with_percent(to_string(subject), dict_value(std::move(values)));
}

/// A text, or a number of spaces.
std::string indentation(const Value& width) {
  return width.is(Kind::string) ? std::string(width.text()) : repeated(" ", width.integer());
}

Value indent(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] =
      arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const std::string prefix = indentation(width);
  const std::string text = std::string(subject.text()) + '\n';
  std::string out;
  bool is_first = true;
  for (const std::string_view line : split_lines(text, false)) {
    if (!is_first) out += '\n';
    if (is_first ? first.is_true() : !line.empty() || blank.is_true()) append(out, prefix);
    append(out, line);
    is_first = false;
  }
  return {std::move(out), subject.is_markup()};
}

/// As Python's `int` and `float` read it. Empty if it is no such number.
template <typename Number>
std::optional<Number> parse_number(std::string_view text) {
  Budget::spend(text.size());
  text = without_trailing_space(without_leading_space(text));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const auto is_digit_at = [&](size_t i) {
    return i < text.size() && text[i] >= '0' && text[i] <= '9';
  };
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '_' || !is_digit_at(i - 1) || !is_digit_at(i + 1)) plain += text[i];
  }
  Number number{};
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), number);
  if (error == std::errc::invalid_argument || end != plain.data() + plain.size()) return {};
  if (error != std::errc()) fail("a number beyond 64 bits is not supported");
  return number;
}

std::optional<double> as_real(const Value& value) {
  value.require_defined();
  if (value.is(Kind::string)) return parse_number<double>(value.text());
  return value.is_number() ? std::optional(value.real()) : std::nullopt;
}

Value to_float(const Value& subject, const Arguments& arguments) {
  const auto [otherwise] = arguments.bind({{"default", 0.0}});
  const auto number = as_real(subject);
  return number ? Value(*number) : otherwise;
}

Value to_int(const Value& subject, const Arguments& arguments) {
  const auto [otherwise, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (base.integer() != 10) fail("'int' with a base other than 10 is not supported");
  if (subject.is_integer()) return subject.integer();
  if (subject.is(Kind::string)) {
    if (const auto exact = parse_number<int64_t>(subject.text())) return *exact;
  }
  const auto number = as_real(subject);
  return number && !std::isnan(*number) ? Value(truncate_to_integer(*number)) : otherwise;
}

Value round(const Value& subject, const Arguments& arguments) {
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  const int64_t digits = precision.integer();
  if (digits < 0 || digits > 22) fail("'round' to {} digits is not supported", digits);
  if (method.text() == "common") {
    if (subject.is_integer()) return subject.integer();
    // Printing rounds the exact binary value, as Python does.
    return parse_number<double>(fmt::format("{:.{}f}", subject.real(), digits)).value_or(NAN);
  }
  if (method.text() != "ceil" && method.text() != "floor") {
    fail("'round' takes the method 'common', 'ceil' or 'floor'");
  }
  const double scale = std::pow(10.0, digits);
  const double scaled = subject.real() * scale;
  const double whole = method.text() == "ceil" ? std::ceil(scaled) : std::floor(scaled);
  return static_cast<double>(truncate_to_integer(whole)) / scale;
}

Value tojson(const Value& subject, const Arguments& arguments) {
  const auto [ensure_ascii, width, separators, sort_keys] =
      arguments.bind({{"ensure_ascii", false},
                      {"indent", Value::none()},
                      {"separators", Value::none()},
                      {"sort_keys", false}});
  JsonStyle style{.ensures_ascii = ensure_ascii.is_true(), .sorts_keys = sort_keys.is_true()};
  if (!width.is(Kind::none)) {
    style.indent = indentation(width);
    style.item_separator = ",";
  }
  if (!separators.is(Kind::none)) {
    const Values pair = elements_of(separators);
    if (pair.size() != 2) fail("'tojson' takes two separators");
    style.item_separator = pair[0].text();
    style.key_separator = pair[1].text();
  }
  return to_json(subject, style);
}

const BuiltinTable& table() {
  static const BuiltinTable kFilters = {
      {"abs", converting<absolute>},
      {"capitalize", converting<in_case<capitalized>>},
      {"d", or_default},
      {"default", or_default},
      {"e", converting<to_markup>},
      {"escape", converting<to_markup>},
      {"float", to_float},
      {"format", format},
      {"indent", indent},
      {"int", to_int},
      {"lower", converting<in_case<lower_case>>},
      {"replace", replace},
      {"round", round},
      {"safe", converting<marked_safe>},
      {"string", converting<to_string>},
      {"title", converting<titled>},
      {"tojson", tojson},
      {"trim", trim},
      {"upper", converting<in_case<upper_case>>},
  };
  return kFilters;
}

}  // namespace
}  // namespace filters

Builtin filter_named(std::string_view name) {
  for (const BuiltinTable* table : {&filters::table(), &sequence_filters()}) {
    if (const auto found = table->find(name); found != table->end()) return found->second;
  }
  fail("the filter '{}' is not supported", name);
}

}  // namespace tutti::jinja
