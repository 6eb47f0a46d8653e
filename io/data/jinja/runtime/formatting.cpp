#include "io/data/jinja/runtime/formatting.h"

#include <charconv>

#include "io/data/jinja/runtime/arguments.h"
#include "io/data/jinja/runtime/operators.h"
#include "io/data/jinja/runtime/printing.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace {

constexpr std::string_view kDigits = "0123456789";

/// Such as `-8.2f`.
struct Conversion {
  std::string_view flags;
  int width = 0;
  std::optional<int> precision;
  char type = 0;

  bool has(char flag) const { return flags.find(flag) != flags.npos; }
};

std::string_view take_run(std::string_view& text, std::string_view characters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(characters));
  text.remove_prefix(run.size());
  return run;
}

int take_small_number(std::string_view& text) {
  const std::string_view digits = take_run(text, kDigits);
  if (digits.size() > 3) fail("a number above 999 in a format is not supported");
  int number = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
  return number;
}

Conversion take_conversion(std::string_view& text, std::string_view flags) {
  Conversion conversion{.flags = take_run(text, flags), .width = take_small_number(text)};
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    conversion.precision = take_small_number(text);
  }
  if (text.empty()) fail("a format without its type is not supported");
  conversion.type = take_first(text)[0];
  return conversion;
}

std::string unpadded(const Conversion& conversion, const Value& value) {
  const int digits = conversion.precision.value_or(6);
  switch (conversion.type) {
    case 's':
    case 'r': {
      std::string text =
          conversion.type == 's' ? std::string(to_string(value).text()) : repr(value);
      if (conversion.precision) text.resize(offset_of(text, digits));
      return text;
    }
    case 'd':
    case 'i':
      if (conversion.precision) fail("a precision for an integer is not supported");
      return std::to_string(value.is_integer() ? value.integer()
                                               : truncate_to_integer(value.real()));
    case 'f': return fmt::format("{:.{}f}", value.real(), digits);
    case 'e': return fmt::format("{:.{}e}", value.real(), digits);
    case 'g': return fmt::format("{:.{}g}", value.real(), digits);
    default: fail("the format {} is not supported", repr(std::string(1, conversion.type)));
  }
}

std::string converted(const Conversion& conversion, const Value& value) {
  std::string text = unpadded(conversion, value);
  const bool is_number = conversion.type != 's' && conversion.type != 'r';
  if (is_number && conversion.has('+') && text[0] != '-') text.insert(0, 1, '+');
  const int64_t missing = conversion.width - static_cast<int64_t>(count_characters(text));
  if (missing <= 0) return text;
  if (conversion.has('-')) return text.append(missing, ' ');
  if (!is_number || !conversion.has('0')) return text.insert(0, missing, ' ');
  return text.insert(text[0] == '-' || text[0] == '+' ? 1 : 0, missing, '0');
}

std::string_view format_text(const Value& format) {
  if (format.is_markup()) fail("a format that is marked as safe is not supported");
  Budget::spend_on_scan(format.text().size());
  return format.text();
}

/// Removes and returns the text before `end`, and removes that too.
std::string_view take_until(std::string_view& text, char end) {
  const size_t size = text.find(end);
  if (size == text.npos) fail("a format lacks its '{}'", end);
  const std::string_view taken = text.substr(0, size);
  text.remove_prefix(size + 1);
  return taken;
}

const Value& field_value(std::string_view name, const Arguments& arguments, size_t& next) {
  if (name.find_first_of(".[!{") != name.npos) fail("the field '{{{}}}' is not supported", name);
  if (name.find_first_not_of(kDigits) == name.npos) {
    const size_t index = name.empty() ? next++ : take_small_number(name);
    if (index >= arguments.positional.size()) fail("a format has too few values");
    return arguments.positional[index];
  }
  const Value* value = arguments.find(name);
  if (!value) fail("a format has no value for '{}'", name);
  return *value;
}

}  // namespace

Value format_with_percent(const Value& format, const Value& values) {
  const Values positional = values.is(Kind::tuple) ? values.items() : Values{values};
  Budget::spend(positional.size());
  size_t next = 0;
  std::string out;
  std::string_view rest = format_text(format);
  while (rest.find('%') != rest.npos) {
    append(out, take_until(rest, '%'));
    if (rest.starts_with('%')) {
      out += take_first(rest);
      continue;
    }
    const Value* value = nullptr;
    if (rest.starts_with('(') && values.is(Kind::dict)) {
      value = values.as<Dict>().find_text(take_until(rest, ')').substr(1));
    } else if (next < positional.size()) {
      value = &positional[next++];
    }
    if (!value) fail("a format has too few values");
    append(out, converted(take_conversion(rest, "-+0"), *value));
  }
  if (next < positional.size() && !values.is(Kind::dict)) fail("a format has too many values");
  append(out, rest);
  return out;
}

Value format_with_braces(const Value& format, const Arguments& arguments) {
  size_t next = 0;
  std::string out;
  for (std::string_view rest = format_text(format); !rest.empty();) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      rest.remove_prefix(1);
    } else if (rest.starts_with('}')) {
      fail("a format has a single '}}'");
    } else if (rest.starts_with('{')) {
      const std::string_view field = take_until(rest, '}').substr(1);
      const size_t colon = field.find(':');
      const Value& value = field_value(field.substr(0, colon), arguments, next);
      if (colon == field.npos) {
        append(out, to_string(value).text());
        continue;
      }
      std::string_view specification = field.substr(colon + 1);
      const Conversion conversion = take_conversion(specification, "+0");
      const bool is_known =
          conversion.type == 'f' || (conversion.type == 'd' && value.is_integer());
      if (!is_known || !specification.empty()) fail("the field '{{{}}}' is not supported", field);
      append(out, converted(conversion, value));
      continue;
    }
    out += take_first(rest);
  }
  return out;
}

}  // namespace tutti::jinja
