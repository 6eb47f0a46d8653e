// The methods of Python's `str`.

#include <unicode/uchar.h>

#include <algorithm>

#include "io/data/jinja/runtime/access.h"
#include "io/data/jinja/runtime/builtins.h"
#include "io/data/jinja/runtime/formatting.h"
#include "io/data/jinja/runtime/text.h"

namespace tutti::jinja {
namespace str {
namespace {

enum class Side { left, right, both };
constexpr size_t kNowhere = std::string_view::npos;

/// The parts of markup are markup.
Value like(const Value& subject, std::string_view text) {
  return {std::string(text), subject.is_markup()};
}

template <Side side>
std::string_view take_from(std::string_view& text) {
  return side == Side::left ? take_first(text) : take_last(text);
}

template <Side side>
size_t search(std::string_view text, std::string_view needle) {
  return side == Side::left ? text.find(needle) : text.rfind(needle);
}

template <Side side>
std::string_view stripped(std::string_view text, const Value& characters) {
  if (characters.is(Kind::none)) {
    return side == Side::left ? without_leading_space(text) : without_trailing_space(text);
  }
  const std::string_view set = characters.text();
  for (auto rest = text; !rest.empty(); text = rest) {
    Budget::spend_on_scan(set.size());
    if (set.find(take_from<side>(rest)) == kNowhere) break;
  }
  return text;
}

template <Side side>
Value strip(const Value& subject, const Arguments& arguments) {
  const auto [characters] = arguments.bind({{"chars", Value::none()}});
  std::string_view text = subject.text();
  if (side != Side::right) text = stripped<Side::left>(text, characters);
  if (side != Side::left) text = stripped<Side::right>(text, characters);
  return text.size() == subject.text().size() ? subject : like(subject, text);
}

template <Side side>
Values split_at_spaces(const Value& subject, uint64_t cuts) {
  Budget::spend(subject.text().size() / 2);
  Values parts;
  std::string_view text = subject.text();
  while (!(text = stripped<side>(text, Value::none())).empty()) {
    std::string_view rest = cuts-- == 0 ? std::string_view() : text;
    for (auto next = rest; !next.empty() && !is_space(code_point(take_from<side>(next)));) {
      rest = next;
    }
    const size_t size = text.size() - rest.size();
    parts.push_back(like(subject, text.substr(side == Side::left ? 0 : rest.size(), size)));
    text = rest;
  }
  return parts;
}

template <Side side>
Values split_at(const Value& subject, std::string_view separator, uint64_t cuts) {
  if (separator.empty()) fail("a separator cannot be empty");
  std::string_view text = subject.text();
  spend_on_search(text, separator);
  Values parts;
  for (size_t at = 0; cuts-- > 0 && (at = search<side>(text, separator)) != kNowhere;) {
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator.size());
    parts.push_back(like(subject, side == Side::left ? before : after));
    text = side == Side::left ? after : before;
  }
  parts.push_back(parts.empty() ? subject : like(subject, text));
  return parts;
}

template <Side side>
Value split(const Value& subject, const Arguments& arguments) {
  const auto [separator, limit] = arguments.bind({{"sep", Value::none()}, {"maxsplit", -1}});
  const auto cuts = static_cast<uint64_t>(limit.integer());  // A negative one is no limit.
  Values parts = separator.is(Kind::none) ? split_at_spaces<side>(subject, cuts)
                                          : split_at<side>(subject, separator.text(), cuts);
  if (side == Side::right) std::ranges::reverse(parts);
  return parts;
}

template <Side side>
Value partition(const Value& subject, const Arguments& arguments) {
  const auto [separator] = arguments.bind({{"sep"}});
  Values parts = split_at<side>(subject, separator.text(), 1);
  parts.insert(parts.begin() + 1, like(subject, parts.size() == 2 ? separator.text() : ""));
  parts.resize(3, like(subject, ""));
  if (side == Side::right) std::ranges::reverse(parts);
  return {std::move(parts), Kind::tuple};
}

Value splitlines(const Value& subject, const Arguments& arguments) {
  const auto [keeps_ends] = arguments.bind({{"keepends", false}});
  Values lines;
  for (auto line : split_lines(subject.text(), keeps_ends.is_true())) {
    lines.push_back(like(subject, line));
  }
  return lines;
}

/// The arguments `(needle, start, end)` of a method that searches.
struct Search {
  Value needle;
  Value text;  ///< From `start` to `end`, or undefined if they cross.
  int64_t start = 0;

  Search(const Value& subject, const Arguments& arguments) : text(subject) {
    const auto [sub, from, to] =
        arguments.bind({{"sub"}, {"start", Value::none()}, {"end", Value::none()}});
    needle = sub;
    if (from.is(Kind::none) && to.is(Kind::none)) return;
    const auto size = static_cast<int64_t>(length_of(subject));
    const auto resolve = [&](int64_t at) { return at < 0 ? std::max<int64_t>(at + size, 0) : at; };
    if (!from.is(Kind::none)) start = resolve(from.integer());
    const int64_t end = to.is(Kind::none) ? size : std::min(resolve(to.integer()), size);
    text = start > end ? Value() : slice_of(subject, start, end, 1);
  }
};

template <Side side>
bool has_at(std::string_view text, std::string_view affix) {
  Budget::spend_on_scan(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side side>
Value has_affix(const Value& subject, const Arguments& arguments) {
  const Search in(subject, arguments);
  if (in.text.is(Kind::undefined)) return false;
  const auto matches = [&](const Value& affix) {
    return has_at<side>(in.text.text(), affix.text());
  };
  return in.needle.is(Kind::tuple) ? std::ranges::any_of(in.needle.items(), matches)
                                   : matches(in.needle);
}

template <Side side>
Value remove_affix(const Value& subject, const Arguments& arguments) {
  const auto [affix] = arguments.bind({{"affix"}});
  const std::string_view text = subject.text();
  if (!has_at<side>(text, affix.text())) return subject;
  const size_t size = affix.text().size();
  return like(subject, text.substr(side == Side::left ? size : 0, text.size() - size));
}

template <Side side>
Value find(const Value& subject, const Arguments& arguments) {
  const Search in(subject, arguments);
  if (in.text.is(Kind::undefined)) return -1;
  spend_on_search(in.text.text(), in.needle.text());
  const size_t at = search<side>(in.text.text(), in.needle.text());
  if (at == kNowhere) return -1;
  return in.start + count_characters(in.text.text().substr(0, at));
}

template <Side side>
Value index(const Value& subject, const Arguments& arguments) {
  Value at = find<side>(subject, arguments);
  if (at.integer() < 0) fail("'{}' does not find its text", arguments.callee);
  return at;
}

Value count(const Value& subject, const Arguments& arguments) {
  const Search in(subject, arguments);
  if (in.text.is(Kind::undefined)) return 0;
  if (in.needle.text().empty()) return length_of(in.text) + 1;
  return split_at<Side::left>(in.text, in.needle.text(), UINT64_MAX).size() - 1;
}

Value replace(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, limit] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  if (subject.is_markup()) fail("'replace' on a text that is marked as safe is not supported");
  const std::string_view needle = old.text();
  const std::string_view insert = replacement.text();
  std::string_view rest = subject.text();
  spend_on_search(rest, needle);
  std::string out;
  for (auto left = static_cast<uint64_t>(limit.integer()); left > 0; --left) {
    const size_t at = rest.find(needle);
    if (at == kNowhere) break;
    append(out, rest.substr(0, at));
    append(out, insert);
    rest.remove_prefix(at + needle.size());
    if (rest.empty()) break;
    if (needle.empty()) out += take_first(rest);
  }
  append(out, rest);
  return out;
}

Value join(const Value& subject, const Arguments& arguments) {
  const auto [parts] = arguments.bind({{"iterable"}});
  if (subject.is_markup()) fail("'join' on a text that is marked as safe is not supported");
  std::string out;
  std::string_view separator;
  for (const Value& part : elements_of(parts)) {
    append(out, std::exchange(separator, subject.text()));
    append(out, part.text());
  }
  return out;
}

std::string title_case(std::string_view text) {
  Budget::spend(text.size());
  std::string out;
  std::string word;
  while (!text.empty()) {
    const std::string_view character = take_first(text);
    word += character;
    const auto code = static_cast<UChar32>(code_point(character));
    if (text.empty() || !u_hasBinaryProperty(code, UCHAR_CASED)) {
      out += capitalized(std::exchange(word, {}));
    }
  }
  return out;
}

template <std::string (*change)(std::string_view)>
Value change_case(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return {change(subject.text()), subject.is_markup()};
}

template <typename Predicate>
size_t count_where(const Value& subject, Predicate holds) {
  Budget::spend(subject.text().size() / 2);
  size_t total = 0;
  for (auto rest = subject.text(); !rest.empty();) {
    total += holds(static_cast<UChar32>(code_point(take_first(rest)))) ? 1 : 0;
  }
  return total;
}

bool is_blank(UChar32 code) { return is_space(code); }
bool is_letter(UChar32 code) { return u_isalpha(code); }
bool is_digit(UChar32 code) {
  const int type = u_getIntPropertyValue(code, UCHAR_NUMERIC_TYPE);
  return type == U_NT_DECIMAL || type == U_NT_DIGIT;
}
bool is_letter_or_number(UChar32 code) { return U_GET_GC_MASK(code) & (U_GC_L_MASK | U_GC_N_MASK); }

template <bool (*holds)(UChar32)>
Value is_all(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  return subject.is_true() && count_where(subject, holds) == length_of(subject);
}

template <UProperty wanted>
Value has_case(const Value& subject, const Arguments& arguments) {
  arguments.expect_none();
  const auto with = [&](UProperty property) {
    return count_where(subject, [&](UChar32 code) { return u_hasBinaryProperty(code, property); });
  };
  const size_t cased = with(UCHAR_CASED);
  return cased > 0 && with(wanted) == cased;
}

}  // namespace
}  // namespace str

const BuiltinTable& string_methods() {
  using enum str::Side;
  static const BuiltinTable kMethods = {
      {"capitalize", str::change_case<capitalized>},
      {"count", str::count},
      {"endswith", str::has_affix<right>},
      {"find", str::find<left>},
      {"format", format_with_braces},
      {"index", str::index<left>},
      {"isalnum", str::is_all<str::is_letter_or_number>},
      {"isalpha", str::is_all<str::is_letter>},
      {"isdigit", str::is_all<str::is_digit>},
      {"islower", str::has_case<UCHAR_LOWERCASE>},
      {"isspace", str::is_all<str::is_blank>},
      {"isupper", str::has_case<UCHAR_UPPERCASE>},
      {"join", str::join},
      {"lower", str::change_case<lower_case>},
      {"lstrip", str::strip<left>},
      {"partition", str::partition<left>},
      {"removeprefix", str::remove_affix<left>},
      {"removesuffix", str::remove_affix<right>},
      {"replace", str::replace},
      {"rfind", str::find<right>},
      {"rindex", str::index<right>},
      {"rpartition", str::partition<right>},
      {"rsplit", str::split<right>},
      {"rstrip", str::strip<right>},
      {"split", str::split<left>},
      {"splitlines", str::splitlines},
      {"startswith", str::has_affix<left>},
      {"strip", str::strip<both>},
      {"title", str::change_case<str::title_case>},
      {"upper", str::change_case<upper_case>},
      // Python has these too, so a template must find them defined.
      {"casefold", {}},
      {"center", {}},
      {"encode", {}},
      {"expandtabs", {}},
      {"format_map", {}},
      {"isascii", {}},
      {"isdecimal", {}},
      {"isidentifier", {}},
      {"isnumeric", {}},
      {"isprintable", {}},
      {"istitle", {}},
      {"ljust", {}},
      {"maketrans", {}},
      {"rjust", {}},
      {"swapcase", {}},
      {"translate", {}},
      {"zfill", {}},
  };
  return kMethods;
}

}  // namespace tutti::jinja
